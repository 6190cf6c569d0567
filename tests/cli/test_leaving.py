import json
import subprocess
import sys

from tests.support.samples import one_op

# The handler is registered while the command runs, as Ray's is.
SCRIPT = """
import atexit, sys
import placer.cli, placer.planner

def place(*arguments, real=placer.planner.place, **keywords):
    atexit.register(print, "cleaned up", file=sys.stderr)
    return real(*arguments, **keywords)

placer.planner.place = place
placer.cli.main()
"""


def mapped(ranks):
    command = [sys.executable, "-c", SCRIPT, "map", "-", "--cluster", "dgx-h100"]
    program = json.dumps(one_op("all_reduce", range(ranks)))
    return subprocess.run(command, input=program, capture_output=True, text=True)


def test_map_writes_everything_and_runs_exit_handlers_before_it_leaves():
    done = mapped(ranks=4)
    assert done.returncode == 0 and len(json.loads(done.stdout)["ranks"]) == 4
    assert done.stderr.endswith("cleaned up\n")


def test_a_map_that_fails_keeps_its_status():
    done = mapped(ranks=9)
    assert done.returncode != 0 and "placer: error:" in done.stderr
