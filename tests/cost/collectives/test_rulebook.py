from itertools import combinations

import numpy as np
import pytest

from placer.cost.collectives.rulebook import Chains
from tests.support.samples import GB, cluster_of, problem_of


def model_on(nics):
    """A host for each pair of a NIC's rate and its latency."""
    machines = {
        f"m{number}": {
            "gpus": 1,
            "pcie": "32GB/s",
            "nics": [{"name": "n", "gpus": [0], "bandwidth": f"{rate}GB/s", "latency": f"{us}us"}],
        }
        for number, (rate, us) in enumerate(nics)
    }
    hosts = [{"name": f"h{name}", "machine": name} for name in machines]
    ops = [{"op": "all_reduce", "group": "dp", "bytes": GB // 1000}]
    program = {"mesh": {"pp": len(nics) // 2, "dp": 2}, "ops": ops}
    return problem_of(program, cluster_of({"machines": machines, "hosts": hosts})).model


def test_machines_that_differ_in_one_rate_are_one_chain():
    chains = model_on([(20, 5), (10, 5), (30, 5), (15, 5)]).rulebook.chains
    assert chains.chain.tolist() == [0, 0, 0, 0]
    assert chains.place.tolist() == [2, 0, 3, 1]


@pytest.mark.parametrize("pair", list(combinations(range(4), 2)))
def test_chains_change_no_price(pair):
    nics = [(20, 5), (10, 9), (30, 50), (15, 5)]
    device_of = [*pair, *(set(range(4)) - set(pair))]
    with_chains, without = model_on(nics), model_on(nics)
    without.rulebook.chains = Chains(*np.zeros((2, 0), np.int32))
    assert with_chains.score(device_of).seconds == without.score(device_of).seconds
