"""What the user asks `placer exec` for, and what comes of it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from placer.core.errors import InputError


class Request(NamedTuple):
    command: list[str]
    program: dict[str, Any] | None = None  # a program file's keys
    specs: tuple[str, ...] = ()
    # Those that were given, by the keywords of `Cluster.load`
    cluster_options: Mapping[str, Any] = MappingProxyType({})
    gpus: int | None = None
    host: str | None = None  # this host's name in the mapping or the cluster
    uses_local_rank: bool = False
    keep_rank: bool = False
    is_dry_run: bool = False
    own_arguments: tuple[str, ...] = ()  # as they were typed, before the `--`

    @property
    def describes_cluster(self) -> bool:
        return bool(self.specs or self.cluster_options)

    @property
    def asks_slurm(self) -> bool:
        """Whether Slurm describes the cluster, for a job on several hosts."""
        return "slurm" in self.specs or not self.specs


class Start(NamedTuple):
    """How this process starts its command."""

    variables: dict[str, str]
    numa: int | None = None
    report: tuple[str, ...] = ()  # lines for the user; only the process that planned has the plan's
    warning: str = ""  # only in that one, and in each host's first
    command: list[str] | None = None  # where it is not the user's own


class BadClusterOption(InputError):
    """The cluster that the user described cannot be read."""
