import pytest

from benchmarks.planted.__main__ import TOLERANCE
from benchmarks.planted.cases import LARGE, Case
from benchmarks.planted.jobs import KINDS


@pytest.mark.parametrize("number", [3, 4, 5])
@pytest.mark.parametrize("kind", KINDS)
def test_the_plan_matches_the_planted_mapping(kind, number):
    case = Case.made(kind, number)
    assert case.planned_seconds(seed=0) <= case.planted_seconds() * TOLERANCE


@pytest.mark.parametrize(
    ("kind", "number"),
    [
        pytest.param("fleet", 1, id="contiguous replicas must not use up the small hosts"),
        pytest.param("communities", 114, id="racks must end between communities"),
        pytest.param("roles", 29, id="narrow groups of shuffled ranks belong inside hosts"),
    ],
)
def test_the_plan_of_a_large_job_matches_the_planted_mapping(kind, number):
    case = Case.made(kind, number, LARGE)
    assert case.planned_seconds(seed=0) <= case.planted_seconds() * TOLERANCE
