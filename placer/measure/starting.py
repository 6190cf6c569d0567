"""Measuring with processes of placer's own, or as one that a launcher started."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from torch.distributed import Store  # type: ignore[attr-defined]

from placer.cluster import file
from placer.cluster.cluster import Cluster
from placer.core import hostlist
from placer.core.errors import InputError, PlacerError
from placer.core.this_host import host_names
from placer.launch import cores
from placer.launch.entry import launchers_environment
from placer.launch.launcher import Process
from placer.launch.rendezvous import resolves
from placer.measure.lineup import Described, Lineup
from placer.measure.session import Limits, Outcome, Session
from placer.processes.forked import run_forked
from placer.processes.launched import taking_part
from placer.processes.peer_watch import exit_at_once
from placer.processes.pulse import Pulse, Roster
from placer.processes.world import has_cuda

_MOST_CPU_WORKERS = 4  # where the machine gives no number; all are alike, so a few tell all


def measure_here(described: Described, limits: Limits, output: str | None) -> Outcome:
    _check_folder(output)
    host = host_names()[0]
    cluster = described.load(lambda: [_probe(described, host)])
    lineup = _checked(Lineup.of(cluster, [host] * _device_count(cluster)))
    seats = lineup.seats
    roster = _roster(len(seats), lambda rank: f"rank {rank} ({host}:{seats[rank].device})")

    def work(process: int, store: Store, pulse: Pulse) -> Outcome | PlacerError | None:
        session = Session(process, len(seats), store, pulse, limits)
        if process == 0:
            return session.lead(lambda: lineup)
        session.follow()
        return None

    outcome = run_forked(roster, work, limits.timeout)
    assert isinstance(outcome, Outcome)
    return outcome


def measure_launched(
    described: Described, process: Process, host: str | None, limits: Limits, output: str | None
) -> Outcome | None:
    """Rank 0 alone gets the outcome. `host` is this host's name, if the user gave it."""
    rank, count = _place_in_launch(process)
    name = host or host_names()[0]
    cores.undo_default_binding(os.environ)
    roster = _roster(count, _namer(process, name))
    is_one_host = process.local_count == count

    def find_lineup(store: Store) -> Lineup:
        _check_folder(output)
        return _lineup_of_launch(described, store, count)

    outcome = None
    try:
        with taking_part(roster, rank, is_one_host, limits.timeout) as (store, pulse):
            _introduce(described, rank, name, store)
            session = Session(rank, count, store, pulse, limits)
            if rank == 0:
                outcome = session.lead(partial(find_lineup, store))
            else:
                session.follow()
    except PlacerError as error:
        exit_at_once(error)  # the threads of other flows may still be inside torch
    if isinstance(outcome, PlacerError):
        raise outcome
    return outcome


def _check_folder(output: str | None) -> None:
    """Before the measurement, which would be lost."""
    if output and (Path(output).is_dir() or not Path(output).parent.is_dir()):
        raise InputError(f"{output}: cannot write it; name a file in a folder that exists")


def _place_in_launch(process: Process) -> tuple[int, int]:
    """This process's rank, and the number of ranks. It also sets where they meet."""
    if process.rank is None or process.world_size is None or process.rank >= process.world_size:
        raise InputError(
            f"{process.launcher.name} does not say which of how many ranks this is; set "
            "WORLD_SIZE, and a RANK below it"
        )
    is_address_given = "MASTER_ADDR" in os.environ
    os.environ.update(launchers_environment(process, os.environ))
    if not os.environ.get("MASTER_ADDR"):
        raise InputError(
            f"{process.launcher.name} does not say where rank 0 is; set MASTER_ADDR to its host "
            "for every process, as in `mpirun -x MASTER_ADDR=n01`"
        )
    if not is_address_given and not resolves(first_host := os.environ["MASTER_ADDR"]):
        os.environ["MASTER_ADDR"] = process.launcher.listed_address(first_host) or first_host
    return process.rank, process.world_size


def _introduce(described: Described, rank: int, host: str, store: Store) -> None:
    """Say where this rank is. A host's first process to get here also probes it."""
    store.set(f"host/{rank}", host)
    if store.add(f"arrivals/{host}", 1) > 1:
        return
    try:
        store.set(f"probe/{host}", file.to_json(_probe(described, host)).decode())
    except PlacerError as error:  # which matters only if nothing else describes the host
        store.set(f"no probe/{host}", str(error))


def _lineup_of_launch(described: Described, store: Store, count: int) -> Lineup:
    """On rank 0, once all have introduced themselves."""
    hosts = [store.get(f"host/{rank}").decode() for rank in range(count)]

    def probe_of(host: str) -> Cluster:
        if store.check([f"no probe/{host}"]):
            raise PlacerError(f"{host}: {store.get(f'no probe/{host}').decode()}")
        return file.from_json(store.get(f"probe/{host}").decode())

    cluster = described.load(lambda: list(map(probe_of, dict.fromkeys(hosts))))
    return _checked(Lineup.of(cluster, hosts))


def _probe(described: Described, host: str) -> Cluster:
    probed = described.probe(host)
    if has_cuda() and probed.machine_of(probed.hosts[0]).device_type == "cpu":
        raise InputError(
            "torch finds GPUs that the probe cannot read, as with AMD's; describe the machine with "
            "--machine, or measure CPU workers with an empty CUDA_VISIBLE_DEVICES"
        )
    return probed


def _checked(lineup: Lineup) -> Lineup:
    """Timings of CPU workers say nothing of GPUs."""
    if lineup.site.device_type == "gpu" and not has_cuda():
        raise InputError(
            "the cluster has GPUs, and torch finds none here; install a torch built for them, or "
            'describe "device_type": "cpu" hosts to measure those'
        )
    return lineup


def _device_count(cluster: Cluster) -> int:
    """How many processes to start on this host, which must be the cluster's only one."""
    hosts = cluster.usable_hosts()
    if len(hosts) > 1:
        names = hostlist.fold(host.name for host in hosts)
        raise InputError(
            f"the cluster has the hosts {names:.80}, and no launcher started this command; put "
            "srun or torchrun before it, or choose this host with --hosts"
        )
    if hosts and not cluster.machine_of(hosts[0]).gpus:
        return max(2, min(len(os.sched_getaffinity(0)), _MOST_CPU_WORKERS))
    count = len(cluster.free_devices(hosts[0])) if hosts else 0
    if count < 2:
        raise InputError(
            f"this host has {'one' if count else 'no'} usable device, so there is no link to "
            "measure; `placer cluster --show` says which are left out"
        )
    return count


def _roster(size: int, name: Callable[[int], str]) -> Roster:
    return Roster(
        size=size,
        name=name,
        step_name=lambda number: f"round {number}",
        if_slow="raise --timeout",
        if_out_of_memory="measure fewer devices with --devices",
    )


def _namer(process: Process, own_host: str) -> Callable[[int], str]:
    """Each rank tells the others its host. One that never does has only this guess at it."""
    counts = process.launcher.counts_by_host(os.environ) or {}
    in_blocks = [host for host, count in counts.items() for _ in range(count)]
    first_host = process.launcher.first_host(os.environ) or os.environ["MASTER_ADDR"]

    def name(rank: int) -> str:
        if rank == process.rank:
            return f"rank {rank} ({own_host})"
        if rank == 0:
            return f"rank 0 ({first_host})"
        if rank < len(in_blocks):
            return f"rank {rank} (probably {in_blocks[rank]})"
        return f"rank {rank}"

    return name
