"""torchrun's own options. The source is torch/distributed/run.py."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from placer.program.sources.command.invocation import Invocation, Workers, behind_prefix
from placer.program.sources.command.options import Options, Syntax, parse

_NAMES = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
_SYNTAX = Syntax(
    valued=["nnodes", "nproc-per-node", "redirects", "tee"],
    switches=["standalone", "module", "no-python", "run-path", "virtual-local-rank", "use-env"],
    aliases={"m": "module", "r": "redirects", "t": "tee"},
    abbreviates=True,
)

# With these, a worker is no plain `python -u SCRIPT`, or does not see all its host's GPUs.
_UNUSUAL_STARTS = ("no-python", "run-path", "virtual-local-rank")


class Parts(NamedTuple):
    launcher: list[str]  # torchrun and its options, with any words before it
    script: list[str]  # what each worker's Python gets: a script or `-m MODULE`, and its arguments


def behind_launcher(call: Invocation) -> Invocation | None:
    if call.name not in _NAMES:
        return None
    given, words = parse(call.arguments, _SYNTAX, leading=True)
    defaults = {
        "nnodes": call.environ.get("PET_NNODES"),
        "nproc-per-node": call.environ.get("PET_NPROC_PER_NODE"),
    }
    options = Options(defaults) | given
    most_hosts = options.text("nnodes").rpartition(":")[2]  # an elastic job gives MIN:MAX
    hosts = Options({"nnodes": most_hosts}).number("nnodes", default=1)
    return call.launching(words, Workers(_per_host(options), hosts), "torchrun", options)


def parted(command: Sequence[str], environ: Mapping[str, str]) -> Parts | None:
    """None unless it is a torchrun of a fixed size, which starts Python in this folder.

    >>> parted("env A=b torchrun -m --nnodes 2 train -m".split(), {})
    Parts(launcher=['env', 'A=b', 'torchrun', '--nnodes', '2'], script=['-m', 'train', '-m'])
    """
    call = Invocation(tuple(command), environ)
    while inner := behind_prefix(call):
        call = inner
    worker = behind_launcher(call)
    if worker is None or not worker.words or call.name == "torch.distributed.launch":
        return None
    options, start = worker.launcher_options, len(command) - len(worker.words)
    is_in_a_shell = tuple(command[start:]) != worker.words
    if is_in_a_shell or call.folder != Path() or ":" in options.text("nnodes"):
        return None
    variables = [f"PET_{name.upper().replace('-', '_')}" for name in (*_UNUSUAL_STARTS, "module")]
    if options.has_any(*_UNUSUAL_STARTS) or any(name in call.environ for name in variables):
        return None

    first_option = len(command) - len(call.arguments)
    written = command[first_option:start]
    kept = [word for word in written if _SYNTAX.name_of(word) != "module" or word[:1] != "-"]
    as_module = ["-m"] if "module" in options else []
    return Parts([*command[:first_option], *kept], [*as_module, *worker.words])


def _per_host(options: Options) -> int | None:
    match options.text("nproc-per-node"):
        case "":
            return 1
        case "cpu":
            return os.cpu_count()
        case _:  # a number, or "gpu" or "auto"
            return options.number("nproc-per-node") or None
