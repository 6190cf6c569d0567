"""Writing JSON that people can read and diff: a line for each key, and for each row of a table."""

from collections.abc import Iterator
from typing import Any

import msgspec

_ENCODER = msgspec.json.Encoder(enc_hook=str)  # quantities are written as their text
_INDENT = b"  "
_DEEPEST_OPENED_STRUCT = 2  # a machine gets several lines, and each of its parts one


def encode(document: dict[str, Any]) -> bytes:
    """A file's JSON, with one line for each top-level key and for each item of its tables."""
    return b"".join([*_object(document, depth=0), b"\n"])


def _object(entries: dict[str, Any], depth: int) -> Iterator[bytes]:
    """The text in pieces, so that a large table is copied once and not at each depth."""
    yield b"{"
    for number, (key, value) in enumerate(entries.items()):
        yield (b"," if number else b"") + _new_line(depth + 1) + _ENCODER.encode(key) + b": "
        yield from _value(value, depth + 1)
    yield _new_line(depth) + b"}"


def _value(value: Any, depth: int) -> Iterator[bytes]:
    if isinstance(value, msgspec.Struct) and depth <= _DEEPEST_OPENED_STRUCT:
        value = msgspec.to_builtins(value, enc_hook=str)
    if _is_table(value):
        yield b"[" + _new_line(depth + 1)
        yield _ENCODER.encode_lines(value[:-1]).replace(b"\n", b"," + _new_line(depth + 1))
        yield _ENCODER.encode(value[-1]) + _new_line(depth) + b"]"
    elif isinstance(value, dict) and not all(map(_is_scalar, value.values())):
        yield from _object(value, depth)
    else:
        yield _ENCODER.encode(value)


def _new_line(depth: int) -> bytes:
    return b"\n" + _INDENT * depth


def _is_table(value: object) -> bool:
    """Whether `value` is a list of objects."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return isinstance(value[0], dict | msgspec.Struct)


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | int | float | None)
