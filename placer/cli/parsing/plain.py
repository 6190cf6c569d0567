"""Reading a plain command line: known options, each with a valid value, and the arguments."""

from collections.abc import Callable, Sequence
from enum import Enum
from inspect import Parameter, signature
from types import UnionType
from typing import Any, get_args, get_origin

from placer.cli.parsing.declared import Argument, Declared

# Any other setting, such as a minimum, is a check that only typer makes.
_HARMLESS_SETTINGS = {"help", "metavar", "rich_help_panel", "show_default", "case_sensitive"}


class _Slot:
    """One parameter of a command. One that is not declared, as typer's Context, is a ValueError."""

    def __init__(self, parameter: Parameter) -> None:
        kind, declared = get_args(parameter.annotation)
        self.name, self.is_required = parameter.name, parameter.default is Parameter.empty
        self.declared: Declared = declared
        if get_origin(kind) is UnionType:  # with None
            kind = get_args(kind)[0]
        self.is_list = get_origin(kind) is list
        self.kind: Any = get_args(kind)[0] if self.is_list else kind
        self.flags = declared.flags or (f"--{self.name.replace('_', '-')}",)

    def fill(self, keywords: dict[str, Any], text: str) -> None:
        """A value that only typer can judge is a ValueError."""
        is_known_kind = self.kind in (str, int, float) or issubclass(self.kind, Enum)
        has_checks = self.declared.settings.keys() - _HARMLESS_SETTINGS
        if not is_known_kind or has_checks or _is_flag(text):
            raise ValueError(text)
        if self.is_list:
            keywords.setdefault(self.name, []).append(self.kind(text))
        else:
            keywords[self.name] = self.kind(text)


def keywords_for(command: Callable[..., None], words: Sequence[str]) -> dict[str, Any] | None:
    """What to call `command` with, or None if the words are not plain.

    Defaults are left to Python. Typer would convert them, so each must be of its parameter's type.
    """
    try:
        slots = [_Slot(parameter) for parameter in signature(command).parameters.values()]
        keywords = _read(slots, words)
    except (ValueError, LookupError, StopIteration):
        return None
    is_complete = all(slot.name in keywords for slot in slots if slot.is_required)
    return keywords if is_complete else None


def _read(slots: list[_Slot], words: Sequence[str]) -> dict[str, Any]:
    """An unknown flag or a spare argument is a LookupError, a missing value a StopIteration."""
    arguments = [slot for slot in slots if isinstance(slot.declared, Argument)]
    options = {flag: slot for slot in slots if slot not in arguments for flag in slot.flags}
    keywords: dict[str, Any] = {}
    rest = iter(words)
    for word in rest:
        if not _is_flag(word):
            argument = arguments[0] if arguments[0].is_list else arguments.pop(0)
            argument.fill(keywords, word)
        elif word.startswith("--") and "=" in word:
            flag, _, text = word.partition("=")
            options[flag].fill(keywords, text)
        elif options[word].kind is bool:
            keywords[options[word].name] = True
        else:
            options[word].fill(keywords, next(rest))
    return keywords


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"
