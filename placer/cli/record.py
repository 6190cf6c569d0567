"""`placer record`: run the user's script for a few steps, and write down what it sends."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit

from placer.cli.parsing.declared import Argument, Option
from placer.cli.trace import emit_program_of
from placer.core.errors import InputError, PlacerError, needing_torch

if TYPE_CHECKING:
    from placer.record.request import Request


def record(
    script: Annotated[str, Argument(metavar="SCRIPT", help="The script that each rank runs.")],
    arguments: Annotated[
        list[str] | None, Argument(metavar="ARGS...", help="The script's own arguments.")
    ] = None,
    output: Annotated[
        str | None,
        Option(
            "-o",
            "--output",
            metavar="PATH",
            help="With --nproc, the program's file. Under a launcher, a folder.",
        ),
    ] = None,
    nproc: Annotated[
        int | None, Option(metavar="N", min=1, help="Start this many ranks on this machine.")
    ] = None,
    steps: Annotated[int, Option(metavar="N", min=1, help="Record this many steps.")] = 3,
    step_at: Annotated[
        str | None,
        Option(metavar="PLACE", help="A function, LINE or FILE:LINE that runs once in each step."),
    ] = None,
    module: Annotated[bool, Option("-m", "--module", help="SCRIPT is a module's name.")] = False,
) -> None:
    """Run a PyTorch script, unchanged, for a few steps, and write what it sends as a program."""
    from tempfile import TemporaryDirectory

    from placer.record.place import parse_place
    from placer.record.request import Request
    from placer.record.script import Script

    if not module and not Path(script).is_file():
        raise InputError(f"{script}: no such script; name a Python file, or a module after -m")
    to_run = Script(script, arguments or [], is_module=module)
    place = parse_place(step_at, script) if step_at else None
    if nproc is None:
        _record_this_rank(Request(to_run, _launched_ranks_folder(output), steps, place))
    else:
        _check_can_start_ranks(output)
        with TemporaryDirectory(prefix="placer-") as folder:
            request = Request(to_run, Path(folder), steps, place, is_local=True)
            _record_all_ranks(request, nproc, output)


def _launched_ranks_folder(output: str | None) -> Path:
    """The folder for this rank's file, rid of the files that could pass for this run's."""
    from placer.launch.launchers import detect
    from placer.record.request import rank_file

    process = detect(os.environ)
    if process is None:
        raise InputError(
            "no launcher started this process; put --nproc N before the script, or run "
            "`torchrun ... -m placer record -o DIR SCRIPT`"
        )
    if output is None or output == "-":
        raise InputError("under a launcher each rank writes a file; put -o DIR before the script")
    folder = Path(output).absolute()  # the script may change directory
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"-o: {output}: {error.strerror}; name a folder to write in") from None
    if process.rank is not None:
        rank_file(folder, process.rank).unlink(missing_ok=True)
    if process.rank == 0 and process.world_size:
        # An earlier job may have had more ranks.
        extra_rank = process.world_size
        while rank_file(folder, extra_rank).exists():
            rank_file(folder, extra_rank).unlink()
            extra_rank += 1
    return folder


def _record_this_rank(request: "Request") -> None:
    with needing_torch("`placer record`"):
        from placer.record import recorder

    recorder.record(request)


def _check_can_start_ranks(output: str | None) -> None:
    """Refuse now what would fail only after the script has run."""
    from placer.launch.launchers import detect

    process = detect(os.environ)
    if process and (process.world_size or 1) > 1:
        raise InputError(
            f"--nproc: {process.launcher.name} has started the ranks; drop one of them"
        )
    if output and (Path(output).is_dir() or not Path(output).parent.is_dir()):
        raise InputError(f"-o: cannot write {output}; name a file in a folder that exists")
    if sys.platform != "linux":
        raise PlacerError("--nproc needs Linux; record under torchrun instead")


def _record_all_ranks(request: "Request", nproc: int, output: str | None) -> None:
    """Start the ranks on this machine, and write their program."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # as torchrun does; torch reads it on import
    with needing_torch("`placer record`"):
        from placer.record.local import ScriptFailed, record_here

    try:
        logs = record_here(request, nproc)
    except ScriptFailed as failure:
        raise Exit(failure.status) from None
    emit_program_of(logs, output)
