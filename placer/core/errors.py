"""The errors that users see. A message names the place, the value and the fix."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

# What would garble a terminal, a host file or an environment variable, or cannot be encoded.
UNPRINTABLE = r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]"


class PlacerError(Exception):
    """Something failed although the input was right, such as a driver or a disk."""

    exit_status = 1


class InputError(PlacerError, ValueError):
    """The input is wrong, or cannot be placed."""

    exit_status = 2

    def __init__(self, message: str) -> None:
        # A message quotes the input, which may be of any length and hold anything.
        if len(message) > 1000:
            message = f"{message[:600]} ... {message[-350:]}"
        super().__init__(re.sub(rf"(?!\n){UNPRINTABLE}", _escaped, message))


def _escaped(character: re.Match[str]) -> str:
    return ascii(character[0]).strip("'")


def shortened(text: str, length: int = 80) -> str:
    """At most `length` characters, which show where they were cut.

    >>> shortened("n1,login,n7", 9)
    'n1,log...'
    """
    return text if len(text) <= length else text[: length - len("...")] + "..."


def check_limit(count: int, limit: int, what: str, fix: str) -> None:
    """Refuse a count before any work grows with it. docs/limits.md lists the limits."""
    if count > limit:
        raise InputError(f"{count:,} {what} are over the limit of {limit:,}; {fix}")


def check_choice(given: str, known: Collection[str], what: str) -> None:
    """Refuse a name that is not among the known ones. `what` is a noun, such as "strategy"."""
    if given not in known:
        raise InputError(f"{given!r} is not a known {what}; {choose_from(given, known)}")


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place`, a file or a key in one, before the message of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


@contextmanager
def needing_torch(feature: str) -> Iterator[None]:
    """Say how to get torch if an import inside lacks it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "torch":
            raise
        raise PlacerError(
            f"{feature} needs torch; run `pip install torch`, or `pip install '.[torch]'` in a "
            "clone of placer"
        ) from None


def choose_from(given: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: the nearest known one, or else the choices."""
    from difflib import get_close_matches

    names = list(known)
    if nearest := get_close_matches(given[:100], names, n=1):
        return f"did you mean {nearest[0]!r}?"
    if not names:
        return "none is defined"
    if len(names) > 20:
        names = [*names[:20], "..."]
    return f"use one of {', '.join(names)}"
