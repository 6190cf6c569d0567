"""How near plans come to the lower bound, and what it costs. docs/benchmarks.md has the method."""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import placer
from benchmarks.mappers.cases import RECIPES, Case
from benchmarks.measure import Table, Usage, at_most, process, side_by_side
from benchmarks.options import parse_with_names

GAP_TARGET, SHARE_TARGET = 2, 0.2

# In a new process, so that importing the bound counts, and nothing that it needs is cached.
_STOPWATCH = """
import sys, time, placer
from placer.cost.model import CostModel
from placer.fit import usable_network
program, cluster = placer.Program.load(sys.argv[1]), placer.Cluster.load(sys.argv[2])
model = CostModel.of(program, usable_network(program, cluster))
start = time.thread_time()
from placer.cost.bounds import lower_bound
lower_bound(model)
print(time.thread_time() - start)
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bound", description=__doc__)
    options = parse_with_names(parser, list(RECIPES), "another instance of each case")
    table = Table(
        "The lower bound: modelled times, then CPU times",
        {"case": 14, "plan / bound": 0, "its target": 11}
        | {"bound, ms": 0, "placer map, ms": 0, "share": 0, "share target": 13},
    )
    with TemporaryDirectory() as folder:
        for name in options.names or RECIPES:
            case = Case.made(name, options.seed)
            cost = placer.place(case.program, case.cluster).cost
            command = case.map_command(Path(folder))
            bound, whole = side_by_side(
                partial(_bound_alone, *case.files(Path(folder))),
                partial(process, *command, in_cpu_time=True),
            )
            share = bound.seconds / whole.seconds
            times = (f"{usage.seconds * 1000:.0f}" for usage in (bound, whole))
            gap = cost.seconds / cost.lower_bound_seconds
            nearness = gap, at_most(gap, GAP_TARGET)
            table.row(name, *nearness, *times, share, at_most(share, SHARE_TARGET))


def _bound_alone(program: Path, cluster: Path) -> Usage:
    command = [sys.executable, "-c", _STOPWATCH, program, cluster]
    return Usage(float(subprocess.run(command, capture_output=True, check=True).stdout))


if __name__ == "__main__":
    main()
