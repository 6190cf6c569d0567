"""Compiles the inner loops, and ships topologies/ inside the package."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

# A fused multiply-add rounds differently, and a plan must be the same on every machine.
FLAGS = ["-O3", "-fno-wrapv", "-g0", "-ffp-contract=off", "-fno-math-errno"]
# The compiler takes `cython.inline` as a hint only, and declines it in the hottest loops.
MACROS = [("CYTHON_INLINE", "inline __attribute__((always_inline))")]
DIRECTIVES = {
    "language_level": 3,
    "infer_types": True,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
}

compiled = [
    Extension(
        ".".join(path.with_suffix("").parts),
        [str(path)],
        define_macros=MACROS,
        extra_compile_args=FLAGS,
    )
    for path in sorted(Path("placer").rglob("*.py"))
    if "\nimport cython\n" in path.read_text(encoding="utf-8")
]
setup(
    packages=[*find_packages(include=["placer*"]), "placer.topologies"],
    package_dir={"placer.topologies": "topologies"},
    ext_modules=cythonize(compiled, build_dir="build", compiler_directives=DIRECTIVES),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
