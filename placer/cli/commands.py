"""The table of commands. Each has its file, and imports what it uses only when it runs."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple


class _Command(NamedTuple):
    module: str  # in this package
    function: str
    passes_options_on: bool = False  # those after its first argument are a script's own


# In the order of `placer --help`.
COMMANDS = {
    "map": _Command("plan", "map_"),
    "cluster": _Command("cluster", "cluster"),
    "measure": _Command("on_devices.measure", "measure"),
    "explain": _Command("report", "explain"),
    "plot": _Command("report", "plot"),
    "model": _Command("model", "model"),
    "suggest": _Command("suggest.command", "suggest"),
    "record": _Command("record", "record", passes_options_on=True),
    "trace": _Command("trace", "trace"),
    "run": _Command("on_devices.run", "run"),
    "exec": _Command("commands", "_exec_in_help"),
    "export": _Command("export", "export"),
    "schema": _Command("schema", "schema"),
}


def function_of(name: str) -> Callable[..., None]:
    command = COMMANDS[name]
    module = import_module(f"{__package__}.{command.module}")
    function: Callable[..., None] = getattr(module, command.function)
    return function


def _exec_in_help() -> None:
    """Run a command on the GPUs that suit its traffic, alone or under any launcher."""
    # Never called: `main` hands the command to cli/exec/ before typer is imported.
