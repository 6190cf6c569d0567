"""The start for `--contiguous`: choose where one host's ranks end and the next one's begin."""

import numpy as np

from placer.core.arrays import ints
from placer.search.layout.runs import in_runs
from placer.search.layout.seating import Prefer
from placer.search.starts.interface import Context, Proposals


def propose(context: Context) -> Proposals:
    problem = context.problem
    if not problem.rules.contiguous or not problem.tree.tiers:
        return Proposals([])
    ranks = ints(np.arange(problem.traffic.world_size))
    hosts = context.seating.nodes_in_order(problem.tree.host, Prefer.WHOLE_TILES)
    device_of = in_runs(problem, row=ranks, block_of_rank=ranks, hosts=hosts)
    return Proposals([] if device_of is None else [problem.score(device_of)])
