"""From a file's text to JSON values, and from those to placer's types."""

import json
from collections import Counter
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from placer.core.errors import InputError, check_limit
from placer.core.files.conventions import check_version
from placer.core.files.printable import check_printable, is_plainly_printable
from placer.core.files.text import unfenced
from placer.core.files.typed import to_type

T = TypeVar("T")

MAX_CONTAINERS = 1 << 22  # lists and objects: each takes twenty times more memory than its text


def parse_json(text: str) -> Any:
    """The JSON in `text` as plain Python values."""
    text = unfenced(text)
    if not text.strip():
        raise InputError("the file is empty; it should hold JSON")
    containers = text.count("[") + text.count("{")
    check_limit(containers, MAX_CONTAINERS, "lists and objects", "check that it is the right file")
    if "\\" not in text:  # so that each quote in it begins or ends a string
        # msgspec is four times as fast, but takes the last of a repeated key without a word.
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            document = msgspec.json.decode(text)
            if msgspec.json.encode(document).count(b'"') == text.count('"'):
                return document
    try:
        return json.loads(text, object_pairs_hook=_without_repeated_keys)
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 20, 0) : error.pos + 20].strip()
        raise InputError(
            f"line {error.lineno}, column {error.colno}: not valid JSON near {near!r}: "
            f"{error.msg.lower()}; JSON needs double quotes, and has no comments or trailing commas"
        ) from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply; check that it is the right file") from None
    except InputError:  # a repeated key, which the next clause must not take for its own
        raise
    except ValueError:
        raise InputError("a number has thousands of digits; write its real value") from None


def yaml_refusal(error: Exception, fix: str = "correct it there") -> InputError:
    """PyYAML's message on one line, without its name for the text."""
    problem = " ".join(str(error).replace('in "<unicode string>",', "at").split())
    return InputError(f"not valid YAML: {problem:.300}; {fix}")


def convert(document: Any, kind: type[T]) -> T:
    """Parsed JSON as one of placer's versioned file types."""
    if isinstance(document, dict):
        check_version(document.get("version"))
    return to_type(document, kind)


def as_json_values(given: Any) -> Any:
    """What a Python caller gave for a file's keys, as if it had been saved and read.

    >>> import numpy as np
    >>> as_json_values({np.int64(0): np.arange(2), "ranks": range(2), "dtype": np.float16})
    {'0': [0, 1], 'ranks': [0, 1], 'dtype': 'float16'}
    """
    try:
        return msgspec.to_builtins(given, enc_hook=_as_json_value, str_keys=True)
    except (TypeError, RecursionError) as error:
        raise InputError(f"JSON could not hold it: {error}; give plain keys and values") from None


def _as_json_value(value: Any) -> object:
    if isinstance(value, type):  # a dtype of numpy
        return value.__name__
    if hasattr(value, "tolist"):  # a number or an array of numpy, pandas or torch
        return value.tolist()
    return list(value) if isinstance(value, range) else str(value)


def decode_generated(text: str, kind: type[T]) -> T:
    """A large file that a program wrote. It is read the careful way only if it has a fault."""
    try:
        value = msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError:
        value = convert(parse_json(text), kind)
    check_version(getattr(value, "version", None))
    if not is_plainly_printable(text):
        check_printable(value)
    return value


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the key {repeated!r} stands twice in one object; keep one")
    return entries
