"""Runs against their twins: those with the same op and sizes, on as many GPUs of like hosts.

A slow pair alone does not say which of its hosts is at fault, if either is. A host is blamed only
if it is slow or fails with every partner, though two or more of those do well with others.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean, median_high
from typing import NamedTuple

from placer.cluster.sources.run import Outcome, Run
from placer.core import hostlist
from placer.core.units import rounded

_SLOW = 0.8  # of the twins' rate


class Finding(NamedTuple):
    """A run that did not finish, or is well below its twins."""

    run: Run
    usual: float | None  # the twins' rate, if any of them finished

    @property
    def has_failed(self) -> bool:
        return self.run.outcome is not Outcome.FINISHED


class SickHost(NamedTuple):
    name: str
    findings: list[Finding]  # all its runs of one kind: the kind in which it does worst

    @property
    def slow_runs(self) -> list[Run]:
        return [each.run for each in self.findings if not each.has_failed]

    @property
    def share_of_usual(self) -> float:
        """In its best run."""
        return max(map(_share_of_usual, self.findings))


class Health(NamedTuple):
    sound: list[list[Run]]  # twins stand together
    findings: list[Finding]
    sick_hosts: list[SickHost]

    def sentences(self) -> list[str]:
        """The hosts, then the other failures, then the slow runs, slowest first. One for each."""
        by_hosts: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
        for finding in sorted(self.findings, key=_share_of_usual):
            by_hosts[tuple(sorted(finding.run.hosts, key=hostlist.name_order))].append(finding)
        return [
            *map(_of_sick_host, self.sick_hosts),
            *(_of_hosts(hosts, findings) for hosts, findings in by_hosts.items()),
        ]


def examine(runs: Sequence[Run]) -> Health:
    sound: list[list[Run]] = []
    findings = []
    sick: dict[str, SickHost] = {}
    for twins in _twins(runs):
        rates = _rates(twins)
        blamed = _hosts_to_blame(twins, rates)
        others = [
            rate
            for run, rate in zip(twins, rates, strict=True)
            if rate and blamed.isdisjoint(run.hosts)
        ]
        usual = median_high(others) if others else None
        its_findings, its_sound = [], []
        for run, rate in zip(twins, rates, strict=True):
            is_slow = bool(rate and usual and rate < _SLOW * usual)
            if is_slow or run.outcome is not Outcome.FINISHED:
                its_findings.append(Finding(run, usual))
            elif run.timings and blamed.isdisjoint(run.hosts):
                its_sound.append(run)
        # What a run timed before it stopped is better than nothing.
        cut_off = [run for run in twins if run.outcome is Outcome.CUT_OFF and run.timings]
        sound += filter(None, [its_sound or cut_off])
        findings += its_findings
        for name in sorted(blamed):
            host = SickHost(name, [each for each in its_findings if name in each.run.hosts])
            if host.findings:
                sick[name] = min(sick.get(name, host), host, key=lambda each: each.share_of_usual)
    return Health(sound, findings, [sick[name] for name in sorted(sick, key=hostlist.name_order)])


def _twins(runs: Sequence[Run]) -> list[list[Run]]:
    """A run that did not finish lacks sizes, and joins the most runs that are otherwise like it."""
    by_layout: dict[Hashable, dict[Hashable, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in sorted(runs, key=lambda run: run.outcome is not Outcome.FINISHED):
        gpus = Counter((rank.host, rank.model) for rank in run.ranks)
        layout = run.op, tuple(sorted((model, count) for (_, model), count in gpus.items()))
        by_sizes = by_layout[layout]
        if run.outcome is Outcome.FINISHED or not by_sizes:
            by_sizes[tuple(timing.size for timing in run.timings)].append(run)
        else:
            max(by_sizes.values(), key=len).append(run)
    return [twins for by_sizes in by_layout.values() for twins in by_sizes.values()]


def _rate(run: Run) -> float:
    """The mean bus bandwidth, much as the log's last line gives it. 0 unless the run finished."""
    if run.outcome is not Outcome.FINISHED or not run.timings:
        return 0
    return fmean(timing.bus_rate for timing in run.timings)


def _rates(twins: Sequence[Run]) -> list[float]:
    """Runs of an unknown op may be of different ops, so their rates say nothing of each other."""
    return [_rate(run) if run.op else 0 for run in twins]


def _hosts_to_blame(twins: Sequence[Run], rates: Sequence[float]) -> set[str]:
    if len(twins[0].hosts) > 2 or not any(rates):
        return set()
    best: dict[str, float] = defaultdict(float)
    partners: dict[str, set[str]] = defaultdict(set)
    for run, rate in zip(twins, rates, strict=True):
        for host in run.hosts:
            best[host] = max(best[host], rate)
            partners[host].update(run.hosts)
    usual = median_high(filter(None, best.values()))
    well = {host for host, rate in best.items() if rate >= _SLOW * usual}
    least_partners = 0 if len(twins[0].hosts) == 1 else 2
    return {host for host in best.keys() - well if len(partners[host] & well) >= least_partners}


def _share_of_usual(finding: Finding) -> float:
    return _rate(finding.run) / finding.usual if finding.usual else 0


def _of_sick_host(host: SickHost) -> str:
    best = max(host.findings, key=_share_of_usual)
    partners = {name for each in host.findings for name in each.run.hosts} - {host.name}
    company = f"with all its {len(partners)} partners" if partners else "on its own"
    if not host.slow_runs:
        return f"the host {host.name} fails {company}, in {_test(best.run)}{_against(best)}"
    does = "is slow" if len(host.slow_runs) == len(host.findings) else "is slow or fails"
    return (
        f"the host {host.name} {does} {company}: {_test(best.run)} runs at "
        f"{rounded(_rate(best.run), 'B/s')} at best{_against(best)}"
    )


def _of_hosts(hosts: Sequence[str], findings: Sequence[Finding]) -> str:
    """`findings` has the worst first."""
    subject = f"the run on {hostlist.brief(hosts)}"
    if len(hosts) == 2:
        subject = f"the pair {hosts[0]} and {hosts[1]}"
    clauses = []
    for outcome in Outcome:
        runs = [each.run for each in findings if each.has_failed and each.run.outcome is outcome]
        if runs:
            clauses.append(f"{outcome.value} in {_tests(runs)}")
    if slow := [each for each in findings if not each.has_failed]:
        rate = rounded(_rate(slow[0].run), "B/s")
        clauses.append(f"is slow: {_test(slow[0].run)} runs at {rate}{_against(slow[0])}")
    return f"{subject} {', and '.join(clauses)}"


def _against(finding: Finding) -> str:
    return f", against {rounded(finding.usual, 'B/s')} for its twins" if finding.usual else ""


def _test(run: Run) -> str:
    return _tests([run])


def _tests(runs: Iterable[Run]) -> str:
    """Such as "all_to_all on 2 or 8 GPUs and send on 8 GPUs"."""
    sizes: dict[str, set[int]] = defaultdict(set)
    for run in runs:
        sizes[run.op or "a test"].add(len(run.ranks))
    return " and ".join(
        f"{op} on {' or '.join(map(str, sorted(counts)))} GPUs" for op, counts in sizes.items()
    )
