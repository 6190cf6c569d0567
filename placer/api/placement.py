"""`placer.place`, `placer.evaluate`, and the Placement that they return."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from placer import placement, planner, program
from placer.api.cluster import Cluster
from placer.api.program import Program
from placer.cluster.sources.source import Spec
from placer.core.errors import needing_torch
from placer.core.files import FilePath
from placer.mapping import MappingSource
from placer.search.strategies import OnProgress

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame
    from torch.distributed.device_mesh import DeviceMesh

    from placer.ray_group import RayGroup
    from placer.report.explanation import Explanation


class Placement(placement.Placement):
    """A device for each rank of a program, and what the cost model predicts of it."""

    def explain(self) -> Explanation:
        """Where the time goes. Print it, or take `to_json()`."""
        from placer.report.explanation import Explanation

        return Explanation(self)

    def to_frame(self, kind: str = "ranks") -> DataFrame:
        """A pandas frame with a row for each of the "ranks", "ops" or loaded "links"."""
        from placer.report.frames import frame

        return frame(self, kind)

    def plot(
        self,
        kind: str = "overview",
        *,
        ax: Axes | Sequence[Axes] | None = None,
        axis: str | None = None,
        host: str | None = None,
    ) -> Figure:
        """The default order beside this one: "overview", "machine", "cluster", "traffic", "time".

        `axis` is the mesh axis or group to colour by, and `host` the one that "machine" shows.
        """
        from placer.report.plots import plot

        return plot(self, kind, ax, axis, host)

    def device_mesh(self) -> DeviceMesh:
        """The program's mesh for DTensors. Every process of the job must call this."""
        with needing_torch("device_mesh"):
            from placer.tasks.mesh import device_mesh

        return device_mesh(self)

    def ray_group(
        self, *, resources: dict[str, float] | None = None, timeout: float = 60
    ) -> RayGroup:
        """Reserve the planned GPUs in the running Ray cluster, with a bundle for each rank.

        `resources` is what a bundle has beside its GPU, by default `{"CPU": 1}`. After `timeout`
        seconds, or if the GPUs are taken, this raises a PlacerError and leaves nothing reserved.
        """
        from placer.ray_group import reserve

        group = reserve(self, {"CPU": 1} if resources is None else resources, timeout)
        return (
            replace(group, placement=public_placement(group.placement))
            if group.is_replanned
            else group
        )

    def _repr_html_(self) -> str:
        return self.explain().to_html()


def place(
    program: program.Program | FilePath | dict[str, Any],
    cluster: Spec | Sequence[Spec] = (),
    *,
    strategy: str = "auto",
    effort: str = "normal",
    contiguous: bool = False,
    ranks_per_host: int | None = None,
    keep: placement.Placement | MappingSource | None = None,
    seed: int = 0,
    on_progress: OnProgress | None = None,
    **cluster_options: Any,
) -> Placement:
    """Find a device for each rank. The keywords are the options of `placer map`.

    `cluster` and `cluster_options` are as in `Cluster.load`. `on_progress` is told the share of the
    search that is done and the best time so far, and may return True to end it there.

    >>> ops = [{"op": "all_reduce", "group": "tp", "bytes": "1GB"}]
    >>> placement = place({"mesh": {"tp": 2, "dp": 4}, "ops": ops}, "pcie-bridged-8")
    >>> [placement.ranks[rank].device for rank in (0, 4)]
    [0, 1]
    """
    job, site = Program.load(program), loaded_cluster(cluster, cluster_options)
    plan_on = partial(
        planner.place,
        job,
        strategy=strategy,
        effort=effort,
        contiguous=contiguous,
        keep=keep,
        seed=seed,
        on_progress=on_progress,
    )
    if ranks_per_host is None:
        return public_placement(plan_on(site))
    from placer.even_hosts import place_evenly

    return public_placement(place_evenly(job, site, ranks_per_host, plan_on))


def evaluate(
    program: program.Program | FilePath | dict[str, Any],
    cluster: Spec | Sequence[Spec],
    mapping: placement.Placement | MappingSource,
    **cluster_options: Any,
) -> Placement:
    """Score any mapping, such as a saved one or a user's own. Constraints are not checked."""
    if isinstance(mapping, placement.Placement):
        mapping = mapping.mapping
    scored = planner.evaluate(
        Program.load(program), loaded_cluster(cluster, cluster_options), mapping
    )
    return public_placement(scored)


def loaded_cluster(specs: Spec | Sequence[Spec], options: dict[str, Any]) -> Cluster:
    if isinstance(specs, list | tuple):
        return Cluster.load(*specs, **options)
    return Cluster.load(specs, **options)  # type: ignore[arg-type]


def public_placement(plain: placement.Placement) -> Placement:
    return Placement(*(getattr(plain, field.name) for field in fields(plain)))
