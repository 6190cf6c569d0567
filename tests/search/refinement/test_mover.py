import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from placer.search.constraints.packing import enforce
from placer.search.refinement.mover import Mover
from tests.support.samples import add_constraints, problem_of, random_case
from tests.support.searches import seeds


@settings(max_examples=60)
@given(seeds, st.booleans())
def test_no_move_breaks_a_rule_or_shares_a_device(seed, contiguous):
    rng, program, _, cluster = random_case(seed, 8, 6, 36)
    problem = problem_of(add_constraints(rng, program, cluster), cluster, contiguous)
    rules, tree = problem.rules, problem.tree
    start = enforce(rules, tree, problem.default.device_of)
    if start is None or (rules.pins >= 0).all():
        return
    mover = Mover(problem, np.zeros(len(tree), np.int32), seed)
    mover.begin(start)
    ranks, origins, targets = map(np.asarray, (mover.ranks, mover.origins, mover.targets))
    kept, keep_last, proposed = start, False, []
    for _ in range(300):
        count = mover.propose(keep_last)
        assert (kept[ranks[:count]] == origins[:count]).all()
        proposed.append(kept.copy())
        proposed[-1][ranks[:count]] = targets[:count]
        keep_last = rng.random() < 0.5
        if keep_last:
            kept = proposed[-1]
    assert rules.allow(tree, np.array(proposed)).all()
    assert np.diff(np.sort(proposed)).all()
