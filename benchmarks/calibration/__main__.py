"""python -m benchmarks.calibration [FOLDER] [--fit]: the tables of docs/calibration.md."""

import argparse
import statistics
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.calibration import published, timings
from benchmarks.calibration.timings import Timing
from benchmarks.measure import Table

_SIZE_CLASSES = {"to 256 KiB": 1 << 18, "to 32 MiB": 1 << 25, "larger": np.inf}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="the measurements; see timings.py")
    parser.add_argument("--fit", action="store_true", help="fit the constants again")
    arguments = parser.parse_args()
    if arguments.fit:
        from benchmarks.calibration.fit import fit

        fit(list(timings.fitted(arguments.folder)))
        return
    if arguments.folder:
        in_fit = _errors(timings.fitted(arguments.folder))
        _print_errors("In the fit, by machine", in_fit, "machine")
        _print_errors("In the fit, by op", in_fit, "op")
        _print_errors("Left out of the fit", _errors(timings.held_out(arguments.folder)), "machine")
        _print_errors("Without verbs", _errors(timings.without_verbs(arguments.folder)), "machine")
    _print_published()


def _errors(measured: Iterable[Timing]) -> pd.DataFrame:
    """Twice the measured time and half of it are both an error of 100%."""
    rows = [
        (each.machine_name, each.call.op, each.call.size, each.call.seconds() / each.seconds)
        for each in measured
    ]
    table = pd.DataFrame(rows, columns=["machine", "op", "bytes", "ratio"])
    table["error"] = np.maximum(table.ratio, 1 / table.ratio) - 1
    table["sizes"] = pd.cut(table.bytes, [0, *_SIZE_CLASSES.values()], labels=list(_SIZE_CLASSES))
    return table


def _print_errors(title: str, errors: pd.DataFrame, by: str) -> None:
    columns = {by: 24, "timings": 0} | dict.fromkeys([*_SIZE_CLASSES, "all", "90th percentile"], 4)
    table = Table(f"{title}: median error", columns)
    for name, rows in [*errors.groupby(by, sort=False), ("all", errors)]:
        figures = [rows.error[rows.sizes == sizes].median() for sizes in _SIZE_CLASSES]
        figures += rows.error.quantile([0.5, 0.9]).tolist()
        table.row(name, str(len(rows)), *("" if np.isnan(e) else f"{e:.0%}" for e in figures))


def _print_published() -> None:
    columns = {"machine": 26, "op": 14, "GPUs": 0, "predicted": 0, "published": 0, "error": 6}
    table = Table("Bus bandwidth, GB/s", columns | {"source": 14})
    errors = []
    for row in published.rows():
        predicted = row.predicted()
        errors.append(predicted / row.published - 1)
        figures = f"{predicted:.1f}", f"{row.published:g}", f"{errors[-1]:+.0%}"
        table.row(row.name, row.call.op, str(row.call.ranks), *figures, row.source)
    print(f"\nMedian error over {len(errors)} rows: {statistics.median(map(abs, errors)):.1%}")


if __name__ == "__main__":
    main()
