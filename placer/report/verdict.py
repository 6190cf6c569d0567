"""What a report claims of a placement: what it gains, and how far it can be from the best.

Each claim is one function, which gives a sentence, or None where it has nothing true to say. Times
within the ratio `TIE` of each other count as equal, so no gain smaller than that is claimed.
Where the whole step is known, every ratio is of that: a gain in communication alone overstates it.
"""

from __future__ import annotations

import numpy as np

from placer.core import hostlist
from placer.cost.score import TIE
from placer.doubt import Doubt, other_readings
from placer.placement import Placement
from placer.report.measuring import measuring_advice
from placer.report.wording import counted, duration

_MODEL_ERROR = 0.1  # about the median in docs/calibration.md for single hosts outside the fit


def verdict(placement: Placement) -> list[str]:
    """The sentences that hold for a placement, in the order that they are printed."""
    return [*headline(placement), *details(placement)]


def headline(placement: Placement) -> list[str]:
    """What users decide by. It is empty for a program without compute."""
    sentences = [claim(placement) for claim in (_step, _first_token, _no_step)]
    return [sentence for sentence in sentences if sentence is not None]


def details(placement: Placement) -> list[str]:
    claims = (
        _gain,
        _small_gain,
        _gain_if_non_blocking,
        _forgone,
        _risk,
        _bound,
        _replan,
        _interruption,
    )
    sentences = [claim(placement) for claim in claims]
    return [sentence for sentence in sentences if sentence is not None]


def _step(placement: Placement) -> str | None:
    """The whole step, where the program's compute could be timed."""
    seconds, default = placement.cost.total_seconds, placement.cost.default_total_seconds
    compute = placement.program.compute
    if not (seconds and default and compute):
        return None
    # A step of serving is as long as the replies are, so its time says little.
    is_serving = bool(compute.prompts and compute.tokens)

    def pace(seconds: float) -> str:
        if not compute.tokens:
            return duration(seconds)
        rate = f"{_tokens(compute.tokens / seconds)} tokens a second"
        return rate if is_serving else f"{duration(seconds)} ({rate})"

    lead = f"Predicted {'output' if is_serving else 'step time'}: {pace(seconds)}"
    against = f"{lead}, against {pace(default)} in the default order"
    if placement.is_default:
        return f"{lead}."
    if default > seconds * TIE:
        return f"{against}: {_ratio(default, seconds)} as fast."
    if seconds > default * TIE:
        return f"{against}, which is {_ratio(seconds, default)} as fast."
    return f"{lead}, within {TIE - 1:.1%} of the default order's."


def _tokens(rate: float) -> str:
    """To three digits, as in 41,300 or 27.5."""
    return f"{float(f'{rate:.3g}'):,.10g}"


def _first_token(placement: Placement) -> str | None:
    first, step = placement.cost.first_token_seconds, placement.cost.total_seconds
    if not (first and step):
        return None
    return (
        f"Predicted time to the first token: {duration(first)}, with no queue. "
        f"A step, which answers each request in flight, takes {duration(step)}."
    )


def _no_step(placement: Placement) -> str | None:
    is_untimed = placement.program.compute and placement.cost.total_seconds is None
    if not is_untimed or placement.device_type != "gpu":
        return None
    return (
        "No step time: placer does not know the speed of every usable GPU. "
        "Name a like card with --gpu-model, or as the machine's `model` in a cluster file."
    )


def _gain(placement: Placement) -> str:
    """The placement's time against the default order's."""
    cost = placement.cost
    lead = f"{_what_is_compared(placement)}: {duration(cost.seconds)}"
    default = duration(cost.default_seconds)
    if _beats_default(placement):
        against = f"{lead}, against {default} in the default order"
        if cost.total_seconds:
            return f"{against}."
        return f"{against}: {_ratio(cost.default_seconds, cost.seconds)} less."
    if placement.is_default and placement.is_searched:
        gain = "no sure gain" if placement.forgone else "no gain"
        return f"{lead}; {gain}: the default order is kept."
    if placement.is_default:
        return f"{lead}, in the default order."
    if cost.seconds > cost.default_seconds * TIE:
        return f"{lead}, which is more than the default order's {default}."
    return f"{lead}; no gain: the default order takes {default}."


def _what_is_compared(placement: Placement) -> str:
    pace = placement.model.schedule.pace
    if pace is None:
        return "Predicted communication time per step"
    if pace.is_uneven:
        return "Exposed communication and waiting for slower GPUs, per step"
    return "Exposed communication per step"


def _small_gain(placement: Placement) -> str | None:
    cost = placement.cost
    if not _beats_default(placement) or cost.default_seconds > cost.seconds * (1 + _MODEL_ERROR):
        return None
    return f"That gain is below the model's own error of about {_MODEL_ERROR:.0%}."


def _gain_if_non_blocking(placement: Placement) -> str | None:
    """What is left of a gain if the uplinks whose rates were assumed never limit."""
    planned = placement.cost.non_blocking_seconds
    default = placement.cost.non_blocking_default_seconds
    if not (planned and default and _beats_default(placement)):
        return None
    gain = _ratio(_whole(placement, default), _whole(placement, planned))
    verdict = f"If the assumed uplinks are non-blocking, the gain is {gain}."
    cost = placement.cost
    if gain == _ratio(_whole(placement, cost.default_seconds), _whole(placement, cost.seconds)):
        return verdict  # there is nothing to settle
    return f"{verdict} {measuring_advice(placement.cluster)} would settle it."


def _forgone(placement: Placement) -> str | None:
    """What the search gave up because of an assumption."""
    if placement.forgone is None:
        return None
    seconds, doubt = placement.forgone
    return (
        f"A placement of {_time_of_another(placement, seconds)} was not taken: "
        f"if {doubt.condition}, it loses to the default order. {_would_settle(doubt, placement)}"
    )


def _risk(placement: Placement) -> str | None:
    """For a gain that the search did not check: a wrong assumption that would make it a loss."""
    if placement.is_searched or not _beats_default(placement):
        return None
    default = np.arange(placement.world_size)
    for doubt, model in other_readings(placement.model):
        planned, by_default = model.score(placement.device_of), model.score(default)
        if planned.seconds > by_default.seconds * TIE:
            loss = _ratio(_whole(placement, planned.seconds), _whole(placement, by_default.seconds))
            remedy = _would_settle(doubt, placement)
            return f"If {doubt.condition}, it takes {loss} as long instead. {remedy}"
    return None


def _would_settle(doubt: Doubt, placement: Placement) -> str:
    remedy = f"{doubt.remedy} would settle it."
    if not doubt.can_be_measured:
        return remedy
    return f"{remedy} So would {measuring_advice(placement.cluster)}."


def _bound(placement: Placement) -> str | None:
    """How much faster any other placement could be."""
    seconds, bound = placement.cost.seconds, placement.cost.lower_bound_seconds
    if placement.forgone:
        return None  # a faster one is known, and has been named
    if bound > seconds:
        return None  # a bound above a real placement is false, and proves nothing
    # Without its speed a slower GPU went unnoticed, so the claim is a narrower one.
    none_faster = f"No placement {'communicates' if _no_step(placement) else 'is'} faster"
    if bound == seconds:
        return f"{none_faster}."
    least = _time_of_another(placement, bound)
    seconds, bound = _whole(placement, seconds), _whole(placement, bound)
    if seconds <= bound * TIE:
        return f"{none_faster} by more than {TIE - 1:.1%}."
    gap = f", {_ratio(seconds, bound)} less" if bound else ""
    return f"The lower bound is {least}{gap}; it may be out of reach."


def _replan(placement: Placement) -> str | None:
    """Where an earlier mapping was to be kept: what moved, and what planning afresh would gain."""
    replan = placement.replan
    if replan is None:
        return None
    moved = f"Moved {len(replan.moved_ranks):,} of {counted(placement.world_size, 'rank')}"
    if replan.moved_ranks:
        hosts = dict.fromkeys(placement.ranks[rank].host for rank in replan.moved_ranks)
        moved += f" to {hostlist.brief(hosts)}"
    kept, fresh = _whole(placement, placement.cost.seconds), _whole(placement, replan.fresh_seconds)
    if kept <= fresh * TIE:
        return f"{moved}; a fresh plan is no faster."
    fresh_time = _time_of_another(placement, replan.fresh_seconds)
    return f"{moved}; a fresh plan takes {fresh_time}, {_ratio(kept, fresh)} less."


def _interruption(placement: Placement) -> str | None:
    if not placement.stopped_early:
        return None
    return "The search was interrupted: this is the best placement found so far."


def _beats_default(placement: Placement) -> bool:
    cost = placement.cost
    return not placement.is_default and cost.seconds * TIE < cost.default_seconds


def _whole(placement: Placement, seconds: float) -> float:
    """The step's time, from what some placement of this job adds to its least compute."""
    pace = placement.model.schedule.pace
    return seconds + pace.least_seconds if pace else seconds


def _time_of_another(placement: Placement, seconds: float) -> str:
    time = duration(_whole(placement, seconds))
    return f"{time} for the whole step" if placement.cost.total_seconds else time


def _ratio(longer: float, shorter: float) -> str:
    return f"{longer / shorter:.2f}x" if shorter else "infinitely"
