"""`placer export`: a mapping in a launcher's own format."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from placer.cli import options
from placer.cli.output import emit
from placer.cli.parsing.declared import Argument, Option
from placer.core.errors import InputError
from placer.launch import launchers

# typer takes an option's choices from an enum, and mypy cannot follow one that is made from a list.
Format = StrEnum("Format", launchers.EXPORT_FORMATS)  # type: ignore[misc]


def export(
    mapping: Annotated[str, Argument(metavar="MAPPING", help="A mapping.json.")],
    launcher: Annotated[Format, Option("--for", case_sensitive=False, help="Whose format.")],
    output: options.Output = None,
    uses_local_rank: Annotated[
        bool, Option("--uses-local-rank", help="The script picks its GPU by its local rank.")
    ] = False,
    manifest: Annotated[
        str | None,
        Option(metavar="FILE", help="For Kubernetes: the Job, JobSet or PyTorchJob to patch."),
    ] = None,
) -> None:
    """Write a mapping in a launcher's own format, and show the command line that uses it."""
    from placer.launch.export import Request
    from placer.mapping import Mapping

    if manifest and (launcher != "kubernetes" or manifest == "-"):
        raise InputError("--manifest takes a file, and goes with --for kubernetes")
    loaded = Mapping.load(mapping)
    request = Request(
        loaded,
        mapping_path=_path_in_command(mapping, placeholder="MAPPING"),
        path=_path_in_command(output, placeholder="FILE"),
        uses_local_rank=uses_local_rank,
        manifest_path=str(Path(manifest).absolute()) if manifest else None,
    )
    exported = launchers.export(launcher, request)
    emit(exported.text.encode(), output)

    if exported.runs_on_each_host and len(loaded.seats_by_host) > 1:
        print(f"Use it on each host with:\n  {exported.command}", file=sys.stderr)
    else:
        print(f"Use it with:\n  {exported.command}", file=sys.stderr)
    if exported.note:
        print(exported.note, file=sys.stderr)
    clash = loaded.shared_remainder()
    if clash and exported.uses_exec and not uses_local_rank:
        print(f"{clash}. That command refuses until it has --uses-local-rank.", file=sys.stderr)


def _path_in_command(path: str | None, placeholder: str) -> str:
    """A path that holds in any folder, or the placeholder where a standard stream was used."""
    if not path or path == "-":
        return placeholder
    return str(Path(path).absolute())
