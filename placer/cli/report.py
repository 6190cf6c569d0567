"""`placer explain` and `placer plot`: a plan, or any mapping, beside the default order."""

from typing import TYPE_CHECKING, Annotated, Any

from placer.cli import options
from placer.cli.output import emit, print_rich
from placer.cli.parsing.declared import Option

if TYPE_CHECKING:
    from placer.api.placement import Placement

MappingFile = Annotated[
    str | None, Option(metavar="FILE", help="Show this mapping, and do not plan one.")
]


@options.with_cluster_options
def explain(
    program: options.ProgramFile,
    cluster: options.Specs = None,
    mapping: MappingFile = None,
    as_json: Annotated[bool, Option("--json", help="Write JSON, for scripts.")] = False,
    effort: options.EffortOption = options.Effort.NORMAL,
    contiguous: options.Contiguous = False,
    seed: options.Seed = 0,
    **cluster_options: Any,
) -> None:
    """Show where the time goes, and what the mapping changes."""
    search = {"effort": effort, "contiguous": contiguous, "seed": seed}
    explanation = _placement(program, cluster, mapping, search, cluster_options).explain()
    if as_json:
        emit(explanation.to_json(), None)
    else:
        print_rich(explanation)


@options.with_cluster_options
def plot(
    program: options.ProgramFile,
    output: Annotated[str, Option("-o", "--output", metavar="FILE", help="A PNG, SVG or PDF.")],
    cluster: options.Specs = None,
    mapping: MappingFile = None,
    kind: Annotated[str, Option(help="overview, machine, cluster, traffic or time.")] = "overview",
    axis: Annotated[str | None, Option(help="The mesh axis or group to colour by.")] = None,
    host: Annotated[str | None, Option(help="The host that a machine plot shows.")] = None,
    effort: options.EffortOption = options.Effort.NORMAL,
    contiguous: options.Contiguous = False,
    seed: options.Seed = 0,
    **cluster_options: Any,
) -> None:
    """Draw the default order beside the planned one."""
    from placer.report import plots

    picture_format = plots.format_of(output)
    search = {"effort": effort, "contiguous": contiguous, "seed": seed}
    placement = _placement(program, cluster, mapping, search, cluster_options)
    figure = placement.plot(kind.lower(), axis=axis, host=host)
    emit(plots.rendered(figure, picture_format), output)


def _placement(
    program: str,
    cluster: list[str] | None,
    mapping: str | None,
    search_options: dict[str, Any],
    cluster_options: dict[str, Any],
) -> "Placement":
    """The given mapping, scored, or else a new plan."""
    from placer.api.placement import evaluate, place

    if mapping:
        return evaluate(program, cluster or (), mapping, **cluster_options)
    return place(program, cluster or (), **search_options, **cluster_options)
