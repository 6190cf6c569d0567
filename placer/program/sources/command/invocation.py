"""What a command really runs, behind the words that commonly come before it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from placer.program.sources.command.options import Options, Syntax, parse

_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_PYTHON = Syntax(valued=["W", "X", "check-hash-based-pycs"], others_are_switches=True)
_ENV = Syntax(
    valued=["unset", "chdir"],
    aliases={"u": "unset", "C": "chdir", "i": "ignore-environment"},
    others_are_switches=True,
)
_SHELLS = ("sh", "bash", "dash", "zsh")
# Words, quotes and escapes: no variable, second command, redirection or comment.
_PLAIN_COMMAND = r"""(?:[^'"\\$`;&|<>()#\n]|'[^']*'|"[^"\\$`]*"|\\.)*+"""
# Tools with a `run` that starts a command in their environment.
_RUNNERS = ("uv", "poetry", "pixi", "pdm", "conda", "mamba", "micromamba")
_RUNNER = Syntax(
    valued=(
        *("with", "with-editable", "with-requirements", "extra", "no-extra", "group", "no-group"),
        *("only-group", "package", "python", "p", "project", "directory", "env-file", "index"),
        *("index-url", "extra-index-url", "cache-dir", "config-file", "w"),
        *("name", "n", "prefix", "cwd", "environment", "e", "manifest-path"),
    ),
    others_are_switches=True,
)


class Workers(NamedTuple):
    """The processes that a command starts itself. Worker i of a host uses visible GPU i."""

    per_host: int | None  # None: one for each visible GPU
    hosts: int = 1
    chooses_gpus: bool = False  # itself, whatever CUDA_VISIBLE_DEVICES says
    sorts_gpus: bool = False  # it takes the visible ones, but not in their order


class Invocation(NamedTuple):
    words: tuple[str, ...]  # a program, script or module, and its arguments
    environ: Mapping[str, str]
    folder: Path = Path()  # where it runs
    sets_devices: bool = False  # the command replaces the CUDA_VISIBLE_DEVICES that it is given
    # Of a launcher that was in front:
    workers: Workers | None = None
    launcher: str = ""
    launcher_options: Options = Options()

    @property
    def name(self) -> str:
        """The program or script without its folder, or the module."""
        return self.words[0].rpartition("/")[2] if self.words else ""

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.words[1:]

    def running(self, words: Sequence[str]) -> Invocation:
        return self._replace(words=tuple(words))

    def launching(
        self, words: Sequence[str], workers: Workers, launcher: str, options: Options
    ) -> Invocation:
        return self._replace(
            words=tuple(words), workers=workers, launcher=launcher, launcher_options=options
        )


def behind_prefix(call: Invocation) -> Invocation | None:
    """What `python`, `env`, `sh -c` or `uv run` starts. None for any other program.

    >>> behind_prefix(Invocation(("python3", "-u", "-m", "torchtitan.train"), {})).name
    'torchtitan.train'
    """
    if re.fullmatch(r"python[\d.]*t?", call.name):
        if call.arguments and (touching := re.fullmatch(r"-m(.+)", call.arguments[0])):
            return call.running([touching[1], *call.arguments[1:]])
        return call.running(parse(call.arguments, _PYTHON, leading=True).words)
    if call.name == "env":
        return _behind_env(call)
    if call.name in _SHELLS and len(call.arguments) == 2 and call.arguments[0] == "-c":
        return _behind_shell(call)
    if call.name in _RUNNERS and call.arguments[:1] == ("run",):
        options, words = parse(call.arguments[1:], _RUNNER, leading=True)
        return call.running(words)._replace(folder=call.folder / options.text("directory", "cwd"))
    return None


def _behind_shell(call: Invocation) -> Invocation | None:
    line = call.arguments[1].replace("\\\n", "").strip().removeprefix("exec ")
    if not re.fullmatch(_PLAIN_COMMAND, line):
        return None
    return call.running(["env", *shlex.split(line)])  # which reads leading assignments as sh does


def _behind_env(call: Invocation) -> Invocation:
    options, words = parse(call.arguments, _ENV, leading=True)
    is_emptied = options.flag("ignore-environment")
    environ = {} if is_emptied else dict(call.environ)
    environ.pop(options.text("unset"), None)
    changed = {options.text("unset")}
    while words and "=" in words[0]:
        name, _, environ[name] = words.pop(0).partition("=")
        changed.add(name)
    return call.running(words)._replace(
        environ=environ,
        folder=call.folder / options.text("chdir"),
        sets_devices=call.sets_devices or is_emptied or not changed.isdisjoint(_DEVICE_VARIABLES),
    )
