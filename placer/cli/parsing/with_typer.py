"""Reading any command line with typer, which also gives --help and says what is wrong."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any, get_args

import typer

from placer.cli.commands import COMMANDS, function_of
from placer.cli.parsing.declared import Argument, Declared


def app_for(first_word: str) -> typer.Typer:
    """An app with only the command that `first_word` names, or else with all of them."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_placer)
    for name in [first_word] if first_word in COMMANDS else COMMANDS:
        settings = {"allow_interspersed_args": not COMMANDS[name].passes_options_on}
        app.command(name, context_settings=settings)(for_typer(function_of(name)))
    return app


def for_typer(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with typer's own options in its signature and annotations. It reads both."""

    @wraps(command)
    def call(**keywords: Any) -> None:
        command(**keywords)

    declared = signature(command)
    parameters = [_translated(parameter) for parameter in declared.parameters.values()]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    call.__signature__ = declared.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call


def _translated(parameter: Parameter) -> Parameter:
    match get_args(parameter.annotation):
        case [kind, Declared() as declared]:
            make: Any = typer.Argument if isinstance(declared, Argument) else typer.Option
            return parameter.replace(
                annotation=Annotated[kind, make(*declared.flags, **declared.settings)]
            )
    return parameter


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"placer {version('placer')}")
        raise typer.Exit


def _placer(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Give a distributed job's ranks the GPUs that suit its traffic."""
