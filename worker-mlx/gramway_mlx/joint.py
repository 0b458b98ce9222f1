"""Run Clef, a decision model, on MLX: mlx-lm's Qwen3.5, followed by the checkpoint's joint head."""

import json
from dataclasses import replace
from importlib.resources import files
from typing import Any

import mlx.core as mx
import numpy as np

from gramway.engine.backend import DEFAULT_CONTEXT, GPU_BATCH, BackendOptions
from gramway.engine.decisions.joint import DEFAULT_FORMAT_VERSION, JointPrompt, QuestionSpans
from gramway.engine.identity import content_hash
from gramway.errors import SetupError
from gramway_mlx.backend import describe
from gramway_mlx.head import Head
from gramway_mlx.model import HEAD_CONFIG, HEAD_WEIGHTS, Model

_TRIAL = JointPrompt([0, 0], [QuestionSpans("choice", range(1), [range(1, 2)])])


class Clef:
    def __init__(self, model: Model, options: BackendOptions) -> None:
        config, weights = model.folder / HEAD_CONFIG, model.folder / HEAD_WEIGHTS
        try:
            self._network = model.network.language_model
            arrays: Any = mx.load(weights)
            self._head = Head(json.loads(config.read_bytes()), arrays)
            self.score(_TRIAL)  # Finds a tensor that is missing or has the wrong shape.
        except (AttributeError, KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
            raise SetupError(f"MLX can't run the joint head in {model.folder}: {error!r}") from None
        self.vocabulary = model.vocabulary(self._network.args.vocab_size)
        # A checkpoint has no template, version or temperatures. Only a GGUF may.
        self.template = (files("gramway_mlx") / "systemone.jinja").read_text("utf-8")
        self.format_version = DEFAULT_FORMAT_VERSION
        self.context = options.context or min(model.trained_context(), DEFAULT_CONTEXT)
        self.description = replace(
            describe(model, options), weights=content_hash([config, weights], model.weights)
        )

    def score(self, prompt: JointPrompt) -> list[list[float]]:
        scores = self._head(self._hidden(prompt.tokens), prompt, self._output_rows)
        mx.eval(scores)
        if not np.isfinite(np.concatenate(scores)).all():
            raise RuntimeError("MLX gave a score that is not finite")
        return [np.array(row).tolist() for row in scores]

    def _hidden(self, tokens: list[int]) -> mx.array:
        """The backbone is causal, so it can read in steps, which bounds its memory."""
        cache, steps = self._network.make_cache(), []
        for start in range(0, len(tokens), GPU_BATCH):
            step = mx.array([tokens[start : start + GPU_BATCH]])
            steps.append(self._network.model(step, cache)[0])
            mx.eval(steps[-1], [layer.state for layer in cache])
        return mx.concatenate(steps)

    def _output_rows(self, tokens: mx.array) -> mx.array:
        output = self._network.get("lm_head") or self._network.model.embed_tokens
        rows: mx.array = output.weight[tokens]
        if "scales" not in output:
            return rows
        biases = None if output.get("biases") is None else output.biases[tokens]
        return mx.dequantize(
            rows, output.scales[tokens], biases, output.group_size, output.bits, output.mode
        )
