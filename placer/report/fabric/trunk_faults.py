"""The cables from switches to their parents that are missing, slow or on the wrong parent.

A switch is compared with its twins, parent by parent. Two designs look like faults, and are not:

- A switch that is evenly cabled, only with less: a partly filled leaf, or a smaller or older pod.
- Cables that do not divide evenly among the parents, so that each twin has its own share of them.
  Then only their number is compared.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median_high

from placer.report.fabric.fault import SLOW_BELOW, Fault, Kind, listed
from placer.report.fabric.survey import Bundle, Bundles, Survey
from placer.report.wording import counted, rate

# Cables to only some of the twins' parents may be meant, if they are at most this share of them.
_MEANT_SHARE = 2 / 3
_NO_CABLES = Bundle()


def trunk_faults(survey: Survey) -> Iterator[Fault]:
    for names in survey.twins:
        yield from _Twins(names, survey).faults()
    yield from _cut_off(survey)


def slow_cables(near: str, far: str, bundle: Bundle, usual_rate: float) -> Iterator[Fault]:
    for own, count in zip(bundle.rates, bundle.counts, strict=True):
        if own < SLOW_BELOW * usual_rate:
            text = f"{near} has {counted(count, 'cable')} to {far} at {rate(own)}"
            text += f"; its twins' run at {rate(usual_rate)}"
            yield Fault(Kind.SLOW, count, text, near=(near,), far=(far,))


def commonest_rate(bundle: Bundle) -> float:
    """A tie goes to the faster."""
    return bundle.rates[bundle.counts.index(max(bundle.counts))] if bundle.rates else 0


class _Twins:
    def __init__(self, names: list[str], survey: Survey) -> None:
        self._survey = survey
        self._names = names
        self._parents = {name: survey.parents[name] for name in names}
        # Most twins share one dict of bundles, which is then looked at once.
        sharing = Counter(map(id, self._parents.values()))
        self._copies: Counter[frozenset[tuple[str, Bundle]]] = Counter()
        for key, own in {id(own): own for own in self._parents.values()}.items():
            self._copies[frozenset(own.items())] += sharing[key]

    def faults(self) -> Iterator[Fault]:
        if len(self._copies) == 1:
            return
        usual = _usual(list(self._parents.values()))
        compared = {
            name: own
            for name, own in self._parents.items()
            if not self._is_meant_to_have_less(name, usual)
        }
        totals = {name: _cable_count(own) for name, own in compared.items()}
        enough = min(_cable_count(usual), max(totals.values(), default=0))
        with_enough = [own for name, own in compared.items() if totals[name] >= enough]
        is_even = 2 * sum(_has_all(own, usual) for own in with_enough) > len(with_enough)

        for name, own in compared.items():
            if name not in self._survey.in_use or own == usual:
                continue
            if is_even:
                yield from _by_parent(name, own, usual)
            else:
                yield from _by_number(name, totals[name], median_high(totals.values()))
            for parent in own.keys() & usual.keys():
                yield from slow_cables(name, parent, own[parent], commonest_rate(usual[parent]))

    def _is_meant_to_have_less(self, name: str, usual: Bundles) -> bool:
        own = self._parents[name]
        if own == usual:
            return False
        differing = sum(own.get(parent) != bundle for parent, bundle in usual.items())
        if not differing or len(set(own.values())) > 1 or not own.keys() <= usual.keys():
            return False
        share = _bandwidth(own) / _bandwidth(usual)
        if differing < len(usual) and share > _MEANT_SHARE:
            return False
        below = self._survey.below
        carries_less = below[name] <= share * max(map(below.__getitem__, self._names))
        # One cable may fail in the same way twice, but several hardly do.
        is_repeated = differing > 1 and self._copies[frozenset(own.items())] > 1
        return carries_less or is_repeated


def _usual(twins: list[Bundles]) -> Bundles:
    """What at least half of them have to each parent."""
    to_parent: dict[str, list[Bundle]] = defaultdict(list)
    for own in twins:
        for parent, bundle in own.items():
            to_parent[parent].append(bundle)
    usual = {}
    for parent, bundles in to_parent.items():
        counts = [bundle.cables for bundle in bundles] + [0] * (len(twins) - len(bundles))
        if count := median_high(counts):
            usual[parent] = Bundle.of({commonest_rate(Bundle.sum(bundles)): count})
    return usual


def _by_parent(name: str, own: Bundles, usual: Bundles) -> Iterator[Fault]:
    def surplus(parent: str) -> int:
        return own.get(parent, _NO_CABLES).cables - usual.get(parent, _NO_CABLES).cables

    short = [parent for parent in usual if surplus(parent) < 0]
    over = [parent for parent in own if surplus(parent) > 0]
    lacking, spare = -sum(map(surplus, short)), sum(map(surplus, over))
    if short and over:
        text = f"{name} has {counted(min(spare, lacking), 'cable')} to {listed(over)}"
        text += f" that its twins have to {listed(short)}"
        yield Fault(Kind.MISWIRED, min(spare, lacking), text, near=(name,), far=tuple(short))
        yield from _by_number(name, _cable_count(own), _cable_count(usual))
        return

    short_alike: dict[tuple[int, int], list[str]] = defaultdict(list)
    for parent in short:
        short_alike[own.get(parent, _NO_CABLES).cables, usual[parent].cables].append(parent)
    for (has, should_have), parents in short_alike.items():
        cables = counted(has, "cable") if has else "no cable"
        each = "each of " if has and len(parents) > 1 else ""
        text = f"{name} has {cables} to {each}{listed(parents)}; its twins have {should_have}"
        lost = (should_have - has) * len(parents)
        yield Fault(Kind.MISSING, lost, text, near=(name,), far=tuple(parents))


def _by_number(name: str, has: int, should_have: int) -> Iterator[Fault]:
    if has < should_have:
        cables = counted(has, "cable") if has else "no cable"
        text = f"{name} has {cables} to the tier above; its twins have {should_have}"
        yield Fault(Kind.MISSING, should_have - has, text, near=(name,))


def _cut_off(survey: Survey) -> Iterator[Fault]:
    """Leaves with no parent at all, where most have some. Nothing says whose twins they are."""
    leaves = [leaf for leaf in survey.tiers.get(1, ()) if leaf in survey.in_use]
    totals = {leaf: _cable_count(survey.parents[leaf]) for leaf in leaves}
    with_parents = [total for total in totals.values() if total]
    if 2 * len(with_parents) <= len(leaves):
        return
    with_uplink = {each.name for each in survey.cluster.switches if each.parent or each.uplink}
    for leaf in leaves:
        if not (totals[leaf] or survey.peers[leaf] or leaf in with_uplink):
            yield from _by_number(leaf, 0, median_high(with_parents))


def _has_all(own: Bundles, usual: Bundles) -> bool:
    return all(own.get(far, _NO_CABLES).cables >= bundle.cables for far, bundle in usual.items())


def _cable_count(bundles: Bundles) -> int:
    return sum(bundle.cables for bundle in bundles.values())


def _bandwidth(bundles: Bundles) -> float:
    return sum(bundle.bandwidth for bundle in bundles.values())
