"""`placer suggest`: from a Hugging Face config.json and a cluster to the fastest layouts."""

from typing import Annotated, Any

from typer import Context

from placer.cli import model, options
from placer.cli.output import emit
from placer.cli.parsing.declared import Option


def _held(text: str, **settings: Any) -> Any:
    """An option that is chosen for each layout unless it is given."""
    return Option(help=text, rich_help_panel="Layout (chosen, unless given)", **settings)


def _work(text: str) -> Any:
    return Option(help=text, rich_help_panel="Workload", min=1, max=1 << 31)


@options.with_cluster_options
def suggest(
    context: Context,
    config: model.Config,
    cluster: options.Specs = None,
    framework: Annotated[str, Option(help="megatron, torchtitan or vllm.")] = "megatron",
    tp: Annotated[int | None, _held("Tensor-parallel ranks.", min=1)] = None,
    pp: Annotated[int | None, _held("Pipeline stages.", min=1)] = None,
    cp: Annotated[int | None, _held("Context-parallel ranks.", min=1)] = None,
    ep: Annotated[int | None, _held("Expert-parallel ranks.", min=1)] = None,
    virtual_stages: Annotated[int | None, _held("Runs of layers on each stage.", min=1)] = None,
    sharding: Annotated[str | None, _held("ddp, zero1, or fsdp (also zero3).")] = None,
    micro_batch: Annotated[int | None, _held("Sequences in a microbatch.", min=1)] = None,
    batch: Annotated[int | None, _work("Sequences in a step (default 4 a GPU).")] = None,
    inference: model.Inference = False,
    concurrency: Annotated[
        int | None, _work("Serve: the sequences in flight, on all replicas (default 4 a GPU).")
    ] = None,
    output_len: model.OutputLen = 0,
    seq_len: model.SeqLen = 0,
    dtype: model.Dtype = "",
    grad_dtype: model.GradDtype = "",
    recompute: model.Recompute = False,
    selective_recompute: model.SelectiveRecompute = False,
    plain_attention: model.PlainAttention = False,
    tflops: Annotated[
        float | None,
        Option(min=0.001, max=1e6, help="A GPU's sustained rate, in place of the listed one."),
    ] = None,
    memory: Annotated[str | None, Option(metavar="SIZE", help="A GPU's memory.")] = None,
    top: Annotated[int, Option(min=1, help="How many layouts to show.")] = 5,
    as_json: Annotated[bool, Option("--json", help="Write JSON, for scripts.")] = False,
    **cluster_options: Any,
) -> None:
    """Rank the parallel layouts of a model that fit a cluster, by the time of a whole step."""
    from dataclasses import fields

    from placer.api.cluster import Cluster
    from placer.cli.suggest import output
    from placer.cli.suggest.progress import progress_when_slow
    from placer.core import files
    from placer.core.units import Size
    from placer.program.sources.model.architecture import Architecture
    from placer.program.sources.model.layout import Layout
    from placer.suggestion import advice
    from placer.suggestion.request import Request

    names = {field.name for field in fields(Layout)} & context.params.keys()
    layout_options = {name: context.params[name] for name in names}
    request = Request.of(Architecture.load(config), batch, **layout_options)
    with progress_when_slow() as on_progress:
        found = advice.suggest(
            request,
            Cluster.load(*cluster or (), **cluster_options),
            memory=Size.parse(memory) if memory else None,
            tflops=tflops,
            count=top,
            on_progress=on_progress,
        )
    if as_json:
        emit(files.encode(output.as_json(request, found, config)), None)
    else:
        emit(output.as_text(request, found, config).encode(), None)
