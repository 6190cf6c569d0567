"""The whole answer of `placer suggest`: the batch, its fastest layouts, or why there are none."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from placer.cluster import Cluster
from placer.core.errors import InputError
from placer.program.sources.model.memory import memory_needed
from placer.suggestion.divisions import usual_batch
from placer.suggestion.gpus import pools_of
from placer.suggestion.pricing import Pricer, Suggestion
from placer.suggestion.ranking import OnProgress, Ranking, Site
from placer.suggestion.request import Request
from placer.suggestion.tuning import Sized, Tuner


class Advice(NamedTuple):
    suggestions: list[Suggestion]  # the fastest first
    batch: int  # sequences in a step, or in flight; the same for all of them
    free_gpus: int
    memory_on_one_gpu: int | None  # with one sequence at a time, if the model fits on one
    assumed_tflops: float | None  # if the speed of some GPU is neither listed nor given


def suggest(
    request: Request,
    cluster: Cluster,
    *,
    memory: int | None = None,
    tflops: float | None = None,
    count: int = 5,
    on_progress: OnProgress = lambda task, share: None,
) -> Advice:
    """The best `count` layouts. `memory` and `tflops` are a GPU's bytes and sustained rate."""
    if not request.is_serving and request.batch % request.base.micro_batch:
        raise InputError(
            f"--micro-batch {request.base.micro_batch} does not divide --batch {request.batch}; "
            "change one of them"
        )
    if tflops is not None and math.isnan(tflops):
        raise InputError("--tflops is not a number; give a rate such as 300")
    sites = [
        Site(pool, Tuner(request, pool), Pricer(request.model, pool, tflops))
        for pool in pools_of(cluster, memory, tflops)
    ]
    free_gpus = len(sites[0].pool)
    rank = partial(Ranking, request, sites, count=count, on_progress=on_progress)
    if request.batch:
        ranking = rank(request.batch)
    elif request.is_serving:
        ranking = _with_usual_concurrency(rank, usual_batch(request, free_gpus))
    else:
        # An odd number of GPUs makes a batch that few layouts divide, so the best layout sets it.
        best = rank(None, count=1).best
        ranking = rank(usual_batch(request, best.world_size if best else free_gpus))
    if ranking.best is None:
        raise InputError(_why_nothing_fits(request, sites))
    ranking.tune_leaders()
    return Advice(
        ranking.placed(),
        ranking.sequences(ranking.best),
        free_gpus,
        _memory_on_one_gpu(request, max(site.pool.memory for site in sites)),
        sites[0].pricer.assumed_tflops,
    )


def _with_usual_concurrency(rank: Callable[[int], Ranking], concurrency: int) -> Ranking:
    """Fewer caches may leave room for a layout, or for a faster one."""
    ranking = rank(concurrency)
    while concurrency > 1:
        concurrency //= 2
        with_fewer = rank(concurrency)
        if ranking.best is not None and with_fewer.best_pace >= ranking.best_pace:
            break
        ranking = with_fewer
    return ranking


def _memory_on_one_gpu(request: Request, available: int) -> int | None:
    need = memory_needed(request.model, request.on_one_gpu.settled(request.model))
    return need if need <= available else None


class _Miss(NamedTuple):
    site: Site
    leanest: Sized

    @property
    def missing(self) -> int:
        return self.leanest.memory - self.site.pool.memory


def _why_nothing_fits(request: Request, sites: Sequence[Site]) -> str:
    misses = [_Miss(site, site.tuner.leanest) for site in sites if site.tuner.leanest]
    if not misses:
        return sites[0].tuner.objection or (
            f"no layout of the given sizes fits on {len(sites[0].pool):,} free GPUs and divides "
            "the batch; leave some of --tp, --cp, --pp and --ep out, or change --batch"
        )
    nearest = min(misses, key=lambda miss: miss.missing)
    pool, (layout, need) = nearest.site.pool, nearest.leanest
    fixes = "a shorter --seq-len or a narrower --dtype"
    if request.is_serving and request.batch > 1:
        fixes = f"a lower --concurrency, {fixes}"
    if not request.is_serving:
        fixes += ". That is for training: to serve the model, give --framework vllm"
    sizes = f"tp {layout.tp}, cp {layout.cp}, pp {layout.pp}, dp {layout.dp}, ep {layout.ep}"
    return (
        f"no layout fits {len(pool)} GPUs of {_in_gib(pool.memory)}: the leanest ({sizes}) needs "
        f"{_in_gib(need)} on each, so {_in_gib(nearest.missing)} on each is missing; add GPUs, or "
        f"use {fixes}"
    )


def _in_gib(size: int) -> str:
    return f"{size / 2**30:.4g} GiB"
