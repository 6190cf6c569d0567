"""Plan jobs that have a planted good mapping. docs/benchmarks.md has the method."""

import argparse
import statistics
import time

from benchmarks.measure import Table, at_least
from benchmarks.options import parse_with_names
from benchmarks.planted.cases import LARGE, SMALL, Case
from benchmarks.planted.jobs import KINDS

TOLERANCE = 1.03
TARGET_SHARE = 0.95
SEARCH_SEEDS = range(3)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.planted", description=__doc__)
    parser.add_argument("--cases", type=int, default=25, help="of each kind")
    parser.add_argument("--large", action="store_true", help="jobs of thousands of ranks")
    options = parse_with_names(parser, list(KINDS), "other cases of each kind")
    numbers = range(options.seed * options.cases, (options.seed + 1) * options.cases)

    columns = {"kind": 12, "within 3%": 0, "geometric mean": 0, "worst": 0, "planning, s": 0}
    table = Table("The plan's modelled time / the planted one's, with its worst seed", columns)
    ratios: dict[str, float] = {}
    for kind in options.names or KINDS:
        start = time.process_time()
        cases = (Case.made(kind, number, LARGE if options.large else SMALL) for number in numbers)
        of_kind = {case.name: worst_ratio(case) for case in cases}
        seconds = (time.process_time() - start) / len(of_kind) / len(SEARCH_SEEDS)
        matched = f"{sum(ratio <= TOLERANCE for ratio in of_kind.values())} of {len(of_kind)}"
        mean = statistics.geometric_mean(of_kind.values())
        table.row(kind, matched, mean, max(of_kind.values()), seconds)
        ratios |= of_kind

    missed = {name: ratio for name, ratio in ratios.items() if ratio > TOLERANCE}
    share = 1 - len(missed) / len(ratios)
    print(f"\nWithin 3% with every seed: {share:.3f}, {at_least(share, TARGET_SHARE)}")
    for name, ratio in missed.items():
        print(f"Missed: {name}, {ratio:.2f}x")


def worst_ratio(case: Case) -> float:
    return max(map(case.planned_seconds, SEARCH_SEEDS)) / case.planted_seconds()


if __name__ == "__main__":
    main()
