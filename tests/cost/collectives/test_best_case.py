"""No group puts fewer bytes on links than the best case says."""

import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from placer.cost.collectives.best_case import BestCase
from tests.support.samples import cluster_of, problem_of

MACHINES = ["dgx-a100", "dgx-h100", "dgx-b200", "gb200", "dgx-v100"]


@settings(max_examples=150)
@given(st.integers(0, 10**9))
def test_the_ways_that_nccl_chooses_load_links_no_less(seed):
    rng = random.Random(seed)
    members, largest_part = rng.choice([2, 3, 4, 5, 8, 16, 40]), rng.choice([1, 2, 3, 4, 4, 8])
    machines = rng.sample(MACHINES, rng.choice([1, 1, 2]))
    hosts = [{"name": f"n{n}", "machine": rng.choice(machines)} for n in range(members)]
    op = rng.choice(["all_reduce", "all_reduce", "all_gather", "broadcast"])
    ops = [{"op": op, "group": "x", "bytes": int(2 ** rng.uniform(10, 32))} for _ in range(2)]
    model = problem_of({"mesh": {"x": members}, "ops": ops}, cluster_of({"hosts": hosts})).model
    domain, (workload,) = model.network.devices.domain, model.traffic.workloads
    best_case = BestCase(model.rulebook, model.network, capacity=8, most_nics=8)
    bounds = best_case.loads(workload), best_case.chosen_loads(workload, largest_part)

    for _ in range(20):
        smallest = rng.randint(1, min(largest_part, members - 1))
        sizes = [rng.randint(smallest, min(largest_part, members - 1)) for _ in hosts]
        parts = [np.flatnonzero(domain == each)[:size] for each, size in enumerate(sizes)]
        device_of = np.concatenate(parts, dtype=np.int32)[:members]
        shape = model.shape_of(0, device_of)
        plan = model.rulebook.plan(workload, shape)
        real = plan.inside, plan.outward, plan.ring + plan.tree * 2 / min(shape.parts, 4)
        for least in bounds:
            assert (np.array(least[1:]) <= np.array(real) * (1 + 1e-9)).all()
