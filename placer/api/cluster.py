"""`placer.Cluster`: the plain cluster type, with the methods that load, save and draw it."""

from __future__ import annotations

from collections.abc import Sequence
from io import StringIO
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from placer import cluster
from placer.calibration.load import load
from placer.cluster import file
from placer.cluster.assembly.load import LoadOptions
from placer.cluster.sources.source import ReadOptions, Spec
from placer.core.files import FilePath, write_whole

if TYPE_CHECKING:
    import networkx as nx


class Cluster(cluster.Cluster, frozen=True, kw_only=True):
    """Hosts in their default order, their machines, and the switches above them."""

    @staticmethod
    def load(
        *specs: Spec,
        machine: Spec | None = None,
        hosts: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        devices: str | Sequence[int] | None = None,
        oversubscription: float | None = None,
        routing: str | None = None,
        railed: bool | None = None,
        gpu_model: str | None = None,
        labels: str | Sequence[str] | None = None,
        tolerate: str | Sequence[str] | None = None,
        topology: str | None = None,
        partition: str | None = None,
    ) -> Cluster:
        """Read and merge the specs, and limit the result to the devices that a job may use.

        A spec is `local` (the default), `slurm`, `ray`, a built-in machine's name, a file, a
        folder, `-`, a file's text, a Cluster, or a dict with the keys of cluster.json. The keywords
        are the command line's options.

        >>> cluster = Cluster.load("dgx-a100", hosts="n[1-2]", devices="0-3")
        >>> [(host.name, host.free) for host in cluster.hosts]
        [('n1', (0, 1, 2, 3)), ('n2', (0, 1, 2, 3))]
        """
        options = LoadOptions(machine, hosts, exclude, devices, oversubscription, routing, railed)
        reading = ReadOptions(gpu_model, labels, topology, partition, tolerate=tolerate)
        loaded = load(specs, options, reading)
        return Cluster(**asdict(loaded))

    def to_json(self) -> bytes:
        """The text of cluster.json, which loads as an equal cluster."""
        return file.to_json(self)

    def save(self, path: FilePath) -> None:
        """Write cluster.json, whole or not at all."""
        write_whole(path, self.to_json())

    def graph(self) -> nx.Graph[str]:
        """The free devices and what joins them. An edge's weight is its bytes per second."""
        from placer.cluster.graph import build_graph

        return build_graph(self)

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        """A notebook shows what `placer cluster --show` prints."""
        from rich.console import Console

        from placer.report.cluster_outline import outline

        text = StringIO()
        Console(file=text, force_jupyter=False, color_system=None).print(outline(self))
        printer.text(text.getvalue().rstrip())
