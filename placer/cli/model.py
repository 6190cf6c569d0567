"""`placer model`: a program from a Hugging Face config.json, or from a framework's command."""

import os
import sys
from dataclasses import fields
from typing import Annotated, Any

from typer import Context

from placer.cli import options
from placer.cli.output import emit
from placer.cli.parsing.declared import Argument, Option
from placer.core.errors import InputError


def _layout(text: str, *names: str, **settings: Any) -> Any:
    """An option that --help lists under Layout."""
    return Option(*names, help=text, rich_help_panel="Layout", **settings)


def _usual(text: str) -> Any:
    """An option of the layout whose default depends on the framework."""
    return _layout(text, show_default="the framework's")


def _work(text: str, *names: str, **settings: Any) -> Any:
    """An option that --help lists under Workload."""
    return Option(*names, help=text, rich_help_panel="Workload", show_default=False, **settings)


Config = Annotated[
    str,
    Argument(
        metavar="CONFIG",
        help="A config.json, a model's folder, or a name in the Hugging Face cache.",
    ),
]
ConfigOrCommand = Annotated[
    list[str],
    Argument(
        metavar="CONFIG | -- COMMAND...",
        help="A config.json, a model's folder, or a name in the Hugging Face cache. Or a "
        "framework's command: the options below then replace what it says.",
    ),
]
Framework = Annotated[str, _layout("Whose rank numbering: megatron, torchtitan or vllm.")]
Inference = Annotated[bool, _work("Serve, not train. vllm implies it.", "--inference")]
SeqLen = Annotated[
    int, _work("Tokens in a sequence or prompt (default 4096, or the model's most).", min=0)
]
MicroBatch = Annotated[int, _work("Sequences in a microbatch (default 1).", min=1)]
Dtype = Annotated[str, _work("Of the weights, such as fp8 or int4 (default: the config's).")]
GradDtype = Annotated[str, _work("Of gradients (default: the framework's, mostly float32).")]
Recompute = Annotated[bool, _work("Run each layer's forward again in the backward.", "--recompute")]
SelectiveRecompute = Annotated[bool, _work("Run only attention again.", "--selective-recompute")]
PlainAttention = Annotated[bool, _work("Attention is not fused.", "--plain-attention")]
Concurrency = Annotated[int, _work("Serve: the sequences in flight on each replica.", min=0)]
OutputLen = Annotated[int, _work("Serve: tokens generated for a request (default 256).", min=0)]


def model(
    context: Context,
    words: ConfigOrCommand,
    output: options.Output = None,
    tp: Annotated[int, _layout("Tensor-parallel ranks.")] = 1,
    pp: Annotated[int, _layout("Pipeline stages.")] = 1,
    dp: Annotated[int, _layout("Data-parallel ranks.")] = 1,
    cp: Annotated[int, _layout("Context-parallel ranks.")] = 1,
    ep: Annotated[int, _layout("Expert-parallel ranks, taken from dp x cp x tp.")] = 1,
    virtual_stages: Annotated[int, _layout("Interleave: runs of layers on each stage.")] = 1,
    framework: Framework = "megatron",
    sharding: Annotated[
        str, _usual("What dp shards: ddp (nothing), zero1, or fsdp (also called zero3).")
    ] = "",
    overlap_dp: Annotated[bool | None, _usual("Run dp's traffic behind the compute.")] = None,
    dp_shard: Annotated[int, _layout("Hybrid sharding: among this many.", show_default=False)] = 0,
    expert_tp: Annotated[int, _layout("Megatron's tp inside an expert.", show_default="--tp")] = 0,
    dispatcher: Annotated[str, _usual("To experts: allgather or alltoall.")] = "",
    sequence_parallel: Annotated[bool | None, _usual("Split tp's activations by token.")] = None,
    uneven_stages: Annotated[
        bool, _layout("Let --pp not divide the layers.", "--uneven-stages")
    ] = False,
    inference: Inference = False,
    seq_len: SeqLen = 0,
    micro_batch: MicroBatch = 1,
    microbatches: Annotated[int, _work("In a step (default 1, or 4 a stage in a pipeline).")] = 0,
    dtype: Dtype = "",
    grad_dtype: GradDtype = "",
    recompute: Recompute = False,
    selective_recompute: SelectiveRecompute = False,
    plain_attention: PlainAttention = False,
    concurrency: Concurrency = 0,
    output_len: OutputLen = 0,
) -> None:
    """Write the program of a model under a parallel layout, or of a framework's command."""
    if len(words) > 1 and words[0].endswith(".json"):
        raise InputError(f"{words[1]!r} follows the config; give one config, or `-- COMMAND`")
    if len(words) > 1 or words[0].endswith((".sh", ".py")):
        _write_from_command(words, _layout_options(context), output)
    else:
        _write_from_config(words[0], _layout_options(context), output)


def _write_from_command(words: list[str], given: dict[str, object], output: str | None) -> None:
    from placer.program.sources.command import read_command

    job = read_command(words, os.environ)
    program, is_model_known = job.program_with(given)
    emit(program.to_json(), output)
    mesh = " x ".join(f"{axis} {size}" for axis, size in program.mesh.items())
    lines = [f"The command is {job.framework}'s, with the mesh {mesh}."]
    if program.needs.memory:
        lines.append(f"Each rank needs about {program.needs.memory / 2**30:.1f} GiB.")
    if job.world_size is None and "dp" not in given:
        lines.append("It leaves the number of ranks open, so this is the least; --dp gives more.")
    if not is_model_known:
        lines.append(
            "Its model's config is not at hand or not understood, so the sizes are those of a "
            "stand-in model, and no memory is asked for."
        )
    print("\n".join(lines), file=sys.stderr)


def _write_from_config(config: str, given: dict[str, object], output: str | None) -> None:
    from placer.program.sources.model.architecture import Architecture
    from placer.program.sources.model.frameworks import FRAMEWORKS
    from placer.program.sources.model.layout import Layout
    from placer.program.sources.model.step import model_program
    from placer.report.wording import counted

    architecture = Architecture.load(config)
    layout = Layout.from_options(given).settled(architecture)
    program = model_program(architecture, layout)
    emit(program.to_json(), output)
    ranks = counted(program.world_size, "rank")
    print(
        f"{architecture.parameters:,} parameters on {ranks}, numbered as "
        f"{layout.framework} does; each needs about {(program.needs.memory or 0) / 2**30:.1f} GiB.",
        file=sys.stderr,
    )
    offered = FRAMEWORKS[layout.framework].shardings
    if layout.sharding not in offered:
        print(
            f"{layout.framework} has no {layout.sharding}, so this program is for a script of your "
            f"own. For {layout.framework} itself, use --sharding {' or '.join(offered)}.",
            file=sys.stderr,
        )


def _layout_options(context: Context) -> dict[str, object]:
    """The options that the user gave, of those that have the name of a field of Layout."""
    from placer.program.sources.model.layout import Layout

    names = {field.name for field in fields(Layout)} & context.params.keys()
    sources = {name: context.get_parameter_source(name) for name in names}
    given = [name for name, source in sources.items() if source and source.name != "DEFAULT"]
    return {name: context.params[name] for name in sorted(given)}
