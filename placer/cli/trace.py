"""`placer trace`: a program from profiler traces, flight recorder dumps or recorded files."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from placer.cli import options
from placer.cli.output import emit
from placer.cli.parsing.declared import Argument, Option

if TYPE_CHECKING:
    from placer.program.sources.observed.log import RankLog


def trace(
    files: Annotated[
        list[str],
        Argument(metavar="FILES...", help="One trace or dump for each rank, or their folder."),
    ],
    output: options.Output = None,
    steps: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Steps in each file (default: what the files show)."),
    ] = None,
    assume_world: Annotated[
        bool, Option("--assume-world", help="Calls that name no group ran on all ranks.")
    ] = False,
) -> None:
    """Write a program from profiler traces, flight recorder dumps or `placer record` files."""
    from rich.console import Console
    from rich.progress import Progress

    from placer.program.sources.trace.reader import find_files, read

    paths = find_files(files)
    bytes_on_disk = sum(path.stat().st_size for path in paths if path.is_file())
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Reading", total=bytes_on_disk)
        reading = read(paths, steps, assume_world, lambda done: progress.advance(task, done))
    emit_program_of(reading.logs, output)
    print(reading.summary(), file=sys.stderr)


def emit_program_of(logs: "Sequence[RankLog]", output: str | None) -> None:
    """Write the program of some ranks' logs, and warn where it is empty or only a mean."""
    from placer.program.sources.observed.caveats import caveats, note_on_compute
    from placer.program.sources.observed.compact import to_program

    program = to_program(logs)
    emit(program.to_json(), output)
    if note := note_on_compute(logs):
        print(note, file=sys.stderr)
    for caveat in caveats(program):
        print(caveat, file=sys.stderr)
