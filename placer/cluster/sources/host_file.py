"""A launcher's host file: `name slots=N`, `name:N`, or a host's name once for each of its ranks."""

import re
from collections import Counter
from collections.abc import Iterator

from placer.cluster.cluster import Cluster
from placer.cluster.parts import Host
from placer.cluster.sources.source import Offer, ReadOptions, Source
from placer.core import hostlist
from placer.core.errors import InputError, check_limit

MOST_LINES = 1 << 21  # one for each rank of the largest program

_NAME = r"(?:[a-z][\w.-]{0,254}|[0-9]{1,3}(?:\.[0-9]{1,3}){3})"
# Open MPI's max_slots only limits how far a host may be oversubscribed.
_MAX_SLOTS = r"(?:\s+max[-_]slots\s*=\s*[0-9]+)?"
_LINE = re.compile(
    rf"(?P<name>{_NAME}){_MAX_SLOTS}(?:(?::|\s+slots\s*=)\s*(?P<slots>[0-9]{{1,9}}))?{_MAX_SLOTS}",
    re.ASCII | re.IGNORECASE,
)


def recognises(text: str) -> bool:
    """By its first lines. `key: 4` is YAML, and a lone word such as `Killed` names no host."""
    first_lines = [line for _, line in _lines(text[:4096])][:2]
    if any(re.match(rf"(?i){_NAME}(?::[0-9]+$|\s+slots\s*=)", line) for line in first_lines):
        return True
    if not first_lines or not all(re.fullmatch(f"(?i){_NAME}", each) for each in first_lines):
        return False
    return len(first_lines) == 2 or bool(re.search(r"[0-9-]|^localhost$|\..+\.", first_lines[0]))


def read(text: str, options: ReadOptions) -> Source:
    check_limit(text.count("\n"), MOST_LINES, "lines", "write each host once, as NAME slots=N")
    slots: Counter[str] = Counter()
    is_plain_list = True  # of different names and nothing else, which stand for whole hosts
    for number, line in _lines(text):
        entry = _LINE.fullmatch(line)
        if not entry:
            raise InputError(
                f"line {number}: {line[:80]!r} is not a line of a host file; write NAME slots=N, "
                "NAME:N, or NAME once for each rank"
            )
        is_plain_list &= not entry["slots"] and entry["name"] not in slots
        slots[entry["name"]] += int(entry["slots"] or 1)
    hostlist.check_host_count(len(slots))
    if not slots.total():
        raise InputError("no host has a slot; give some, as in NAME slots=4")
    hosts = tuple(Host(name, free=None if count else ()) for name, count in slots.items())
    offer = Offer(most_devices={} if is_plain_list else dict(slots), addresses={})
    return Source(Cluster(machines={}, hosts=hosts), offer=offer)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.splitlines(), 1):
        if entry := line.partition("#")[0].strip():
            yield number, entry
