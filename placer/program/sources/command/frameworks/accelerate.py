"""Accelerate. The sources are its commands/launch.py, utils/launch.py and parallelism_config.py."""

import os
from pathlib import Path

from placer.core.errors import InputError
from placer.program.sources.command.description import Description
from placer.program.sources.command.frameworks import deepspeed, script
from placer.program.sources.command.invocation import Invocation, Workers
from placer.program.sources.command.job import Job
from placer.program.sources.command.options import Options, Syntax, parse
from placer.program.sources.command.settings import as_loose_json, as_yaml, is_file, read_settings

NAME = "Accelerate"

_COMMANDS = ("accelerate", "accelerate.commands.accelerate_cli")
_LAUNCHERS = ("accelerate-launch", "accelerate.commands.launch")
# The switches that replace a config file's distributed_type.
_TYPE_OF_SWITCH = {
    "cpu": "MULTI_CPU",
    "tpu": "XLA",
    "use-deepspeed": "DEEPSPEED",
    "use-fsdp": "FSDP",
    "use-megatron-lm": "MEGATRON_LM",
    "multi-gpu": "MULTI_GPU",
}
_GPU_TYPES = ("MULTI_GPU", "DEEPSPEED", "FSDP", "MEGATRON_LM")
_OTHER_DEVICES = ("CPU", "HPU", "MLU", "MUSA", "NEURON", "NPU", "SDAA", "XPU")
_TYPES_WITHOUT_GPUS = ("XLA", "TPU", *(f"MULTI_{device}" for device in _OTHER_DEVICES))
_SYNTAX = Syntax(
    valued=["tee"],
    switches=(
        *_TYPE_OF_SWITCH,
        *("quiet", "debug", "module", "no-python", "enable-cpu-affinity", "same-network"),
        *("dynamo-use-fullgraph", "dynamo-use-dynamic", "dynamo-use-regional-compilation"),
        *("use-parallelism-config", "tpu-cluster", "tpu-use-sudo", "downcast-bf16"),
        "fp8-use-autocast-during-eval",
    ),
    aliases={"m": "module", "q": "quiet", "t": "tee"},
)
_SECTIONS = ("deepspeed-config", "fsdp-config", "megatron-lm-config", "parallelism-config")
# FSDP 1's strategies, by name and by number. Without resharding it sends what ZeRO does.
_NOT_RESHARDED = ("SHARD_GRAD_OP", "2", "HYBRID_SHARD_ZERO2", "_HYBRID_SHARD_ZERO2", "5")
_NOT_SHARDED = ("NO_SHARD", "3")
_HYBRID = ("HYBRID_SHARD", "4", "HYBRID_SHARD_ZERO2", "_HYBRID_SHARD_ZERO2", "5")
# The last three are what `fsdp_reshard_after_forward` holds where no strategy is named.
_FULLY_SHARDED = ("FULL_SHARD", "1", "", "TRUE", "FALSE")


def behind_launcher(call: Invocation) -> Invocation | None:
    if call.name in _LAUNCHERS:
        arguments = call.arguments
    elif call.name in _COMMANDS and call.arguments[:1] == ("launch",):
        arguments = call.arguments[1:]
    else:
        return None
    given, words = parse(arguments, _SYNTAX, leading=True)
    options = _config(call, given) | given
    for switch, distributed_type in _TYPE_OF_SWITCH.items():
        if given.flag(switch):
            options |= Options({"distributed-type": distributed_type})
            break
    return call.launching(words, _workers(options), NAME, options)


def read(call: Invocation) -> Job | None:
    if call.launcher != NAME:
        return None
    options = call.launcher_options
    description = script.description_of(call)
    if dtype := script.DTYPES.get(options.text("mixed-precision")):
        description = _with(description, dtype=dtype)
    if microbatches := options.number("gradient-accumulation-steps"):
        description = _with(description, microbatches=microbatches)
    script_config = parse(call.arguments).options.text("deepspeed")
    if options.text("distributed-type") == "DEEPSPEED" or script_config:
        config = deepspeed.config_of(call, script_config or options.text("deepspeed-config-file"))
        stage = options.number("zero-stage") if "zero-stage" in options else 2
        description = deepspeed.with_config(description, config, 0 if script_config else stage)
    elif options.text("distributed-type") == "FSDP":
        description = _with_fsdp(description, options)
    elif options.text("distributed-type") == "MEGATRON_LM":
        description = _with_megatron(description, options)
    return Job(NAME, False, call.workers, description)


def _config(call: Invocation, given: Options) -> Options:
    """The config file's keys, with those of its sections beside them, as the options are."""
    path = call.folder / given.text("config-file")
    if "config-file" not in given:
        caches = call.environ.get("XDG_CACHE_HOME", "~/.cache")
        home = call.environ.get("HF_HOME", f"{caches}/huggingface")
        path = Path(os.path.expanduser(home), "accelerate/default_config.yaml")  # noqa: PTH111
        if not is_file(path):
            return Options()
    stored = read_settings(path, as_loose_json if path.suffix == ".json" else as_yaml)
    options = Options({"distributed-type": "NO"}) | stored
    for section in _SECTIONS:
        options |= options.section(section)
    return options


def _workers(options: Options) -> Workers:
    names_gpus = options.text("gpu-ids") not in ("", "all")
    distributed_type = options.text("distributed-type")
    # YAML reads a bare NO as false.
    if "distributed-type" in options and distributed_type in ("NO", ""):
        return Workers(1, chooses_gpus=names_gpus)
    if distributed_type not in ("", *_GPU_TYPES, *_TYPES_WITHOUT_GPUS):
        raise InputError(
            f"distributed_type: {distributed_type!r:.40} is not one of Accelerate's; for GPUs, "
            f"give NO, {', '.join(_GPU_TYPES[:-1])} or {_GPU_TYPES[-1]}"
        )
    hosts = options.number("num-machines", default=1)
    is_by_deepspeed = (
        distributed_type == "DEEPSPEED"
        and hosts > 1
        and options.text("deepspeed-multinode-launcher") != "standard"
    )
    uses_no_gpu = distributed_type in _TYPES_WITHOUT_GPUS
    per_host = options.number("num-processes") // hosts or None
    return Workers(per_host, hosts, names_gpus or is_by_deepspeed or uses_no_gpu)


def _with_fsdp(description: Description, options: Options) -> Description:
    strategy = options.text("fsdp-sharding-strategy", "fsdp-reshard-after-forward").upper()
    if options.number("fsdp-version") == 2:
        reshards = options.flag("fsdp-reshard-after-forward", default=True)
        strategy = "FULL_SHARD" if reshards else "SHARD_GRAD_OP"
    if strategy not in (*_FULLY_SHARDED, *_NOT_RESHARDED, *_NOT_SHARDED, *_HYBRID):
        raise InputError(
            f"fsdp_sharding_strategy: {strategy!r:.40} is not one of Accelerate's; give "
            "FULL_SHARD, SHARD_GRAD_OP, NO_SHARD, HYBRID_SHARD or HYBRID_SHARD_ZERO2"
        )
    sharding = "zero1" if strategy in _NOT_RESHARDED else "fsdp"
    replicas = options.number("parallelism-config-dp-replicate-size", default=1)
    if strategy in _HYBRID:  # it shards within each host
        replicas = options.number("num-machines", default=1)
    description = _with(
        description,
        sharding="ddp" if strategy in _NOT_SHARDED else sharding,
        tp=options.number("parallelism-config-tp-size", default=1),
        cp=options.number("parallelism-config-cp-size", default=1),
    )
    if options.flag("fsdp-activation-checkpointing"):
        description = _with(description, recompute=True)
    return description._replace(replicas=replicas)


def _with_megatron(description: Description, options: Options) -> Description:
    is_sharded = options.flag("megatron-lm-use-distributed-optimizer")
    return _with(
        description,
        framework="megatron",
        sharding="zero1" if is_sharded else "ddp",
        tp=options.number("megatron-lm-tp-degree", default=1),
        pp=options.number("megatron-lm-pp-degree", default=1),
        cp=options.number("megatron-lm-context-parallel-size", default=1),
        ep=options.number("megatron-lm-expert-model-parallel-size", default=1),
        expert_tp=options.number("megatron-lm-expert-tensor-parallel-size"),
        microbatches=options.number("megatron-lm-num-micro-batches"),
        sequence_parallel=options.flag("megatron-lm-sequence-parallelism"),
    )


def _with(description: Description, **layout: object) -> Description:
    return description._replace(layout={**description.layout, **layout})
