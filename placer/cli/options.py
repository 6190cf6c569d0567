"""The arguments and options that several commands share."""

from collections.abc import Callable
from enum import StrEnum
from inspect import Parameter, signature
from typing import Annotated, Any

from placer.cli.cluster_options import CLUSTER_OPTIONS, SPEC_HELP
from placer.cli.parsing.declared import Argument, Option


class Strategy(StrEnum):
    AUTO = "auto"
    BFS = "bfs"
    DEFAULT = "default"


class Effort(StrEnum):
    FAST = "fast"
    NORMAL = "normal"
    THOROUGH = "thorough"


ProgramFile = Annotated[
    str, Argument(metavar="PROGRAM", help="A program.json, or - for standard input.")
]
Specs = Annotated[
    list[str] | None, Option("--cluster", metavar="SPEC", help=SPEC_HELP, rich_help_panel="Cluster")
]
Output = Annotated[
    str | None, Option("-o", "--output", metavar="FILE", help="Write here, not to standard output.")
]
StrategyOption = Annotated[
    Strategy, Option(case_sensitive=False, help="The full search, a greedy, or no search.")
]
EffortOption = Annotated[
    Effort, Option(case_sensitive=False, help="How long the full search goes on.")
]
Contiguous = Annotated[bool, Option("--contiguous", help="Give each host consecutive ranks.")]
Keep = Annotated[
    str | None, Option(metavar="MAPPING", help="Move as few of this mapping's ranks as possible.")
]
Seed = Annotated[int, Option(help="The same input and seed give the same mapping.")]


def with_cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's last parameter, `**cluster_options`, into the options of Cluster.load."""
    declared = signature(command)
    parameters = list(declared.parameters.values())[:-1]
    for row in CLUSTER_OPTIONS:
        option = Option(row.flag, metavar=row.metavar, help=row.help, rich_help_panel="Cluster")
        annotation: Any = Annotated[row.value_type | None, option]
        parameters.append(
            Parameter(row.keyword, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )
    command.__signature__ = declared.replace(parameters=parameters)  # type: ignore[attr-defined]
    return command
