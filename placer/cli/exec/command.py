"""The command itself: it follows a mapping, or plans first."""

from __future__ import annotations

import os
import sys
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

from placer.core import files
from placer.core.errors import InputError, located
from placer.launch.entry import become
from placer.mapping import Mapping
from placer.prefix import mapped
from placer.prefix.request import Request, Start

if TYPE_CHECKING:
    from argparse import Namespace


def main(arguments: list[str]) -> None:
    """`arguments` are the words after `placer exec`."""
    dashes = arguments.index("--") if "--" in arguments else len(arguments)
    own_arguments, command = arguments[:dashes], arguments[dashes + 1 :]
    match own_arguments:
        # These two forms have no option to parse, and are spared the import of argparse too.
        case [] if command:
            path, request = None, Request(command)
        case [path] if command and not path.startswith("-"):
            request = Request(command)
        case _:
            from placer.cli.exec.arguments import parsed

            options = parsed(own_arguments, command)
            path, request = options.file, _request(options, command)

    start = _start(path, request._replace(own_arguments=tuple(own_arguments)))
    if request.is_dry_run:
        from placer.prefix.dry_run import text_of

        print(text_of(start))
        return
    lines = [*start.report, f"warning: {start.warning}"] if start.warning else start.report
    if lines and sys.stderr:  # in one write, so that the lines of a host's ranks do not mix
        with suppress(OSError):  # a log on a full disk stops no job
            sys.stderr.write("".join(f"placer: {line}\n" for line in lines))
    become(start.command or command, start.variables, start.numa)


def _request(options: Namespace, command: list[str]) -> Request:
    from placer.cli.cluster_options import CLUSTER_OPTIONS

    values = {row.keyword: getattr(options, row.keyword) for row in CLUSTER_OPTIONS}
    return Request(
        command,
        specs=tuple(options.cluster),
        cluster_options={keyword: value for keyword, value in values.items() if value is not None},
        gpus=options.gpus,
        host=options.host,
        uses_local_rank=options.uses_local_rank,
        keep_rank=options.keep_rank,
        is_dry_run=options.dry_run,
    )


def _start(path: str | None, request: Request) -> Start:
    file = None if path is None else _mapping_or_program(path)
    if isinstance(file, Mapping):
        if request.describes_cluster or request.gpus:
            raise InputError(
                f"{path} is a mapping, which names its GPUs already; give a program or no file, "
                "or leave out --gpus and the cluster's options"
            )
        return mapped.prepare(file, request, os.environ)

    from placer.prefix import launch
    from placer.prefix.workload import Workload

    request = request._replace(program=file)
    with located(path) if path else nullcontext():
        workload = Workload.of(request, os.environ)
    return launch.prepare(request, workload, os.environ)


def _mapping_or_program(path: str) -> Mapping | dict[str, Any]:
    """The file is read once, since it may be a pipe. Only a program has the key `ops`."""
    with located("standard input" if path == "-" else path):
        text = files.read_text(path)
        if "ops" in text:
            document = files.parse_json(text)
            if isinstance(document, dict) and "ops" in document:
                return document
        return Mapping.parse(text)
