"""Host names, and lists of them in Slurm's notation, such as n[01-08],n12.

A list is patterns with commas between them. A pattern is a name in which each pair of brackets
holds ranges of numbers. Zeros pad a range's numbers to the length of its first one.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec import Struct

from placer.core.errors import UNPRINTABLE, InputError, check_limit, shortened

MAX_HOSTS = 131_072
MAX_NAME_LENGTH = 255
NOT_IN_A_NAME = re.compile(r"[\[\],\s]")

_RANGE = r"[0-9]{1,18}(?:-[0-9]{1,18})?"
_BRACKETS = re.compile(rf"\[({_RANGE}(?:,{_RANGE})*+)\]")
_PATTERN = re.compile(rf"(?:[^\s,\[\]]|{_BRACKETS.pattern})++")
_AROUND_LAST_NUMBER = re.compile(r"(.*?)([0-9]*)([^0-9]*)$")


class _Range(Struct):
    """Consecutive numbers, padded with zeros to `width` digits."""

    first: int
    last: int
    width: int

    @classmethod
    def parse(cls, text: str) -> "_Range":
        first, _, last = text.partition("-")
        if last and int(last) < int(first):
            raise InputError(f"the range [{text}] runs backwards; write [{last}-{first}]")
        return cls(int(first), int(last or first), len(first))

    def count(self) -> int:
        return self.last - self.first + 1

    def padded(self, number: int) -> str:
        return str(number).zfill(self.width)

    def __str__(self) -> str:
        if self.first == self.last:
            return self.padded(self.first)
        return f"{self.padded(self.first)}-{self.padded(self.last)}"


class _Run(Struct):
    """Names that differ only in their last number, which ascends. No number means no ranges."""

    prefix: str
    suffix: str
    ranges: list[_Range]

    def can_take(self, prefix: str, digits: str, suffix: str) -> bool:
        if not digits or not self.ranges:
            return False
        return (
            prefix == self.prefix and suffix == self.suffix and int(digits) > self.ranges[-1].last
        )

    def add(self, digits: str) -> None:
        if self.ranges and digits == self.ranges[-1].padded(self.ranges[-1].last + 1):
            self.ranges[-1].last += 1
        else:
            self.ranges.append(_Range(int(digits), int(digits), len(digits)))

    def __str__(self) -> str:
        numbers = ",".join(map(str, self.ranges))
        if sum(span.count() for span in self.ranges) > 1:
            numbers = f"[{numbers}]"
        return self.prefix + numbers + self.suffix


def expand(text: str) -> list[str]:
    """The names in a host list, in order, each once. Commas or line ends separate them.

    >>> expand("n[09-10],login")
    ['n09', 'n10', 'login']
    """
    listing = ",".join(piece.strip() for piece in re.split(r"[,\r\n]", text))
    if _PATTERN.sub("", listing).strip(",") or re.search(UNPRINTABLE, listing):
        raise InputError(
            f"{text[:80]!r} is not a host list; write names with commas between them and ranges "
            "in brackets, as in n[01-08],n12"
        )
    patterns = [match[0] for match in _PATTERN.finditer(listing)]
    check_host_count(sum(map(_count_names, patterns)))
    return list(dict.fromkeys(name for pattern in patterns for name in _names_of(pattern)))


def fold(names: Iterable[str]) -> str:
    """A short host list that expands to `names`, in their order.

    >>> fold(["n3", "n4", "n5", "n1"])
    'n[3-5],n1'
    """
    runs: list[_Run] = []
    for name in names:
        check_length(name)
        prefix, digits, suffix = _AROUND_LAST_NUMBER.findall(name)[0]
        if not runs or not runs[-1].can_take(prefix, digits, suffix):
            runs.append(_Run(prefix, suffix, []))
        if digits:
            runs[-1].add(digits)
    return ",".join(map(str, runs))


def brief(names: Iterable[str]) -> str:
    """`fold` for a message, which may be cut short."""
    return shortened(fold(names))


def name_order(name: str) -> tuple[str, str]:
    """The sort key of a launcher's default order, in which n2 comes before n10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name), name


def aliases(names: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """For each name that is not known, the known one that is its short or its full form.

    >>> aliases(["a", "b.site", "c.one"], {"a.site", "b", "c.two"})
    {'a': 'a.site', 'b.site': 'b'}
    """
    unknown = [name for name in names if name not in known]
    if not unknown:
        return {}
    full_forms: dict[str, list[str]] = defaultdict(list)
    for name in (*known, *unknown):
        if "." in name:
            full_forms[_short_form(name)].append(name)
    found = {}
    for name in unknown:
        short = _short_form(name)
        other_forms = [short, *full_forms.get(name, ())]
        alias = next((form for form in other_forms if form in known), None)
        if not alias:
            continue
        meanings = sorted(set(full_forms[short]))
        if len(meanings) > 1:
            raise InputError(
                f"the host {short!r} may be {meanings[0]!r} or {meanings[1]!r}; write its full name"
            )
        found[name] = alias
    return found


def check_host_count(count: int) -> None:
    check_limit(count, MAX_HOSTS, "hosts", "list only the hosts near the job")


def check_length(name: str) -> None:
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(
            f"the host name {name[:40]!r}... is over {MAX_NAME_LENGTH} characters; "
            "put commas between names"
        )


def _short_form(name: str) -> str:
    return name.partition(".")[0]


def _ranges_in(brackets: str) -> list[_Range]:
    return [_Range.parse(text) for text in brackets.split(",")]


def _count_names(pattern: str) -> int:
    """How many names one pattern stands for, found without making them."""
    check_length(_BRACKETS.sub("[]", pattern))
    return math.prod(
        sum(span.count() for span in _ranges_in(brackets))
        for brackets in _BRACKETS.findall(pattern)
    )


def _names_of(pattern: str) -> Iterable[str]:
    """Every choice of one number from each pair of brackets. The last pair changes fastest."""
    # Splitting gives plain text and the inside of brackets in turn.
    pieces = _BRACKETS.split(pattern)
    choices = [[pieces[0]]]
    for brackets, text in zip(pieces[1::2], pieces[2::2], strict=True):
        numbers = [
            span.padded(number)
            for span in _ranges_in(brackets)
            for number in range(span.first, span.last + 1)
        ]
        choices += [numbers, [text]]
    return map("".join, itertools.product(*choices))
