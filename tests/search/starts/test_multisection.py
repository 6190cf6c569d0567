import numpy as np

from placer.search.starts.multisection import multisection
from tests.support.samples import problem_of, random_case


def test_metis_prints_nothing_when_hosts_have_few_free_devices(capfd):
    for seed in range(300_000, 300_060):
        _, program, _, cluster = random_case(seed, 12, 8, 64)
        problem = problem_of(program, cluster)
        devices = np.arange(problem.traffic.world_size)
        assert sorted(multisection(problem, devices, seed=0)) == devices.tolist()
    assert tuple(capfd.readouterr()) == ("", "")
