"""A Ray cluster with declared GPUs, on hosts that have no way out.

    head     rack a    two nodes: Ray's head with GPUs 0 and 1, and another with 2 and 3
    host1    rack a    a node of four GPUs
    host2    rack b    a node of four GPUs

Ray's processes end with the hosts' namespace of process ids.
"""

import secrets
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from tests.integrations.rigs.hosts import HEAD, running_hosts

_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise each node starts a worker for each CPU that it declares.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Otherwise the workers get almost no time beside the other tests.
    "RAY_worker_niceness": "0",
    "RAY_idle_worker_killing_time_threshold_ms": "600000",  # each takes long to start again
    "RAY_memory_monitor_refresh_ms": "0",
}
_PORT = 6379


@contextmanager
def running_ray(folder):
    """The hosts, on whose head `ray.init("auto")` finds the cluster."""
    if not find_spec("ray"):
        pytest.skip("Ray is not installed; `make test-integrations` adds it")
    with running_hosts(folder, 2) as hosts:
        hosts.environment |= _VARIABLES | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        as_head = ["--head", f"--port={_PORT}", "--include-dashboard=false"]
        joining = f"--address={hosts.addresses[HEAD]}:{_PORT}"
        # One at a time, since a node gives up if its agent takes over 15 s to start.
        _start(hosts, HEAD, "a", 2, *as_head, CUDA_VISIBLE_DEVICES="0,1")
        _start(hosts, HEAD, "a", 2, joining, CUDA_VISIBLE_DEVICES="2,3")
        _start(hosts, "host1", "a", 4, joining)
        _start(hosts, "host2", "b", 4, joining)
        yield hosts


def _start(hosts, host, rack, gpus, *options, **variables):
    hosts.run(
        *("python", "-m", "ray.scripts.scripts", "start", "--disable-usage-stats", *options),
        f"--node-ip-address={hosts.addresses[host]}",
        *(f"--num-gpus={gpus}", f"--num-cpus={gpus}", f"--labels=rack={rack}"),
        "--object-store-memory=80000000",
        # Any free ports, since two nodes share a host.
        *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
        host=host,
        **variables,
    )
