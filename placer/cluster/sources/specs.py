"""From a SPEC to the sources that it describes.

A kind of source is a module of this package, and a line in one of the two tables below.

    known by its name      read(options: ReadOptions) -> Source
    known by its content   recognises(text: str) -> bool
                           read(text: str, options: ReadOptions) -> Source

Logs of nccl-tests are apart: they may share a file with a matrix, and a folder with anything.

A module is imported only when a SPEC may need it, since some readers take long to import.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from msgspec.structs import replace

from placer.cluster.assumptions import Assumption, Kind
from placer.cluster.cluster import Cluster
from placer.cluster.sources.source import ReadOptions, Source, Spec
from placer.core import hostlist
from placer.core.errors import InputError, check_limit, choose_from, located
from placer.core.files import LOCALHOST, FilePath, as_json_values, read_text, unfenced

_NOT_JSON_OR_XML = r"[^{<]"
# A shell's prompt and its command: `$ sinfo`, `me@login:~$ sinfo` or `(env) [me@login ~]# sinfo`
_PROMPT = re.compile(r" *(\(\S+\) )?(\$|(\[\S+@.+?\]|[\w.-]+@\S+?) ?[$#%])( .*)?\s*")
_LONGEST_PROMPT = 1000
# In the subfolders of a folder of logs
MOST_FILES_BELOW = 1 << 16
MOST_MEBIBYTES_BELOW = 1 << 11


class FileFormat(NamedTuple):
    """A reader, and the cheap signs by which a file is worth importing it for."""

    module: str
    words: tuple[str, ...] = ()  # the text holds one of them, in any letter case
    opening: str = ""  # a regular expression for how the text begins, after any white space
    whole_text: bool = False  # it also gets the prose around a Markdown code block

    def may_fit(self, text: str) -> bool:
        if not re.match(rf"\s*+{self.opening}", text):
            return False
        if not self.words or any(word in text for word in self.words):
            return True
        if re.match(r'\s*+\{\s*+"', text):  # JSON's keys are taken as written
            return False
        lowered = text.lower()
        return any(word.lower() in lowered for word in self.words)


NAMED_SOURCES = {"local": "local", "slurm": "slurm.job", "ray": "ray.reader"}

# The first reader that recognises a file reads it.
FILE_FORMATS = (
    FileFormat("infiniband.ibnetdiscover", ('"S-', '"H-'), _NOT_JSON_OR_XML),
    FileFormat("infiniband.iblinkinfo", (")==>",), _NOT_JSON_OR_XML),
    FileFormat("infiniband.ports", ("' - '",), _NOT_JSON_OR_XML),
    FileFormat("infiniband.guid_list", ("VM_hostname",), _NOT_JSON_OR_XML),
    FileFormat("kubernetes.reader", ("apiVersion", '"items"')),
    FileFormat("slurm.conf", ("SwitchName", "BlockName", "RingName"), _NOT_JSON_OR_XML),
    FileFormat("slurm.sinfo", ("NODELIST", "HOSTNAMES", "idle", "mix", "alloc"), _NOT_JSON_OR_XML),
    FileFormat("slurm.yaml_file", ("topology",), _NOT_JSON_OR_XML),
    FileFormat("paddle.reader", ('"global_id"', '"ranks"'), whole_text=True),
    FileFormat("nccl.reader", opening="<"),
    FileFormat("cluster_json", opening=r"\{", whole_text=True),
    FileFormat("smi.reader", ("GPU",), whole_text=True),
    FileFormat("rocm.reader", ("GPUs",), whole_text=True),
    FileFormat("host_file", opening=_NOT_JSON_OR_XML),
    FileFormat("cluster_json", whole_text=True),  # in a code block, or with its start damaged
)
_LOG = FileFormat("nccl_tests.reader", ("nThread", "busbw", "Rank "), r'(?!\{\s*")')


def read_spec(spec: Spec, options: ReadOptions) -> list[Source]:
    """A name wins over a file of that name, which `./` or a Path reaches."""
    if isinstance(spec, Cluster):
        return [Source(spec, "the cluster")]
    if isinstance(spec, dict):
        from placer.cluster.file import from_document

        with located("the cluster"):
            return [Source(from_document(as_json_values(spec)), "the cluster")]
    if spec == "-":
        return _read_file(spec, options)
    if isinstance(spec, str) and "\n" in spec.strip() and not os.path.lexists(spec):
        return _read_content(spec, "the text", options)
    if isinstance(spec, str) and re.fullmatch(r"[\w-]*", spec):
        source = _read_name(spec, options)
        if source:
            return [source]
    if os.path.isdir(spec):  # noqa: PTH112 (Path.is_dir raises on a bad name)
        return _read_folder(Path(spec), options)
    return _read_file(spec, options)


def _reader(module: str) -> ModuleType:
    return import_module(f"{__package__}.{module}")


def _read_name(name: str, options: ReadOptions) -> Source | None:
    """The source or the built-in machine of that name, or None if the name is a file's."""
    if name in NAMED_SOURCES:
        source: Source = _reader(NAMED_SOURCES[name]).read(options)
        return source.named(name)

    from placer.cluster.sources import builtin

    if name.lower() in builtin.names():
        return builtin.read(name.lower(), options).named(name.lower())
    if not os.path.lexists(name):
        fix = choose_from(name.lower(), [*NAMED_SOURCES, *builtin.names()])
        raise InputError(f"{name!r} is neither a file nor a built-in machine; {fix}")
    return None


def _read_file(path: FilePath, options: ReadOptions) -> list[Source]:
    name = "standard input" if path == "-" else str(path)
    with located(name):
        text = read_text(path)
    return _read_content(text, name, options)


def _read_content(text: str, name: str, options: ReadOptions) -> list[Source]:
    with located(name):
        sources = _read_log(text, name, options) if _is_log(text) else [_read_text(text, options)]
    return [source.named(name) for source in sources]


def _is_log(text: str) -> bool:
    return _LOG.may_fit(text) and _reader(_LOG.module).recognises(text)


def _read_log(text: str, name: str, options: ReadOptions) -> list[Source]:
    """A job script often prints `nvidia-smi topo -m` too. Either may be too incomplete to read."""
    machines = []
    if "GPU0" in text:
        with suppress(InputError):
            machines.append(_read_text(text, options))
    try:
        return [*machines, _reader(_LOG.module).read(text, name)]
    except InputError:
        if machines:
            return machines
        raise


def _read_text(whole: str, options: ReadOptions) -> Source:
    block = _without_prompts(unfenced(whole))
    for file_format in FILE_FORMATS:
        text = whole if file_format.whole_text else block
        if not file_format.may_fit(text):
            continue
        reader = _reader(file_format.module)
        if reader.recognises(text):
            source: Source = reader.read(text, options)
            return source
    found = f"begins with {whole.strip()[:40]!r}" if whole.strip() else "is empty"
    raise InputError(
        f"the file {found}; give cluster JSON, a scheduler's topology, a log of nccl-tests, "
        "NCCL's topology XML, a host file, the output of `kubectl get nodes,pods -A -o json`, "
        "`sinfo`, `ibnetdiscover`, `iblinkinfo` or `rocm-smi --showtopo`, or that of "
        "`nvidia-smi topo -m` with its header row"
    )


def _without_prompts(text: str) -> str:
    """A copy from a terminal begins and ends with a prompt. The other lines keep their numbers."""
    first = text[:_LONGEST_PROMPT].lstrip().partition("\n")[0]
    if not _PROMPT.fullmatch(first):
        return text
    rest, _, last = text.replace(first, "", 1).rstrip().rpartition("\n")
    return f"{rest}\n" if _PROMPT.fullmatch(last[:_LONGEST_PROMPT]) else f"{rest}\n{last}\n"


def _read_folder(folder: Path, options: ReadOptions) -> list[Source]:
    try:
        paths = [path for path in folder.iterdir() if path.is_file() and path.name[0] != "."]
    except OSError as error:
        raise InputError(f"{folder}: cannot list it: {error.strerror}; check the path") from None
    sources: list[Source] = []
    refusals: dict[Path, InputError] = {}
    for path in sorted(paths, key=lambda path: hostlist.name_order(path.name)):
        try:
            sources += _read_file(path, options)
        except InputError as error:
            refusals[path] = error
    if not sources or any(source.runs for source in sources):
        sources += _logs_below(folder, refusals)
    if any(source.runs for source in sources):
        sources = _beside_logs(sources, skipped=list(refusals))
    elif refusals:
        raise next(iter(refusals.values()))
    if not sources:
        raise InputError(f"{folder}: the folder holds no files; put a file for each host in it")
    if sum(map(_is_one_unnamed_host, sources)) < 2:
        return sources
    # Left as localhost, the matrices of like hosts would merge into a single host.
    return [_named_after_file(each) if _is_one_unnamed_host(each) else each for each in sources]


def _logs_below(folder: Path, refusals: dict[Path, InputError]) -> Iterator[Source]:
    """The logs in subfolders. One that cannot be read is added to `refusals`."""
    with located(folder):
        paths = _files_below(folder)
    for path in paths:
        text = ""
        with suppress(InputError):  # such as a plot
            text = read_text(path)
        if _is_log(text):
            try:
                with located(path):
                    yield _reader(_LOG.module).read(text, str(path)).named(str(path))
            except InputError as error:
                refusals[path] = error


def _files_below(folder: Path) -> list[Path]:
    fix = "name the folder that holds the logs"
    paths: list[Path] = []
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if name[0] != "."]
        if Path(parent) != folder:
            paths += [Path(parent, name) for name in files if name[0] != "."]
        check_limit(len(paths), MOST_FILES_BELOW, "files in subfolders", fix)
    paths = sorted(filter(os.path.isfile, paths))
    mebibytes = sum(path.stat().st_size for path in paths) >> 20
    check_limit(mebibytes, MOST_MEBIBYTES_BELOW, "MiB in subfolders", fix)
    return paths


def _beside_logs(sources: list[Source], skipped: list[Path]) -> list[Source]:
    """Of the matrices that many logs may repeat, the first is enough."""
    logs = {source.name for source in sources if source.runs}
    repeated = set([each.name for each in sources if each.name in logs and not each.runs][1:])
    sources = [source for source in sources if source.runs or source.name not in repeated]
    if not skipped:
        return sources
    note = Assumption(Kind.SKIPPED_FILES, files=", ".join(ascii(p.name)[1:-1] for p in skipped))
    return [*sources[:-1], sources[-1].with_cluster(sources[-1].cluster.assuming(note))]


def _is_one_unnamed_host(source: Source) -> bool:
    return [host.name for host in source.cluster.hosts] == [LOCALHOST]


def _named_after_file(source: Source) -> Source:
    [host] = source.cluster.hosts
    name = re.sub(f"{hostlist.NOT_IN_A_NAME.pattern}+", "-", Path(source.name).stem)
    cluster = replace(source.cluster, hosts=(replace(host, name=name),))
    return source.with_cluster(cluster.assuming(Assumption(Kind.NAMED_AFTER_FILES)))
