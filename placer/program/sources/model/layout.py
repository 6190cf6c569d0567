"""A parallel layout, and how each framework numbers its ranks.

A job has tp x cp x dp ranks in each of its pp stages. Experts add no ranks: they divide those of a
stage anew, as expert_tp x ep x the ranks that hold the same experts.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import get_type_hints

from placer.core import files
from placer.core.errors import InputError, check_choice, check_limit, located
from placer.program.dtypes import item_size, plain_name
from placer.program.op import MAX_RANKS
from placer.program.sources.model.architecture import Architecture
from placer.program.sources.model.frameworks import FRAMEWORKS

SHARDINGS = ("ddp", "zero1", "fsdp")

_MAX_NUMBER = 1 << 24  # of any one option
_MAX_TOKENS = 10**15  # in a step

# Other projects' names for the values of options.
_SYNONYMS = {"zero3": "fsdp", "fp4": "float4_e2m1fn_x2"}
_FLOAT16_NAMES = ("float16", "fp16", "half")
_USUAL_SEQ_LEN = 4096
_USUAL_OUTPUT_LEN = 256
_USUAL_MICROBATCHES_PER_STAGE = 4  # in training


@dataclass(frozen=True)
class Layout:
    """How a model is spread over ranks and fed. The fields are the options of `placer model`."""

    tp: int = 1  # tensor-parallel ranks
    pp: int = 1  # pipeline stages
    dp: int = 1  # data-parallel ranks
    cp: int = 1  # context-parallel ranks, which divide each sequence
    ep: int = 1  # expert-parallel ranks, which divide the experts
    virtual_stages: int = 1  # separate runs of layers that each stage holds
    framework: str = "megatron"
    inference: bool = False
    recompute: bool = False  # all of each layer
    selective_recompute: bool = False  # only attention
    plain_attention: bool = False  # not fused, so its scores are kept in memory
    uneven_stages: bool = False
    micro_batch: int = 1  # sequences in a microbatch
    # Below, 0, "" or None stands for a default that depends on the rest. `settled` fills those in.
    sharding: str = ""
    sequence_parallel: bool | None = None
    overlap_dp: bool | None = None  # data-parallel traffic runs behind the passes
    microbatches: int = 0  # in a step; in serving, those in the pipeline at once
    seq_len: int = 0  # in serving, of the prompt
    concurrency: int = 0  # in serving: the sequences that one replica has in flight
    output_len: int = 0  # in serving: the tokens generated for a request; its prefill gives one
    dispatcher: str = ""  # how tokens reach their experts
    dp_shard: int = 0  # how many of the dp ranks shard among themselves
    expert_tp: int = 0  # tensor-parallel ranks inside an expert
    dtype: str = ""
    grad_dtype: str = ""

    @classmethod
    def from_options(cls, options: Mapping[str, object]) -> Layout:
        """From options as users give them: names in any case, numpy's scalars, None for a default.

        >>> import numpy as np
        >>> Layout.from_options({"tp": np.int64(8), "sharding": "ZeRO3"}).sharding
        'fsdp'
        """
        types = get_type_hints(cls)
        given = {}
        for name, value in files.as_json_values(dict(options)).items():
            check_choice(name, types, "option of a layout")
            if isinstance(value, str):
                value = value.strip().lower()
                value = _SYNONYMS.get(value, value)
            if value is not None:
                with located(name):
                    given[name] = files.convert(value, types[name])
        return cls(**given)

    def settled(self, model: Architecture) -> Layout:
        """This layout with its defaults filled in. It is refused if it does not suit the model."""
        self.check_each_option()
        layout = replace(
            self,
            seq_len=self.seq_len or min(model.longest_sequence or _USUAL_SEQ_LEN, _USUAL_SEQ_LEN),
            dp_shard=self.dp_shard or self.dp,
            expert_tp=self.expert_tp or self._usual_expert_tp,
            dispatcher=self.dispatcher or FRAMEWORKS[self.framework].dispatchers[0],
            dtype=self.dtype or model.dtype,
        )
        layout = replace(layout, grad_dtype=self.grad_dtype or layout._usual_grad_dtype)
        if self.inference or self.framework == "vllm" or self.concurrency or self.output_len:
            layout = layout._with_serving_defaults()
        else:
            layout = layout._with_training_defaults(model)
        layout._check_combination(model)
        layout._check_division(model)
        layout._check_experts(model)
        return layout

    @property
    def is_early_megatron(self) -> bool:
        """Megatron with plain attention is taken to be as in 2022, before it had another kind."""
        return self.framework == "megatron" and self.plain_attention and not self.inference

    @property
    def world_size(self) -> int:
        return self.pp * self.ranks_per_stage

    @property
    def ranks_per_stage(self) -> int:
        return self.dp * self.cp * self.tp

    # What follows needs a settled layout.

    @property
    def mesh(self) -> dict[str, int]:
        """The axes that have more than one rank, outermost first.

        Data parallelism is the axis dp, or under hybrid sharding dp_replicate and dp_shard.
        """
        sizes = {
            "pp": self.pp,
            "dp_replicate": self.dp // self.dp_shard,
            "dp_shard": self.dp_shard,
            "cp": self.cp,
            "tp": self.tp,
        }
        is_hybrid = self.dp_shard != self.dp
        mesh = {}
        for axis in FRAMEWORKS[self.framework].axes:
            if sizes[axis] > 1:
                name = "dp" if axis == "dp_shard" and not is_hybrid else axis
                mesh[name] = sizes[axis]
        return mesh or {"dp": 1}

    @property
    def dense_shards(self) -> int:
        """How many ranks of a sharding group hold the same dense parameters."""
        return self.dp_shard * self.cp

    @property
    def expert_shards(self) -> int:
        """How many ranks of a sharding group hold the same experts."""
        return self.dense_shards * self.tp // (self.ep * self.expert_tp)

    @property
    def experts_have_own_groups(self) -> bool:
        """If not, an expert is divided just as a dense MLP is."""
        return self.ep > 1 or self.expert_tp != self.tp

    @property
    def tokens(self) -> float:
        """How many tokens of a microbatch one rank holds."""
        return self.micro_batch * self.seq_len / self.cp

    @property
    def activation_dtype(self) -> str:
        """A dtype of 8 bits or fewer is that of the weights; layers still pass on 16 bits."""
        return self.dtype if item_size(self.dtype) > 1 else "bfloat16"

    # In serving, a step is `concurrency` requests on each replica: `prefills` passes over their
    # prompts, then `decode_steps` passes of each of `decode_batches`, for one token a sequence.

    @property
    def prefills(self) -> int:
        """Each takes `micro_batch` prompts."""
        return math.ceil(self.concurrency / self.micro_batch)

    @property
    def decode_batches(self) -> int:
        """The sequences in flight are split so that each stage has a batch to work on."""
        return min(self.microbatches, self.concurrency)

    @property
    def decode_batch_size(self) -> int:
        return math.ceil(self.concurrency / self.decode_batches)

    @property
    def decode_steps(self) -> int:
        return self.output_len - 1

    def kv_width_on_a_rank(self, model: Architecture) -> float:
        """Tensor parallelism divides keys and values by head. Past one head a rank, it copies."""
        return model.kv_width / min(self.tp, model.kv_heads)

    def _with_serving_defaults(self) -> Layout:
        microbatches = min(self.microbatches or self.pp, self.pp)  # one for each stage to work on
        concurrency = self.concurrency or microbatches * self.micro_batch
        return replace(
            self,
            inference=True,
            microbatches=microbatches,
            concurrency=concurrency,
            micro_batch=min(self.micro_batch, concurrency),
            output_len=self.output_len or _USUAL_OUTPUT_LEN,
            sharding=self.sharding or "ddp",
            sequence_parallel=bool(self.sequence_parallel),
            overlap_dp=False,
            recompute=False,
            selective_recompute=False,
        )

    def _with_training_defaults(self, model: Architecture) -> Layout:
        framework = FRAMEWORKS[self.framework]
        sharding = self.sharding or framework.shardings[0]
        sequence_parallel, overlap_dp = self.sequence_parallel, self.overlap_dp
        if sequence_parallel is None:
            # Megatron refuses to train experts under tensor parallelism without it.
            sequence_parallel = self.tp > 1 and (framework.sequence_parallel or model.experts > 0)
        if overlap_dp is None:
            overlap_dp = framework.overlap_dp or sharding == "fsdp"
        usual_microbatches = _USUAL_MICROBATCHES_PER_STAGE * self.pp if self.pp > 1 else 1
        return replace(
            self,
            microbatches=self.microbatches or usual_microbatches,
            sharding=sharding,
            sequence_parallel=sequence_parallel,
            overlap_dp=overlap_dp,
            selective_recompute=self.selective_recompute and not self.recompute,
        )

    @property
    def _usual_grad_dtype(self) -> str:
        """float32, except that Megatron keeps the gradients of float16 weights in float16."""
        if self.framework == "megatron" and plain_name(self.dtype) in _FLOAT16_NAMES:
            return self.dtype
        return "float32"

    @property
    def _usual_expert_tp(self) -> int:
        if self.framework == "vllm" and self.ep == 1:  # it splits each expert over a whole stage
            return self.ranks_per_stage
        if self.framework == "megatron" or self.ep == 1:
            return self.tp
        return 1

    def check_each_option(self) -> None:
        check_choice(self.framework, FRAMEWORKS, "framework")
        if self.sharding:
            check_choice(self.sharding, SHARDINGS, "sharding")
        for field in fields(self):
            # Each number's default, 1 or 0, is also its least value.
            value, least = getattr(self, field.name), field.default
            if type(least) is not int:
                continue
            if value < least:
                raise InputError(f"{flag(field.name)} {value} is too small; give 1 or more")
            if value > _MAX_NUMBER:
                raise InputError(
                    f"{flag(field.name)} is over the limit of {_MAX_NUMBER:,}; give less"
                )

    def _check_combination(self, model: Architecture) -> None:
        for dtype in (self.dtype, self.grad_dtype):
            item_size(dtype)  # refuses an unknown one
        dispatchers = FRAMEWORKS[self.framework].dispatchers
        check_choice(self.dispatcher, dispatchers, f"dispatcher of {self.framework}")
        if self.world_size > MAX_RANKS:
            raise InputError(f"the layout has more ranks than the limit of {MAX_RANKS:,}")
        sequences = self.dp * (self.concurrency or self.microbatches * self.micro_batch)
        tokens = sequences * (self.seq_len + self.output_len)
        check_limit(tokens, _MAX_TOKENS, "tokens in a step", "use fewer or shorter sequences")
        if self.ep > 1 and not model.experts:
            raise InputError(f"--ep {self.ep} needs experts, and the model is dense; drop --ep")
        if self.inference and self.sharding != "ddp":
            raise InputError("inference has no gradients or optimizer to shard; drop --sharding")
        if self.inference and self.virtual_stages > 1:
            raise InputError("a pipeline that serves has no bubble to cut; drop --virtual-stages")
        if self.dp_shard != self.dp and self.sharding == "ddp":
            raise InputError("--dp-shard needs something to shard; add --sharding fsdp or zero1")

    def _check_division(self, model: Architecture) -> None:
        _check_divides("tp", self.tp, model.heads, "attention heads")
        can_share_kv_heads = self.inference or self.framework == "megatron"
        if not (can_share_kv_heads and self.tp % model.kv_heads == 0):
            _check_divides("tp", self.tp, model.kv_heads, "key-value heads")
        layers = len(model.layers)
        chunks = self.pp * self.virtual_stages
        if self.virtual_stages > 1 and self.pp == 1:
            raise InputError("--virtual-stages needs a pipeline; add --pp, or drop it")
        if self.virtual_stages > 1 and chunks > layers + 2:  # each table may be a chunk
            raise InputError(f"the {layers} layers cannot fill {chunks} virtual stages; use fewer")
        if self.pp > layers:
            _check_divides("pp", self.pp, layers, "layers")
        elif not self.uneven_stages:
            _check_divides("pp", self.pp, layers, "layers", other_fix="add --uneven-stages")
            depth, fix = layers // self.pp, "add --uneven-stages"
            _check_divides("virtual_stages", self.virtual_stages, depth, "layers of a stage", fix)
        _check_divides("cp", self.cp, self.seq_len, "tokens of a sequence")
        _check_divides("dp_shard", self.dp_shard, self.dp, "data-parallel ranks")

    def _check_experts(self, model: Architecture) -> None:
        _check_divides("ep", self.ep, model.experts or 1, "experts")
        ranks, described = self.dp_shard * self.cp * self.tp, "ranks of dp x cp x tp"
        _check_divides("expert_tp", self.expert_tp, ranks, described)
        if self.expert_tp > 1:
            described += f" / {self.expert_tp} (--expert-tp)"
        _check_divides("ep", self.ep, ranks // self.expert_tp, described)
        if self.framework == "vllm" and self.ep not in (1, ranks):
            raise InputError(
                f"vLLM spreads experts over all of dp x cp x tp; use --ep {ranks} or 1"
            )
        if self.framework != "megatron" and self.expert_tp != self._usual_expert_tp:
            raise InputError(f"{self.framework} has no --expert-tp; drop it")


def flag(field: str) -> str:
    """The option of `placer model` that sets a field of Layout."""
    return f"--{field.replace('_', '-')}"


def divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})


def _check_divides(field: str, size: int, total: int, what: str, other_fix: str = "") -> None:
    if total % size == 0:
        return
    fix = f"use one of {', '.join(map(str, divisors(total)[:16]))}"
    if other_fix:
        fix += f", or {other_fix}"
    raise InputError(f"{flag(field)} {size} does not divide the {total} {what}; {fix}")
