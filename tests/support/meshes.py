"""Random meshes and sends on clusters whose uplinks matter, and placements that nest the axes."""

import math
from itertools import pairwise

import numpy as np

from placer import Program
from placer.cost.model import CostModel
from placer.network.building import build_network
from tests.support.fabrics import box, loaded, random_fabric
from tests.support.samples import GB, cluster_of, flat_machine, random_machine

BUILT_IN = ["dgx-a100", "dgx-h100", "dgx-v100", "gb200", "pcie-8", "pcie-bridged-8"]
_OPS = ["all_reduce", "all_gather", "all_to_all", "send", "send", "gather"]


def random_shape(rng, most_ranks):
    shape = []
    for _ in range(rng.randint(2, 4)):
        sizes = [n for n in (2, 2, 3, 4, 4, 6, 8, 16) if n * math.prod(shape) <= most_ranks]
        shape += rng.sample(sizes, min(len(sizes), 1))
    return shape or [1]


def mesh_program(rng, shapes):
    """Meshes side by side, with ops on their axes and on pairs of axes."""
    groups, ops, first = {}, [], 0
    unit = rng.choice([GB, GB, GB // 64, GB // 4096])
    for shape in shapes:
        ranks = first + np.arange(math.prod(shape)).reshape(shape)
        first += ranks.size
        axes = [[axis] for axis in range(len(shape))]
        for _ in range(rng.randint(0, 2)):
            axes.append(rng.sample(range(len(shape)), rng.randint(1, min(len(shape), 2))))
        for along in axes:
            lines = np.moveaxis(ranks, along, range(-len(along), 0))
            lines = lines.reshape(-1, math.prod(shape[axis] for axis in along)).tolist()
            if rng.random() < 0.1:  # no longer stage by stage
                lines = [rng.sample(line, len(line)) for line in lines]
            name = f"g{len(groups)}"
            op = {"op": rng.choice(_OPS), "group": name, "bytes": rng.randint(1, 30) * unit}
            if op["op"] == "send" and len(lines[0]) > 1 and rng.random() < 0.3:
                lines = _both_ways(lines, wraps=rng.random() < 0.7)
            elif op["op"] == "send":
                op |= {"shift": rng.choice([1, 1, -1]), "wrap": rng.random() < 0.3}
            groups[name] = lines
            if rng.random() < 0.1:
                op["bytes"] = [rng.randint(0, 30) * unit for _ in lines]
            ops.append(op)
    return {"world_size": first, "groups": groups, "ops": ops}


def _both_ways(lines, wraps):
    pairs = [pair for line in lines for pair in pairwise(line + line[:1] * wraps)]
    return [list(each) for pair in pairs for each in (pair, pair[::-1])]


def irregular_program(rng, ranks):
    """Sends of many sizes between ranks that are near in a row. Some repeat, or go one way only."""
    reach, pairs = rng.choice([2, 4, ranks]), []
    for _ in range(rng.randint(1, 4) * ranks):
        sender = rng.randrange(ranks)
        pairs.append([sender, (sender + rng.randint(1, min(reach, ranks - 1))) % ranks])
    sizes = [rng.randint(0, 9) * GB for _ in pairs]
    if rng.random() < 0.6:
        pairs, sizes = pairs + [pair[::-1] for pair in pairs], sizes * 2
    ops = [{"op": "send", "group": "pairs", "bytes": sizes}]
    return {"world_size": ranks, "groups": {"pairs": pairs}, "ops": ops}


def tree_cluster(rng, devices, gpus):
    """Unequal leaves, some of them racks, under pods or not. Some hosts are slow or partly busy."""
    nics, rate = rng.choice([1, max(gpus // 2, 1), gpus]), rng.choice([10, 50])
    machines = {"usual": flat_machine(gpus, nics, rng.choice([30, 400]), rate)}
    machines["odd"] = random_machine(rng, gpus, wired=True)
    if rng.random() < 0.3:
        machines["usual"]["architecture"] = "hopper"
    if rng.random() < 0.1:  # a port that never limits
        del machines["usual"]["nvswitch"]
    odd_share, busy_share = rng.choice([0, 0, 0.2, 1]), rng.choice([0, 0, 0.4])
    uplink, is_rack = rate * rng.choice([0.5, 1, 2, 4]), rng.random() < 0.15
    pods = [f"pod{number}" for number in range(rng.choice([0, 0, 2, 3]))]
    switches = [{"name": "core"}]
    switches += [{"name": pod, "parent": "core", "uplink": f"{uplink}GB/s"} for pod in pods]
    hosts, most_in_leaf = [], rng.randint(1, max(devices // gpus // 2, 2))
    while devices > 0:
        leaf = {"name": f"leaf{len(switches)}", "parent": rng.choice([*pods, *pods, "core"])}
        switches.append(leaf | {"uplink": f"{uplink * rng.choice([1, 1, 1, 2])}GB/s"})
        switches[-1]["nvlink"] = is_rack
        for _ in range(min(rng.randint(1, most_in_leaf), -(-devices // gpus))):
            free = rng.randint(1, gpus) if rng.random() < busy_share else gpus
            machine = "odd" if rng.random() < odd_share else "usual"
            host = {"name": f"n{len(hosts)}", "machine": machine, "switch": leaf["name"]}
            hosts.append(host | {"free": sorted(rng.sample(range(gpus), free))})
            devices -= free
    return {"machines": machines, "switches": switches, "hosts": hosts}


def on_a_tree(rng, most_ranks, most_gpus, most_spare):
    shapes = [random_shape(rng, most_ranks)]
    if most_ranks - math.prod(shapes[0]) >= 4 and rng.random() < 0.3:
        shapes.append(random_shape(rng, most_ranks - math.prod(shapes[0])))
    program = mesh_program(rng, shapes)
    devices = program["world_size"] + rng.choice([0, 0, rng.randint(0, most_spare)])
    gpus = rng.choice([n for n in (1, 2, 2, 3, 4, 4, 8, 8) if n <= most_gpus])
    document = tree_cluster(rng, devices, gpus)
    if gpus >= 4 and rng.random() < 0.4:
        machine = "gb200" if gpus == 4 else rng.choice([m for m in BUILT_IN if m != "gb200"])
        document["machines"] = {}
        document["hosts"] = [host | {"machine": machine} for host in document["hosts"]]
    if rng.random() < 0.1:
        document["routing"] = "hashed"
    return shapes, program, cluster_of(document)


def on_a_fabric(rng, most_ranks):
    document = random_fabric(rng.randrange(10**9))
    gpus = document["machines"]["box"]["gpus"]
    if rng.random() < 0.4:
        document["machines"]["box"] = box(gpus, model="A100")
    document["routing"] = rng.choice(["adaptive", "adaptive", "hashed"])
    shapes = [random_shape(rng, min(gpus * len(document["hosts"]), most_ranks))]
    return shapes, mesh_program(rng, shapes), loaded(document)


def model_of(rng, program, cluster):
    """Now and then, other jobs have taken shares of some links."""
    program = Program.load(program)
    network = build_network(cluster, program.world_size)
    if rng.random() < 0.15:
        links = rng.sample(range(network.link_count), network.link_count // 4)
        network = network.with_shares(np.int32(links), np.full(len(links), 0.5))
    return CostModel.of(program, network)


def nested_placement(rng, shapes, model):
    """Each mesh in blocks of some sizes, on the devices from left to right, less some spares."""
    orders, first = [], 0
    for shape in shapes:
        digits = []
        for size in shape:
            inner = rng.choice([n for n in range(1, size + 1) if size % n == 0])
            digits += [size // inner, inner]
        turned = rng.sample(range(len(digits)), len(digits))
        orders.append(first + np.arange(math.prod(shape)).reshape(digits).transpose(turned).ravel())
        first += math.prod(shape)
    order = np.concatenate(rng.sample(orders, len(orders)))
    devices = model.tree.left_to_right(model.tree.place_on_host)[:: rng.choice([1, -1])]
    if rng.random() < 0.5:
        devices = devices[sorted(rng.sample(range(len(devices)), first))]
    device_of = np.zeros(first, np.int32)
    device_of[order] = devices[:first]
    return device_of
