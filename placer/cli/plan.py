"""`placer map`: plan a program on a cluster, with a progress bar for a thorough search."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from placer.cli import options
from placer.cli.output import emit
from placer.cli.parsing.declared import Argument, Option
from placer.core.errors import InputError

_PROGRAM = "{program}"  # in -o, it stands for the program's file name without its ending

Programs = Annotated[
    list[str],
    Argument(metavar="PROGRAM...", help="A program.json, or - for standard input; or several."),
]
Running = Annotated[
    list[str] | None,
    Option(metavar="PROGRAM=MAPPING", help="A running job, which holds devices and loads links."),
]

RanksPerHost = Annotated[
    int | None, Option(metavar="N", help="Put exactly so many ranks on each host that is used.")
]


@options.with_cluster_options
def map_(
    programs: Programs,
    cluster: options.Specs = None,
    output: options.Output = None,
    strategy: options.StrategyOption = options.Strategy.AUTO,
    effort: options.EffortOption = options.Effort.NORMAL,
    contiguous: options.Contiguous = False,
    ranks_per_host: RanksPerHost = None,
    keep: options.Keep = None,
    running: Running = None,
    seed: options.Seed = 0,
    **cluster_options: Any,
) -> None:
    """Find a device for each rank, and write the mapping as JSON."""
    search = {"strategy": strategy, "effort": effort, "contiguous": contiguous, "seed": seed}
    if len(programs) == 1 and not running:
        keywords = {**search, "ranks_per_host": ranks_per_host, **cluster_options}
        _map_one(programs[0], cluster or [], output, keep, keywords)
    elif keep or ranks_per_host is not None:
        option = "--keep" if keep else "--ranks-per-host"
        raise InputError(f"{option} is for one job alone; plan that job by itself")
    else:
        _map_several(programs, cluster or [], output, running or [], search | cluster_options)


def _map_one(
    program: str, specs: list[str], output: str | None, keep: str | None, keywords: dict[str, Any]
) -> None:
    from placer.api.placement import place
    from placer.report.summary import summary

    with ExitStack() as stack:
        on_progress = None
        if keywords["effort"] is options.Effort.THOROUGH:
            on_progress = stack.enter_context(_search_progress())
        placement = place(program, specs, keep=keep, on_progress=on_progress, **keywords)
    output = output and _file_for(program, output)
    emit(placement.to_json(), output)
    saved_as = output if output and output != "-" else "MAPPING"
    print(summary(placement, saved_as), file=sys.stderr)


def _map_several(
    programs: list[str],
    specs: list[str],
    output: str | None,
    running: list[str],
    keywords: dict[str, Any],
) -> None:
    from placer.api.together import outcomes
    from placer.together.summary import summary

    if len(programs) > 1 and _PROGRAM not in (output or ""):
        raise InputError(
            f"each program needs a mapping of its own; give -o 'plans/{_PROGRAM}.json'"
        )
    named: dict[str, str] = {}
    for path in programs:
        if (name := Path(path).stem) in named:
            raise InputError(f"{named[name]} and {path} are both called {name!r}; rename one")
        named[name] = path
    found = outcomes(named, specs, map(_program_and_mapping, running), **keywords)
    for path, outcome in zip(programs, found, strict=False):
        assert outcome.placement
        emit(outcome.placement.to_json(), output and _file_for(path, output))
    print(summary(found), file=sys.stderr)


def _program_and_mapping(text: str) -> tuple[str, str]:
    """Either path may have an = of its own, so the cut is where the first names a file."""
    for cut in (place for place, character in enumerate(text) if character == "="):
        if os.path.isfile(text[:cut]):  # noqa: PTH113 (Path.is_file raises on a bad name)
            return text[:cut], text[cut + 1 :]
    raise InputError(
        f"--running: {text!r} does not begin with a program's file; write PROGRAM=MAPPING"
    )


def _file_for(program: str, output: str) -> str:
    """Where `output` has the program's name in it, its folder is made if need be."""
    if _PROGRAM not in output:
        return output
    file = Path(output.replace(_PROGRAM, Path(program).stem))
    if file.resolve() == Path(program).resolve():
        raise InputError(f"-o {output} would replace {program}; give another folder or ending")
    with suppress(OSError):  # writing the file will say what is wrong
        file.parent.mkdir(parents=True, exist_ok=True)
    return str(file)


@contextmanager
def _search_progress() -> Iterator[Callable[[float, float], bool]]:
    """Yields the `on_progress` of a search. It shows a bar, and ends the search after Ctrl-C.

    Where standard error is not a terminal, it prints a line for each tenth of the search.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    from placer.core.units import rounded

    console = Console(stderr=True)
    bar = Progress(
        "Searching (Ctrl-C keeps the best so far)",
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    tenths_shown = -1
    with _noting_ctrl_c() as was_interrupted, bar:
        task = bar.add_task("", total=1)

        def on_progress(share_done: float, best_seconds: float) -> bool:
            nonlocal tenths_shown
            best = f"best so far {rounded(best_seconds, 's')}"
            bar.update(task, completed=share_done, description=best)
            tenths = int(share_done * 10)
            if not console.is_terminal and tenths > tenths_shown:
                tenths_shown = tenths
                console.print(f"Searching: {share_done:.0%}, {best}")
            return was_interrupted()

        yield on_progress


@contextmanager
def _noting_ctrl_c() -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether Ctrl-C was pressed. A second press ends the command."""
    import signal

    was_pressed = False

    def note(*_: object) -> None:
        nonlocal was_pressed
        was_pressed = True
        signal.signal(signal.SIGINT, usual_handler)

    usual_handler = signal.signal(signal.SIGINT, note)
    try:
        yield lambda: was_pressed
    finally:
        signal.signal(signal.SIGINT, usual_handler)
