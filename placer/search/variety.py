"""Keeping placements that really differ, so that no work goes into refining the same one twice."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from placer.cost.score import Score


def fastest_of(scores: Iterable[Score]) -> Score:
    return min(scores, key=lambda score: score.seconds)


def unlike_inside_domains(scores: Iterable[Score]) -> list[Score]:
    """Of placements that take the same times if uplinks are left aside, only the first.

    Those most likely differ in the order of their domains alone, which refinement changes anyway.
    """
    firsts: dict[bytes, Score] = {}
    for score in scores:
        rounded_times = score.phases.local_time.astype(np.float32)
        firsts.setdefault(rounded_times.tobytes(), score)
    return list(firsts.values())
