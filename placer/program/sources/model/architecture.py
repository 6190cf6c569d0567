"""The shape of a decoder-only language model, from its config.json."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from placer.core import files
from placer.core.errors import InputError, check_limit, located
from placer.program.dtypes import item_size, plain_name
from placer.program.sources.model.configs import stack
from placer.program.sources.model.configs.block import Weights
from placer.program.sources.model.configs.config import Config
from placer.program.sources.model.configs.location import config_file
from placer.program.sources.model.configs.quantization import Quantization
from placer.program.sources.model.configs.unknown_type import built_by_transformers
from placer.program.sources.model.layers import Attention, Layer, Matrix

_MAX_LAYERS = 10_000
_MAX_PARAMETERS = 10**15
_FIX = "write the model's real figures"
_UNSAVED = "the config"  # in messages, where it is no file


@dataclass(frozen=True)
class Architecture:
    """A width is a number of values for each token.

    Layers of multi-token prediction are left out: frameworks load them only on request.
    """

    hidden: int  # the width between layers
    # Where layers differ, these four are of the first with softmax attention.
    heads: int
    kv_heads: int
    kv_width: int  # of the keys and values of one layer
    latent_width: int  # of what latent attention caches instead, on every tensor rank; else 0
    vocabulary: int
    longest_sequence: int  # 0 where the config does not say
    layers: tuple[Layer, ...]
    experts: int  # in each layer that has any
    experts_per_token: int
    positions: int  # parameters of a learned position table
    final_norm: int  # parameters
    is_tied: bool  # the output table is the embedding table
    dtype: str
    output_table: Matrix
    vision_parameters: int = 0  # of a vision tower, on the first stage; not among `parameters`
    cache_dtype: str = ""  # where the checkpoint quantizes the cache of keys and values

    @classmethod
    def load(cls, config: files.FilePath | dict[str, Any]) -> Architecture:
        """From a config.json or its keys, a model's folder, or a name in the Hugging Face cache."""
        path = None if isinstance(config, dict) else config_file(config)
        with located(path or _UNSAVED):
            if path is None:
                document = files.as_json_values(config)
            else:
                document = files.parse_json(files.read_text(path))
            model = cls.of_keys(document)
        quantization = _quantization(Config.of_text_model(document), path)
        return model._quantized(quantization) if quantization else model

    @classmethod
    def of_keys(cls, document: Any) -> Architecture:
        """From what a config.json holds, without its quantization."""
        model = cls._of_document(document)
        model._check()
        return model

    @classmethod
    def _of_document(cls, document: Any) -> Architecture:
        config = Config.of_text_model(document)
        if not config.model_type:
            raise InputError("the key 'model_type' is missing; give the whole config.json")
        layers = config.number("num_hidden_layers", 0)
        with located("num_hidden_layers"):
            check_limit(layers, _MAX_LAYERS, "layers", _FIX)
        dtype = plain_name(str(config.get("dtype") or config.get("torch_dtype") or "bfloat16"))
        with located("dtype"):
            item_size(dtype)  # refuses an unknown one
        if config.family_defaults is None:
            built = built_by_transformers(document, config.model_type)
            return cls._of(built.config, built.weights, dtype)
        return cls._of(config, stack.weights_of(config, config.number("num_hidden_layers")), dtype)

    @classmethod
    def _of(cls, config: Config, weights: Weights, dtype: str) -> Architecture:
        hidden, vocabulary = config.number("hidden_size"), config.number("vocab_size")
        has_experts = any(layer.experts for layer in weights.layers)
        attention = _usual_attention(weights.layers)
        return cls(
            hidden=hidden,
            heads=attention.heads,
            kv_heads=attention.kv_heads,
            kv_width=attention.kv_width,
            latent_width=attention.latent_width,
            vocabulary=vocabulary,
            longest_sequence=config.number("max_position_embeddings", 0),
            layers=tuple(weights.layers),
            experts=config.number("num_experts") if has_experts else 0,
            experts_per_token=config.number("num_experts_per_tok") if has_experts else 0,
            positions=weights.positions,
            final_norm=weights.final_norm,
            is_tied=weights.is_tied,
            dtype=dtype,
            output_table=Matrix("lm_head", "table", hidden, vocabulary, "outputs"),
            vision_parameters=weights.vision,
        )

    def _check(self) -> None:
        check_limit(self.parameters + self.vision_parameters, _MAX_PARAMETERS, "parameters", _FIX)
        if self.experts_per_token > self.experts:
            raise InputError(
                f"num_experts_per_tok: {self.experts_per_token} is more than the "
                f"{self.experts} experts; {_FIX}"
            )

    def _quantized(self, quantization: Quantization) -> Architecture:
        layers = [quantization.of_layer(layer, index) for index, layer in enumerate(self.layers)]
        table = self.output_table if self.is_tied else quantization.of_matrix(self.output_table)
        return replace(
            self, layers=tuple(layers), output_table=table, cache_dtype=quantization.cache_dtype
        )

    @property
    def embedding(self) -> int:
        """Parameters of the embedding table. The output table has as many."""
        return self.vocabulary * self.hidden

    @property
    def parameters(self) -> int:
        tables = self.embedding if self.is_tied else 2 * self.embedding
        in_layers = sum(layer.dense + layer.experts for layer in self.layers)
        return tables + self.positions + self.final_norm + in_layers

    @cached_property
    def routed_width(self) -> int:
        """Of a token on its way to an expert. Some models narrow it first."""
        matrices = (matrix for layer in self.layers for matrix in layer.matrices)
        return next((each.inputs for each in matrices if each.part == "expert"), self.hidden)


def _usual_attention(layers: list[Layer]) -> Attention:
    attentions = [layer.attention for layer in layers if layer.attention]
    if not attentions:
        raise InputError(f"no layer has attention or a recurrence that placer knows; {_FIX}")
    return next((each for each in attentions if not each.state), attentions[0])


def _quantization(config: Config, path: files.FilePath | None) -> Quantization | None:
    """ModelOpt writes a file of its own beside the config. Other schemes are inside the config."""
    with located(path or _UNSAVED):
        inside = config.section("quantization_config") or config.section("compression_config")
    beside = Path(path).with_name("hf_quant_config.json") if path and path != "-" else None
    is_modelopt = not inside or str(inside.get("quant_method")).startswith("modelopt")
    if is_modelopt and beside and beside.is_file():
        with located(beside):
            whole = Config.of_text_model(files.parse_json(files.read_text(beside)))
            return Quantization(whole.section("quantization") or whole)
    with located(f"{path or _UNSAVED}: quantization_config"):
        if not inside:
            return None
        # DeepSeek-V4 says outside its quantization_config that its experts are narrower.
        expert_dtype = config.get("expert_dtype") or inside.get("expert_dtype")
        return Quantization(inside.with_keys(expert_dtype=expert_dtype))
