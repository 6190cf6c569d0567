"""`--gpus N`: the N best-connected idle GPUs of a host.

These decide, in turn:

1. Idle GPUs go before busy ones, which are on offer only if --devices named them.
2. A job is held to its weakest card, so that one is as good as it can be. Much better cards are
   left for a job that can use them.
3. The cost model's time for an all_reduce and an all_to_all among the GPUs.
4. What is left for the next job: the most pairs of GPUs on the best kind of link, then on the
   next kind, and so on. That keeps NVLink pairs and quads, PCIe switches and sockets whole.

        0 ═ 1   2 ═ 3   4 ═ 5      with 2 busy, one GPU is 3, and two are 0 and 1

A set of GPUs is a row of flags, one for each free device. Most sets are wired like many others, so
only one set of each wiring is priced.
"""

from __future__ import annotations

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from placer.cluster import Cluster
from placer.cluster.hardware.speeds import speed_of
from placer.cluster.parts import Use
from placer.core.arrays import Flags, Ints, Reals, ints
from placer.core.errors import InputError
from placer.cost.model import CostModel
from placer.cost.score import TIE
from placer.fit import free_memory, too_few_devices
from placer.network.building import build_network
from placer.network.network import Network
from placer.network.wiring import Wiring
from placer.program import Op, Program

_TENSOR = "64MiB"  # between a layer's activations and a bucket of gradients
_ALIKE = 1.25  # cards whose speed and memory are within this ratio
_MOST_LISTED = 16  # of up to this many GPUs, every set is looked at
_MOST_PRICED = 16


class _Pairs(NamedTuple):
    """Tables with an entry for each two free devices, and zeros on the diagonal."""

    bandwidth: Reals
    closeness: Ints  # from 1 for the host's farthest pairs, with a step for each kind of link


def best_gpus(cluster: Cluster, count: int) -> list[int]:
    """The nvidia-smi indices of `count` GPUs of a loaded host, with close ones side by side.

    >>> from placer import Cluster
    >>> host = Cluster.load("pcie-bridged-8", devices="0,1,3-7")
    >>> best_gpus(host, 1), best_gpus(host, 2), best_gpus(host, 4)
    ([3], [0, 1], [4, 5, 6, 7])
    """
    network = _network_of_one_host(cluster, count)
    indices = network.devices.index.tolist()
    known_uses = {use.gpu: use for use in cluster.usable_hosts()[0].in_use}
    uses = [known_uses.get(index, Use(index)) for index in indices]
    pairs = _pairs(network.wirings[0], indices)

    pool = _like_cards(_least_busy(uses, count), count, network)
    sets = _every_set(pool, count) if pool.sum() <= _MOST_LISTED else _grown(pool, count, pairs)
    sets = _fastest(sets, network, pairs)
    for level in range(pairs.closeness.max(), 1, -1):
        pairs_left = (_sums_within(~sets, pairs.closeness >= level)).sum(axis=1)
        sets = sets[pairs_left == pairs_left.max()]
    held_by_others = sets @ np.array([use.memory or 0 for use in uses])  # as by a desktop
    best = min(_members(sets[held_by_others == held_by_others.min()]).tolist())
    return [indices[device] for device in _side_by_side(best, pairs.closeness)]


def _network_of_one_host(cluster: Cluster, count: int) -> Network:
    if count < 1:
        raise InputError(f"--gpus: {count} is out of range; give 1 or more")
    if len(cluster.usable_hosts()) > 1:
        raise InputError(
            f"--gpus chooses on one host, and the cluster has {len(cluster.usable_hosts())}; "
            "name this one with --hosts"
        )
    if any(machine.device_type != "gpu" for machine in cluster.machines.values()):
        raise InputError(
            "--gpus: this host has no GPU (no NVIDIA library was found, if it is `local`); "
            "describe it with --cluster"
        )
    network = build_network(cluster, count)
    if len(network) < count:
        shortage = too_few_devices(len(network), cluster, otherwise="free more, or ask for fewer")
        raise InputError(f"the job asks for {count}, and this host has {shortage}")
    return network


def _pairs(wiring: Wiring, indices: list[int]) -> _Pairs:
    bandwidth = np.zeros((len(indices), len(indices)))
    kinds = {}
    for (row, one), (column, other) in combinations(enumerate(indices), 2):
        bandwidth[row, column] = rate = wiring.bandwidth(one, other)
        first, second = wiring.gpus[one], wiring.gpus[other]
        on_nvlink = wiring.has_nvlink(one, other) or (first.nvswitch and second.nvswitch)
        distance = wiring.distance(one, other)
        kinds[row, column] = (rate if on_nvlink else 0, -distance, first.numa == second.numa)
    levels = {kind: level for level, kind in enumerate(sorted(set(kinds.values())), start=1)}
    closeness = np.zeros(bandwidth.shape, np.int32)
    for pair, kind in kinds.items():
        closeness[pair] = levels[kind]
    return _Pairs(bandwidth + bandwidth.T, closeness + closeness.T)


def _least_busy(uses: list[Use], count: int) -> Flags:
    """The idle GPUs, and if they are too few, the emptiest of the others."""
    pool = np.array([not use.busy for use in uses])
    busy = sorted(np.flatnonzero(~pool), key=lambda device: uses[device].memory or 0)
    pool[busy[: max(count - pool.sum(), 0)]] = True
    return pool


def _like_cards(pool: Flags, count: int, network: Network) -> Flags:
    """Those of `pool` that are like its `count`th best. A figure of 0 is unknown, and passes."""
    is_much_better = np.zeros_like(pool)
    for figure in (network.per_device(_flops), free_memory(network)):
        weakest = np.sort(figure[pool])[-count]
        if weakest:
            pool = pool & ((figure * _ALIKE >= weakest) | (figure == 0))
            is_much_better |= figure > weakest * _ALIKE
    alike = pool & ~is_much_better
    return alike if alike.sum() >= count else pool


def _flops(wiring: Wiring, gpu: int) -> float:
    speed = speed_of(wiring.gpus[gpu].model)
    return speed.sustained_flops(16) if speed else 0


def _every_set(pool: Flags, count: int) -> Flags:
    size = int(pool.sum())
    numbers = np.arange(1 << size, dtype="<u2")
    bits = np.unpackbits(numbers.view(np.uint8), bitorder="little").reshape(-1, _MOST_LISTED)
    sets = np.zeros((math.comb(size, count), len(pool)), bool)
    sets[:, pool] = bits[bits.sum(axis=1, dtype=np.uint8) == count, :size]
    return sets


def _grown(pool: Flags, count: int, pairs: _Pairs) -> Flags:
    """From each GPU, the sets that grow by the closest GPU, and by the one with most bandwidth."""
    grown = []
    for pull in (float(len(pool)) ** pairs.closeness, pairs.bandwidth):
        sets = np.eye(len(pool), dtype=bool)[pool]
        for _ in range(count - 1):
            nearest = np.where(pool & ~sets, sets @ pull, -1).argmax(axis=1)
            sets[np.arange(len(sets)), nearest] = True
        grown.append(sets)
    return np.concatenate(grown)


def _fastest(sets: Flags, network: Network, pairs: _Pairs) -> Flags:
    """The sets that tie for the least time."""
    count = int(sets[0].sum())
    if len(sets) == 1:
        return sets
    if count == 1:  # it talks only to the host
        rates = sets @ network.per_device(lambda wiring, gpu: wiring.gpus[gpu].pcie or 0)
        return sets.compress(rates * TIE >= rates.max(), axis=0)
    _, examples, wiring_of_set = np.unique(
        _fingerprints(sets, pairs), return_index=True, return_inverse=True
    )
    promising = np.argsort(_seconds_of_pairs(sets[examples], pairs), kind="stable")[:_MOST_PRICED]
    seconds = np.full(len(examples), np.inf)
    seconds[promising] = _modelled_seconds(sets[examples[promising]], network)
    return sets.compress(seconds[wiring_of_set] <= seconds.min() * TIE, axis=0)


def _fingerprints(sets: Flags, pairs: _Pairs) -> Ints:
    """A number for each set, shared by those that are wired alike, however they are numbered.

    It mixes each member's links with those of the members at their far ends, as in colour
    refinement. The weights are small whole numbers, so that no sum depends on its order.
    """
    _, rate = np.unique(pairs.bandwidth, return_inverse=True)
    kind = rate.reshape(pairs.closeness.shape) * (pairs.closeness.max() + 1) + pairs.closeness
    # Seventh powers modulo this prime scatter the kinds, and keep them all apart.
    weights = ints([pow(number, 7, 1021) for number in range(kind.max() + 1)])[kind]
    colours = _sums_within(sets, weights)
    refined = ((colours * colours) @ weights * sets + colours).astype(np.int64)
    fingerprints: Ints = (refined * refined * refined).sum(axis=1)  # it may wrap around
    return fingerprints


def _seconds_of_pairs(sets: Flags, pairs: _Pairs) -> Reals:
    """A first measure of each set: the time for all its pairs to swap a byte, one after another."""
    seconds_per_byte = 1 / np.where(pairs.bandwidth > 0, pairs.bandwidth, np.inf)
    seconds: Reals = _sums_within(sets, seconds_per_byte).sum(axis=1)
    return seconds


def _modelled_seconds(sets: Flags, network: Network) -> Reals:
    placements = _members(sets)
    ops = tuple(Op(name, "all", bytes=_TENSOR) for name in ("all_reduce", "all_to_all"))
    program = Program(mesh={"all": placements.shape[1]}, ops=ops)
    return CostModel.of(program, network).time_all(placements).seconds


def _sums_within(sets: Flags, table: Reals | Ints | Flags) -> Reals:
    """For each set and each of its members, the sum of `table` between it and the other members."""
    sums: Reals = sets.astype(float) @ table.astype(float) * sets
    return sums


def _members(sets: Flags) -> Ints:
    return ints(np.nonzero(sets)[1].reshape(len(sets), -1))


def _side_by_side(devices: list[int], closeness: Ints) -> list[int]:
    """Each device is followed by the closest that is left, since frameworks group neighbours."""
    ordered, left = devices[:1], devices[1:]
    while left:
        ordered.append(max(left, key=lambda device: closeness[ordered[::-1], device].tolist()))
        left.remove(ordered[-1])
    return ordered
