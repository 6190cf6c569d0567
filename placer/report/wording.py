"""Counts, times, rates and lists of names as the reports write them."""

from collections.abc import Iterable

from placer.core import hostlist
from placer.core.errors import shortened
from placer.core.units import rounded

_MOST_FOLDED_NAMES = 2000
LONGEST_NAME_LIST = 48  # characters


def counted(count: int, noun: str, plural: str = "") -> str:
    """Such as "1 host" or "1,024 hosts"."""
    return counted_range([count], noun, plural)


def counted_range(counts: Iterable[int], noun: str, plural: str = "") -> str:
    """Such as "1 host" or "14 to 20 hosts"."""
    figures = number_range(counts)
    return f"{figures} {noun}" if figures == "1" else f"{figures} {plural or noun + 's'}"


def number_range(counts: Iterable[int]) -> str:
    """Such as "14" or "14 to 20"."""
    distinct = set(counts)
    least, most = min(distinct), max(distinct)
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def duration(seconds: float) -> str:
    return rounded(seconds, "s")


def rate(bytes_per_second: float) -> str:
    return rounded(bytes_per_second, "B/s")


def folded_names(names: Iterable[str]) -> str:
    """Such as "n[1-4,7]", cut short where it is long."""
    return shortened(hostlist.fold(sorted(names)[:_MOST_FOLDED_NAMES]), LONGEST_NAME_LIST)
