"""The parameters that one rank of each pipeline stage holds, before data-parallel sharding.

With 10 layers and pp=4:

    stage 0               stage 1     stage 2     stage 3
    embedding, 2 layers   3 layers    3 layers    2 layers, last norm, output table

Tensor parallelism then divides the tables and the dense parameters, and expert parallelism the
experts.

With virtual stages the layers are cut into more chunks than there are stages, and dealt out in
turn. With 8 layers, pp=2 and 2 virtual stages, stage 0 has layers 0-1 and 4-5.
"""

from collections import Counter
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from placer.program.sources.model.architecture import Architecture
from placer.program.sources.model.layers import Layer, Matrix
from placer.program.sources.model.layout import Layout


class LikeLayers(NamedTuple):
    """Layers of one shape. A model has only a few shapes, however deep it is."""

    layer: Layer
    times: int


class Stage(NamedTuple):
    number: int  # from 0
    chunks: tuple[range, ...]  # the numbers of its layers, for each virtual stage
    kinds: tuple[LikeLayers, ...]
    layers: int
    expert_layers: int  # how many of those have experts
    # Parameters on one rank:
    tables: float  # the embedding, position and output tables, and the last norm
    dense: float
    experts: float

    def updated(self, layout: Layout) -> float:
        """The parameters whose optimizer state one rank holds."""
        dense = self.tables + self.dense
        if layout.sharding == "ddp":
            return dense + self.experts
        return dense / layout.dense_shards + self.experts / layout.expert_shards


class _Share(NamedTuple):
    """A stage's layers, and their parameters before they are divided among its ranks."""

    chunks: tuple[range, ...]
    kinds: tuple[LikeLayers, ...]
    layers: int
    expert_layers: int
    dense: int
    copied: int  # of the dense ones, those that every tensor rank holds whole
    experts: int


def stages_of(model: Architecture, layout: Layout) -> list[Stage]:
    """`layout` must be settled."""
    return [
        Stage(
            number,
            share.chunks,
            share.kinds,
            share.layers,
            share.expert_layers,
            tables=_tables(model, number, layout.pp) / layout.tp,
            dense=(share.dense - share.copied) / layout.tp + share.copied,
            experts=share.experts / (layout.ep * layout.expert_tp),
        )
        for number, share in enumerate(_shares(model.layers, layout.pp, layout.virtual_stages))
    ]


@lru_cache(maxsize=256)  # thousands of suggested layouts have the same few pipelines
def _shares(all_layers: tuple[Layer, ...], stages: int, virtual_stages: int) -> list[_Share]:
    depths = _depths(len(all_layers), stages * virtual_stages)
    all_chunks = [range(start, end) for start, end in pairwise(accumulate(depths, initial=0))]
    shares = []
    for number in range(stages):
        chunks = tuple(all_chunks[number::stages])
        layers = [all_layers[index] for chunk in chunks for index in chunk]
        kinds = tuple(LikeLayers(*each) for each in Counter(layers).items())
        shares.append(
            _Share(
                chunks,
                kinds,
                layers=len(layers),
                expert_layers=sum(times for layer, times in kinds if layer.experts),
                dense=sum(times * layer.dense for layer, times in kinds),
                copied=sum(
                    times * each.parameters
                    for layer, times in kinds
                    for each in copied_matrices(layer)
                ),
                experts=sum(times * layer.experts for layer, times in kinds),
            )
        )
    return shares


def copied_matrices(layer: Layer) -> list[Matrix]:
    """Those that every tensor rank holds whole: routers, and latent attention's narrow ones."""
    return [each for each in layer.matrices if each.split == "none" and each.part != "expert"]


def _depths(layers: int, stages: int) -> list[int]:
    """Layers left over go to the second stage and those after it, since the ends hold tables.

    >>> _depths(10, stages=4)
    [2, 3, 3, 2]
    """
    share, left_over = divmod(layers, stages)
    return [share + 1 if 1 <= number <= left_over else share for number in range(stages)]


def _tables(model: Architecture, number: int, stages: int) -> int:
    is_first, is_last = number == 0, number == stages - 1
    parameters = 0
    if is_first:
        parameters += model.embedding + model.positions
    if is_last:
        parameters += model.final_norm
        # A tied output table is a copy of the embedding, unless both are on the same stage.
        if not (model.is_tied and is_first):
            parameters += model.embedding
    return parameters
