"""kubectl's YAML as strings, lists and dicts, so that a node named 010 or `no` keeps its name.

A list of pods runs to many megabytes, for which PyYAML's loaders are slow, and its compiled one
recurses without a limit. So the values are built here, from the parser's events.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from placer.cluster.sources.kubernetes.objects import FIX
from placer.core.errors import InputError, check_limit
from placer.core.files import yaml_refusal

MOST_CHARACTERS = 32 << 20
MOST_LEVELS = 100
MOST_VALUES = 1 << 22

_NULLS = ("", "~", "null")


def documents(text: str) -> list[Any]:
    """Each document that is not empty. A key whose value is null is left out."""
    check_limit(len(text), MOST_CHARACTERS, "characters of YAML", FIX)
    events = yaml.parse(text, yaml.CBaseLoader)
    builder = _Builder(events)
    try:
        values = [
            builder.value(next(events), level=0)
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except (yaml.YAMLError, UnicodeError) as error:
        raise yaml_refusal(error, FIX) from None
    return [value for value in values if value is not None]


class _Anchored(NamedTuple):
    value: Any
    size: int  # how many values it stands for


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, _Anchored] = {}
        self._count = 0  # of values so far, with each alias written out

    def value(self, event: Any, level: int) -> Any:
        """The value that begins with `event`."""
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        count_before = self._count
        self._count += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = None if event.value in _NULLS and not event.style else event.value
        else:
            check_limit(level, MOST_LEVELS, "levels of YAML", "check that it is the right file")
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = self._list(level + 1) if is_list else self._dict(level + 1)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value, self._count - count_before)
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _refusal(event, "this alias names nothing that ends before it")
        anchored = self._anchors[event.anchor]
        self._count += anchored.size
        check_limit(self._count, MOST_VALUES, "values, with aliases written out,", FIX)
        return anchored.value

    def _list(self, level: int) -> list[Any]:
        items = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self.value(event, level))
        return items

    def _dict(self, level: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise _refusal(key, "this key is not a name")
            if key.value in entries:
                raise _refusal(key, f"{key.value!r:.40} stands twice, as in lists with no `---`")
            if (value := self.value(next(self._events), level)) is not None:
                entries[key.value] = value
        merged = entries.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise _refusal(key, "`<<` takes an object")
            entries = defaults | entries
        return entries


def _refusal(event: Any, problem: str) -> InputError:
    return InputError(f"line {event.start_mark.line + 1}: {problem}; {FIX}")
