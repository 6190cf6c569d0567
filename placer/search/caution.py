"""Choosing a placement that loses to a baseline under none of several cost models.

The models are other readings of the same cluster. The baseline is the launcher's order, or the
nearest to it that follows the rules, so there always is such a placement.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from placer.core.arrays import Ints
from placer.cost.model import CostModel
from placer.cost.score import TIE, Score


class Caution:
    def __init__(self, model: CostModel, models: Sequence[CostModel], baseline: Score) -> None:
        """`baseline` has been priced by `model`, of which `models` are the other readings."""
        self.models = models
        self._baseline = baseline.device_of
        # Collisions make no placement faster, so what beats the baseline without them is safe.
        self._sure_limits = {
            each: baseline.seconds * TIE for each in models if each.only_adds_collisions_to(model)
        }
        self._limits: dict[CostModel, float] = {}

    def losing(self, device_of: Ints) -> list[CostModel]:
        """The models under which a placement is slower than the baseline."""
        if np.array_equal(device_of, self._baseline):
            return []
        return [each for each in self.models if self._loses(each, device_of)]

    def is_safe(self, score: Score) -> bool:
        return not self.losing(score.device_of)

    def safe_rows(self, placements: Ints) -> Ints:
        """Those of many placements that lose under no model."""
        for model in self.models:
            placements = placements[model.are_within(placements, self._limit(model))]
        return placements

    def _loses(self, model: CostModel, device_of: Ints) -> bool:
        seconds = model.score(device_of).seconds
        return seconds > self._sure_limits.get(model, 0) and seconds > self._limit(model)

    def _limit(self, model: CostModel) -> float:
        if model not in self._limits:
            self._limits[model] = model.score(self._baseline).seconds * TIE
        return self._limits[model]
