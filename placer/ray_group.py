"""`Placement.ray_group`: a Ray placement group on the planned nodes and GPUs.

A label ties a bundle to its node, and there Ray gives it the first free GPU. So placer holds all
the node's free GPUs, gives back the planned ones, asks for the group, and then gives back the rest.
Another job may get in between, so what the group has in the end is looked up, never presumed.
"""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from msgspec.structs import replace

from placer import planner
from placer.cluster.sources.ray.connection import Ray, connected
from placer.cluster.sources.ray.holding import (
    NODE_LABEL,
    Bundle,
    PlacementGroup,
    await_free,
    gpus_in,
    holding_free_gpus,
)
from placer.cluster.sources.ray.nodes import (
    Deadline,
    Gpu,
    Node,
    RayHost,
    free_counts,
    gpu_nodes,
    hosts_of,
)
from placer.core import hostlist
from placer.core.errors import InputError, PlacerError
from placer.placement import Placement

_PLAN_AGAIN = 'nothing is reserved, so plan again with the cluster "ray"'


@dataclass(frozen=True)
class RayGroup:
    """A placement group with a bundle of one GPU for each rank."""

    placement_group: PlacementGroup
    bundles: tuple[int, ...]  # for each rank, the index of its bundle
    placement: Placement  # where the ranks are
    is_replanned: bool  # whether that is a new plan, since Ray did not grant the planned GPUs

    def options(self, rank: int) -> dict[str, Any]:
        """The keywords of `.options()` that put an actor or a task on a rank's GPU."""
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        strategy = PlacementGroupSchedulingStrategy(self.placement_group, self.bundles[rank])
        return {"num_gpus": 1, "scheduling_strategy": strategy}

    def remove(self) -> None:
        """End the group's actors, and give its GPUs back."""
        with connected() as ray:
            table = ray.util.placement_group_table(self.placement_group)
            ray.util.remove_placement_group(self.placement_group)
            # So that a plan made next finds them free
            await_free(ray, Counter(table["bundles_to_node_id"].values()))


class _Device(NamedTuple):
    """A GPU as the plan knows it."""

    host: str
    gpu: int


def reserve(placement: Placement, resources: Mapping[str, float], timeout: float) -> RayGroup:
    """`Placement.ray_group` explains the arguments."""
    if placement.device_type != "gpu":
        raise InputError('ray_group: the plan is for CPU workers; plan with the cluster "ray"')
    if "GPU" in resources:
        raise InputError("ray_group: each bundle has one GPU; leave GPU out of `resources`")
    with connected(stay=True) as ray, ExitStack() as on_failure:
        deadline = Deadline(timeout)
        hosts = _planned_hosts(ray, placement, deadline)
        device_of = {
            gpu: _Device(name, index)
            for name, host in hosts.items()
            for gpu, index in host.index_of.items()
        }
        gpu_of = {device: gpu for gpu, device in device_of.items()}
        nodes = [node for host in hosts.values() for node in host.nodes]
        planned = [gpu_of[device] for device in _devices(placement) if device in gpu_of]
        whole = _whole_nodes(ray, nodes, planned, deadline)

        shared = [node for node in nodes if node.id not in whole]
        with holding_free_gpus(ray, shared, deadline) as held:
            within_reach = [*held, *(gpu for gpu in planned if gpu.node_id in whole)]
            plan = _plan_on(placement, {device_of[gpu] for gpu in within_reach})
            wanted = [gpu_of[device] for device in _devices(plan)]
            for gpu in held.keys() & wanted:
                ray.util.remove_placement_group(held[gpu])
            bundles = _ask_for(ray, wanted, resources)
            group = bundles[0].group
            on_failure.callback(ray.util.remove_placement_group, group)
            _await_group(ray, group, deadline)

        granted = [device_of[gpu] for gpu in gpus_in(ray, bundles, deadline)]
        plan = _plan_on(plan, set(granted))
        if plan is not placement:
            warnings.warn(_replanned(placement, plan), RuntimeWarning, stacklevel=3)
        on_failure.pop_all()
    position = {device: position for position, device in enumerate(granted)}
    by_rank = tuple(position[device] for device in _devices(plan))
    return RayGroup(group, by_rank, plan, is_replanned=plan is not placement)


def _devices(placement: Placement) -> list[_Device]:
    return [_Device(seat.host, seat.device) for seat in placement.ranks]


def _planned_hosts(ray: Ray, placement: Placement, deadline: Deadline) -> dict[str, RayHost]:
    """By the names that the plan has for them, which may be a topology's shorter or longer ones."""
    names = list(placement.mapping.seats_by_host)
    nodes = gpu_nodes(ray)
    host_name_of = {
        name: node.host_name for node in nodes for name in (node.host_name, node.own_name)
    }
    aliases = hostlist.aliases(set(names) - set(host_name_of), set(host_name_of.values()))
    if placement.mapping.is_on_localhost and len({node.host_name for node in nodes}) == 1:
        aliases = {names[0]: nodes[0].host_name}
    in_ray = {name: aliases.get(name, name) for name in names}
    host_names = {host_name_of.get(name) for name in in_ray.values()}
    near = [node for node in nodes if node.host_name in host_names]
    hosts = {host.name: host for host in hosts_of(ray, near, deadline)}
    if missing := [name for name in names if in_ray[name] not in hosts]:
        raise PlacerError(
            f"ray: the plan uses {hostlist.brief(missing)}, and no living node with GPUs has "
            f"that name; {_PLAN_AGAIN}"
        )
    return {name: hosts[in_ray[name]] for name in names}


def _whole_nodes(
    ray: Ray, nodes: Sequence[Node], planned: Sequence[Gpu], deadline: Deadline
) -> set[str]:
    """The idle nodes whose GPUs are all planned, where Ray has no choice to make."""
    needed = Counter(gpu.node_id for gpu in planned)
    await_free(ray, needed)  # a job that has just ended may still count
    free = free_counts(ray, deadline)
    return {node.id for node in nodes if node.gpus == needed[node.id] == free[node.id]}


def _plan_on(placement: Placement, offered: Collection[_Device]) -> Placement:
    """The same plan if its devices are offered, or else a new one on those that it may use."""
    lost = [device for device in _devices(placement) if device not in offered]
    if not lost:
        return placement
    cluster = placement.cluster
    hosts = []
    for host in cluster.hosts:
        free = (gpu for gpu in cluster.free_devices(host) if _Device(host.name, gpu) in offered)
        hosts.append(replace(host, free=tuple(free)))
    refusal = PlacerError(
        f"ray: {_listed(lost)} cannot be had, and the other free GPUs of the planned hosts do not "
        f"fit the program; {_PLAN_AGAIN}"
    )
    if sum(len(host.free or ()) for host in hosts) < placement.world_size:
        raise refusal
    narrowed = replace(cluster, hosts=tuple(hosts))
    try:
        return planner.place(placement.program, narrowed, contiguous=_is_contiguous(placement))
    except InputError as error:
        raise refusal from error


def _is_contiguous(placement: Placement) -> bool:
    runs = [host for host, _ in groupby(seat.host for seat in placement.ranks)]
    return len(runs) == len(set(runs))


def _ask_for(ray: Ray, gpus: Sequence[Gpu], resources: Mapping[str, float]) -> list[Bundle]:
    """A group with a bundle on the node of each GPU."""
    group = ray.util.placement_group(
        [{"GPU": 1, **resources} for _ in gpus],
        bundle_label_selector=[{NODE_LABEL: gpu.node_id} for gpu in gpus],
    )
    return [Bundle(group, position, gpu.node_id) for position, gpu in enumerate(gpus)]


def _await_group(ray: Ray, group: PlacementGroup, deadline: Deadline) -> None:
    try:
        ray.get(group.ready(), timeout=deadline.left())
    except ray.exceptions.GetTimeoutError:
        raise deadline.missed(
            "the placement group was not granted (another job took its GPUs, or a node lacks the "
            "bundles' other `resources`)"
        ) from None


def _listed(devices: Sequence[_Device]) -> str:
    listed = ", ".join(f"{device.host}:{device.gpu}" for device in devices[:8])
    return f"{listed}, ..." if len(devices) > 8 else listed


def _replanned(old: Placement, new: Placement) -> str:
    kept = set(_devices(new))
    lost = [device for device in _devices(old) if device not in kept]
    return (
        "Ray did not grant all the planned GPUs, so placer planned again, without "
        f"{_listed(lost)}. The group's `placement` is {new!r}, in place of {old!r}."
    )
