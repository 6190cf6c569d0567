"""Set placer against other mappers. docs/benchmarks.md has the method."""

import argparse
import os
import platform
import shutil
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.mappers.cases import QUICK, RECIPES
from benchmarks.options import parse_with_names

SECTIONS = ("quality", "speed", "scaling", "corners")
PACKAGES = ("placer", "pymetis", "mtkahypar", "scipy", "torch")


def main() -> None:
    options = _options()
    names = [name for name in options.names if name in RECIPES]
    sections = [name for name in options.names if name in SECTIONS]
    sections = sections or (SECTIONS[:2] if names or options.quick else SECTIONS)
    names = names or list(QUICK if options.quick else RECIPES)
    print(f"Seed {options.seed}; {os.cpu_count()} {platform.machine()} cores; {_versions()}")
    # It would hide GPUs of the single-host cases.
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)

    from benchmarks.mappers import corners, quality, scaling, speed

    with TemporaryDirectory() as folder:
        if "quality" in sections:
            quality.report(names, options.seed)
        if "speed" in sections:
            speed.report(names, options.seed, Path(folder))
        if "scaling" in sections:
            scaling.report(options.seed, Path(folder))
        if "corners" in sections:
            corners.report(options.seed, Path(folder))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mappers", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only cases up to 2,048 ranks")
    return parse_with_names(parser, [*SECTIONS, *RECIPES], "another instance of each case")


def _versions() -> str:
    if not shutil.which("scotch_gmap"):
        sys.exit("scotch_gmap is missing; on Debian or Ubuntu, run: sudo apt-get install scotch")
    try:
        return ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    except PackageNotFoundError as error:
        sys.exit(f"{error.name} is missing; run `make bench`, or: pip install -e '.[bench]'")


if __name__ == "__main__":
    main()
