"""The language model of Idefics3 and SmolVLM: a Llama that mlx-lm can't load from their files."""

import re
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx_lm.models import llama

from gramway_mlx.config import Config

MODEL_TYPES = ("idefics3", "smolvlm")
# A checkpoint may leave out the settings that have transformers' default.
_DEFAULTS = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "rms_norm_eps": 1e-6,
}
# The first is transformers' name for it, and the second is mlx-vlm's.
_PREFIX = re.compile(r"^(?:model\.text_model|language_model)\.")


class ModelArgs:
    @staticmethod
    def from_dict(config: Config) -> Any:
        tied = {"tie_word_embeddings": config.get("tie_word_embeddings", False)}
        return llama.ModelArgs.from_dict(_DEFAULTS | config["text_config"] | tied)


class Model(Module):
    def __init__(self, args: llama.ModelArgs) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.language_model = llama.Model(args)

    def __call__(self, tokens: mx.array, **given: Any) -> Any:
        return self.language_model(tokens, **given)

    @property
    def layers(self) -> Any:
        return self.language_model.layers

    def sanitize(self, weights: dict[str, mx.array]) -> dict[str, mx.array]:
        own = {}
        for name, array in weights.items():
            inner = _PREFIX.sub("", name)
            if inner.startswith("lm_head."):
                own[inner] = array
            elif inner != name:
                own[f"model.{inner}"] = array
        return {f"language_model.{n}": a for n, a in self.language_model.sanitize(own).items()}
