"""`placer record` on real DeepSpeed, Lightning and Accelerate, with two ranks on CPUs."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.integrations.record.totals import totals

SCRIPTS = Path(__file__).parent / "scripts"
WEIGHTS = 8 * (512 * 512 + 512) * 4  # bytes of each script's model, and so of its gradients


@pytest.fixture
def record(cli):
    def run(framework, script, *arguments):
        if not find_spec(framework):
            pytest.skip(f"{framework} is not installed; `make test-integrations` adds it")
        result = cli("record", "--nproc", 2, SCRIPTS / script, *arguments)
        assert result.returncode == 0, result.stderr
        assert "Recorded 3 steps, going by the optimizer." in result.stderr
        assert all(type(op.get("count", 1)) is int for op in json.loads(result.stdout)["ops"])
        return result

    return run


@pytest.mark.parametrize("stage", [1, 2])
def test_zero_1_and_2_step_the_optimizer_for_each_group(record, stage):
    result = record("deepspeed", "zero_groups.py", stage)
    norms = 2 * 4  # of each group's gradients
    assert totals(result.stdout) == {"all_reduce": WEIGHTS + norms, "all_gather": WEIGHTS}
    assert result.stderr.count("stepped") == 2 * 4  # both ranks stop inside the fifth step


def test_zero_3_steps_the_optimizer_for_each_sub_group(record):
    sent = totals(record("deepspeed", "zero_groups.py", 3, 100000).stdout)
    norms = 9 * 8  # each weight is a sub-group, and the biases are one
    assert sent == {"reduce_scatter": WEIGHTS, "all_gather": WEIGHTS, "all_reduce": norms}


def test_lightning_sends_gradients_once_for_two_batches(record):
    sent = totals(record("lightning", "lightning_trainer.py").stdout)
    assert sent["all_reduce"] == WEIGHTS + 2 * 4  # and each batch's loss


def test_accelerate_sends_gradients_once_for_four_batches(record):
    sent = totals(record("accelerate", "accelerate_loop.py").stdout)
    assert sent == {"all_reduce": WEIGHTS, "all_gather": 4 * 2 * 4}  # both losses of each batch
