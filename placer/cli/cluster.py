"""`placer cluster`: any description of a cluster, as cluster JSON or for a person."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from placer.cli import options
from placer.cli.cluster_options import SPEC_HELP
from placer.cli.output import emit, print_rich
from placer.cli.parsing.declared import Argument, Option
from placer.core.errors import InputError


@options.with_cluster_options
def cluster(
    specs: Annotated[list[str] | None, Argument(metavar="SPEC...", help=SPEC_HELP)] = None,
    output: options.Output = None,
    show: Annotated[bool, Option("--show", help="Sum it up for a person.")] = False,
    faults: Annotated[
        bool, Option("--faults", help="List every faulty cable, GPU and NIC.")
    ] = False,
    **cluster_options: Any,
) -> None:
    """Write any cluster as cluster JSON. `placer cluster local` probes this host.

    In the name of the output, {host} stands for the host's name, and folders are made.
    """
    from placer.api.cluster import Cluster

    loaded = Cluster.load(*(specs or ()), **cluster_options)
    if show:
        from placer.report.cluster_outline import outline

        print_rich(outline(loaded))
    if faults:
        from placer.report.cluster_outline import all_faults

        print(*all_faults(loaded), sep="\n", flush=True)
    if output and "{host}" in output:
        described = [host.name for host in loaded.hosts if host.is_usable() or host.in_use]
        output = _file_of_host(output, described)
    if output or not (show or faults):
        emit(loaded.to_json(), output)
    if loaded.measured:
        from placer.report.measurements import measured_lines, sick_lines

        sick = [] if faults else sick_lines(loaded, in_full=True)
        print(*measured_lines(loaded), *sick, sep="\n", file=sys.stderr)
    for note in loaded.assumed:
        print(f"Assumed: {note.rstrip('.')}.", file=sys.stderr)


def _file_of_host(pattern: str, hosts: list[str]) -> str:
    """`pattern` with the only host's name in place of {host}. Makes the file's folder."""
    # A name with a slash or a leading dot would lead out of the folder, or hide the file.
    if len(hosts) != 1 or "/" in hosts[0] or hosts[0].startswith("."):
        raise InputError(f"{pattern}: {{host}} needs one plainly named host, not {hosts[:3]}")
    path = pattern.replace("{host}", hosts[0])
    with suppress(OSError):  # writing the file says what is wrong
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    return path
