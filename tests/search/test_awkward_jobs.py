import pytest

from benchmarks.planted.__main__ import TOLERANCE
from benchmarks.planted.cases import Case
from benchmarks.planted.jobs import KINDS


@pytest.mark.parametrize("number", [3, 4, 5])
@pytest.mark.parametrize("kind", KINDS)
def test_the_plan_matches_the_planted_mapping(kind, number):
    case = Case.made(kind, number)
    assert case.planned_seconds(seed=0) <= case.planted_seconds() * TOLERANCE
