"""Which device each process measures, and what is known of the cluster beforehand."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from placer.calibration.load import load
from placer.cluster.assembly.load import split_options
from placer.cluster.assembly.selection import as_launched
from placer.cluster.cluster import Cluster
from placer.cluster.defaults import fill_defaults
from placer.cluster.sources.specs import read_spec
from placer.mapping import Seat
from placer.measure.inference.interface import Site


class Described(NamedTuple):
    """What the command line says of the cluster."""

    specs: Sequence[str]
    options: Mapping[str, Any]  # by the keywords of Cluster.load

    def probe(self, name: str) -> Cluster:
        """This host under that name, with its busy GPUs marked."""
        _, reading = split_options(self.options)
        [source] = read_spec("local", reading)
        return replace(source.cluster, hosts=(replace(source.cluster.hosts[0], name=name),))

    def load(self, probes: Callable[[], Sequence[Cluster]]) -> Cluster:
        """`probes` gives one for each host. They have the machines, if nothing else does."""
        options, reading = split_options(self.options)
        specs = [spec for spec in self.specs if spec != "local"]
        is_probed = "local" in (*self.specs, options.machine) or not (specs or options.machine)
        if is_probed:  # each host's own probe, where `local` would be rank 0's for them all
            return load([*specs, *probes()], options._replace(machine=None), reading)
        return load(specs, options, reading, probes)


class Lineup(NamedTuple):
    site: Site
    seats: list[Seat]  # of each process

    @classmethod
    def of(cls, cluster: Cluster, host_of_process: Sequence[str]) -> Lineup:
        """A host's processes take its usable devices in their default order."""
        processes_on = defaultdict(list)
        for process, name in enumerate(host_of_process):
            processes_on[name].append(process)
        counts = {name: len(processes) for name, processes in processes_on.items()}
        cluster = as_launched(cluster, counts, keep_order=False)
        # These hosts are in the order of `counts`, under the names that the cluster has for them.
        hosts = cluster.usable_hosts()
        device_type = cluster.machine_of(hosts[0]).device_type
        seats = []
        for host, processes in zip(hosts, processes_on.values(), strict=True):
            machine = cluster.machine_of(host)
            for process, device in zip(processes, cluster.free_devices(host), strict=True):
                numa = machine.gpu(device).numa
                seats.append(
                    Seat(
                        rank=process,
                        host=host.name,
                        device=device,
                        device_type=device_type,
                        uuid=host.uuids[device] if host.uuids else None,
                        numa=numa if numa is not None and numa >= 0 else None,
                    )
                )
        devices = {host.name: cluster.free_devices(host) for host in hosts}
        site = Site(devices, device_type, known=fill_defaults(cluster))
        return cls(site, sorted(seats, key=lambda seat: seat.rank))
