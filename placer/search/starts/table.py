"""The starts that the search runs. A new one is a module in this folder, and a line here."""

from __future__ import annotations

from placer.search.starts import bfs, communities, multisection, runs, tiling
from placer.search.starts.interface import Start

# All starts of a stage run, in order. The next stage runs only if none has reached the lower bound.
STAGES: list[list[Start]] = [
    [
        tiling.propose,
    ],
    [
        runs.propose,
        communities.propose,
        multisection.propose,
        bfs.propose,
    ],
]
