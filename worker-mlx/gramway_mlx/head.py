"""The joint head of Clef, a decision model. It turns hidden states into a score for every option.

Its weights keep the checkpoint's names. It is small, so it always computes in 32 bits.
"""

import math
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any

import mlx.core as mx
from mlx.nn.layers.activations import gelu

from gramway.engine.decisions.joint import TYPES, JointPrompt

MAX_SCALE = 100.0


class Head:
    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, mx.array]) -> None:
        self._heads: int = config["heads"]
        self._evidence_layers = [f"evidence_layers.{i}" for i in range(config["routing_layers"])]
        self._joint_layers = [f"layers.{i}" for i in range(config["layers"])]
        self._weights = {name: array.astype(mx.float32) for name, array in weights.items()}
        mx.eval(self._weights)

    def __call__(
        self, hidden: mx.array, prompt: JointPrompt, embed: Callable[[mx.array], mx.array]
    ) -> list[mx.array]:
        """Scores by question. `embed` gives tokens' rows of the backbone's output matrix."""
        counts = [len(question.options) for question in prompt.questions]
        owners = mx.array([index for index, n in enumerate(counts) for _ in range(n)])
        spans = [slice(s.start, s.stop) for q in prompt.questions for s in q.options]
        asked = [slice(q.instructions.start, q.instructions.stop) for q in prompt.questions]
        types = mx.array([TYPES.index(question.type) for question in prompt.questions])

        hidden = self._norm("hidden_norm", hidden.astype(mx.float32))
        memory, last = self._project("memory", hidden), hidden[-1]
        questions = _means([hidden[span] for span in asked])
        spellings = _means([embed(mx.array(prompt.tokens[span])) for span in spans])

        options = (
            self._project("option_context", _means([hidden[span] for span in spans]))
            + self._project("option_lexical", spellings)
            + self._project("option_question", questions)[owners]
        )
        for layer in self._evidence_layers:
            options = self._evidence_layer(layer, options, memory)

        fields = self._project("question", questions)
        fields = (
            fields
            + self._norm("option_summary_norm", _summaries(fields, options, owners))
            + self._project("global", last)
            + self._weights["type_embedding.weight"][types]
        )
        for layer in self._joint_layers:
            fields = self._joint_layer(layer, fields, memory)

        prior = self._scale("prior_logit_scale") * _cosine(spellings, (questions + last)[owners])
        fields, options = self._norm("field_norm", fields), self._norm("option_norm", options)
        gate = mx.sigmoid(self._weights["residual_gate"])
        scores = prior + gate * self._fit(fields[owners], options)
        return [scores[end - n : end] for n, end in zip(counts, accumulate(counts), strict=True)]

    def _evidence_layer(self, layer: str, options: mx.array, memory: mx.array) -> mx.array:
        """Cross-attention from each option to the prompt."""
        queries = self._norm(f"{layer}.query_norm", options)
        memory = self._norm(f"{layer}.memory_norm", memory)
        options = options + self._attend(f"{layer}.attention", queries, memory)
        normed = self._norm(f"{layer}.feedforward_norm", options)
        return options + self._mlp(f"{layer}.feedforward.0", f"{layer}.feedforward.3", normed)

    def _joint_layer(self, layer: str, fields: mx.array, memory: mx.array) -> mx.array:
        """Self-attention among the questions, and then cross-attention to the prompt."""
        normed = self._norm(f"{layer}.norm1", fields)
        fields = fields + self._attend(f"{layer}.self_attn", normed, normed)
        normed = self._norm(f"{layer}.norm2", fields)
        fields = fields + self._attend(f"{layer}.multihead_attn", normed, memory)
        normed = self._norm(f"{layer}.norm3", fields)
        return fields + self._mlp(f"{layer}.linear1", f"{layer}.linear2", normed)

    def _fit(self, fields: mx.array, options: mx.array) -> mx.array:
        features = mx.concatenate([fields, options, fields * options, mx.abs(fields - options)], -1)
        residual = self._mlp("residual_scorer.0", "residual_scorer.3", features)[:, 0]
        return self._scale("joint_logit_scale") * _cosine(fields, options) + residual

    def _attend(self, name: str, readers: mx.array, source: mx.array) -> mx.array:
        weights = mx.split(self._weights[f"{name}.in_proj_weight"], 3)
        biases = mx.split(self._weights[f"{name}.in_proj_bias"], 3)
        queries, keys, values = (
            (rows @ weight.T + bias).reshape(1, rows.shape[0], self._heads, -1).swapaxes(1, 2)
            for rows, weight, bias in zip((readers, source, source), weights, biases, strict=True)
        )
        scale = queries.shape[-1] ** -0.5
        read = mx.fast.scaled_dot_product_attention(queries, keys, values, scale=scale)
        return self._linear(f"{name}.out_proj", read.swapaxes(1, 2).reshape(readers.shape))

    def _mlp(self, first: str, second: str, rows: mx.array) -> mx.array:
        return self._linear(second, gelu(self._linear(first, rows)))

    def _linear(self, name: str, rows: mx.array) -> mx.array:
        return rows @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _project(self, name: str, rows: mx.array) -> mx.array:
        return rows @ self._weights[f"{name}_projection.weight"].T

    def _norm(self, name: str, rows: mx.array) -> mx.array:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return mx.fast.layer_norm(rows, weight, bias, 1e-5)

    def _scale(self, name: str) -> mx.array:
        return mx.minimum(mx.exp(self._weights[name]), MAX_SCALE)


def _means(groups: list[mx.array]) -> mx.array:
    return mx.stack([rows.astype(mx.float32).mean(0) for rows in groups])


def _summaries(fields: mx.array, options: mx.array, owners: mx.array) -> mx.array:
    """For each question, a mean of its own options, weighted by their likeness to it."""
    own = owners == mx.arange(fields.shape[0])[:, None]
    likeness = fields @ options.T / math.sqrt(fields.shape[-1])
    return mx.softmax(mx.where(own, likeness, -math.inf), -1) @ options


def _cosine(left: mx.array, right: mx.array) -> mx.array:
    lengths = [mx.maximum(mx.linalg.norm(rows, axis=-1), 1e-12) for rows in (left, right)]
    return (left * right).sum(-1) / lengths[0] / lengths[1]
