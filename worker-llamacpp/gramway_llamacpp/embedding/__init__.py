"""Embedding models on llama.cpp, which pools each input's tokens into one vector."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace

import llama_cpp as lib
import numpy as np

from gramway.engine.backend import DEFAULT_CONTEXT, BackendOptions
from gramway.engine.embedding.model import Vectors
from gramway.engine.preview import Needs
from gramway.engine.sizing import Size
from gramway.errors import SetupError
from gramway.models.embedding import Recipe, recipe_in
from gramway.protocol import Pooling, VectorShape
from gramway_llamacpp import native
from gramway_llamacpp.device import check_placement, describe
from gramway_llamacpp.embedding.tokenizer import tokenizer_of
from gramway_llamacpp.footprint import footprints
from gramway_llamacpp.model import Model
from gramway_llamacpp.parameters import common_parameters
from gramway_llamacpp.resolve import Located

DEFAULT_SLOTS = 32
# Attention is computed across a whole pass, with a mask between its inputs. So a larger pass is no
# quicker.
CPU_BATCH, GPU_BATCH = 512, 2048

_POOLINGS: dict[Pooling, int] = {
    "mean": lib.LLAMA_POOLING_TYPE_MEAN,
    "cls": lib.LLAMA_POOLING_TYPE_CLS,
    "last": lib.LLAMA_POOLING_TYPE_LAST,
}
# These are not refused, since `gramway up` gives them to all of its models.
_UNUSED_FLAGS = ("kv_tokens", "kv_type", "kv_layout", "mtp", "cpu_moe")


def recipe_of(found: Located, header: Model) -> Recipe | None:
    """How the model makes embeddings, or None if it isn't an embedding model.

    A checkpoint has the whole recipe. A GGUF only says how it pools.
    """
    if found.checkpoint and (recipe := recipe_in(found.checkpoint, found.path.stem)):
        return recipe
    number = _setting(header, "pooling_type")
    return next((Recipe(name) for name, each in _POOLINGS.items() if str(each) == number), None)


def shape_of(model: Model, recipe: Recipe) -> VectorShape:
    """It needs only the model's header."""
    width = _setting(model, "embedding_length_out") or _setting(model, "embedding_length")
    return VectorShape(int(width), recipe.pooling, recipe.normalized)


def is_causal(model: Model) -> bool:
    """Whether a token sees only those before it."""
    return _setting(model, "attention.causal") != "false"


def without_unused_flags(options: BackendOptions) -> BackendOptions:
    return replace(options, kv_tokens=None, kv_type=None, kv_layout=None, mtp=False, cpu_moe=False)


def needs(outline: Model, options: BackendOptions, recipe: Recipe, shrinkage: float) -> Needs:
    options.refuse("chat_template", "draft_model", reason="doesn't apply to an embedding model.")
    options = without_unused_flags(options)
    check_placement(options, len(outline.gpus), has_experts=False)
    context = _open(outline, options, recipe, size := _size(outline, options, recipe))
    taken = {device: each.shrunk(shrinkage) for device, each in footprints(context).items()}
    lib.llama_free(context)
    return Needs(size, taken)


class LlamaEmbedder:
    def __init__(self, found: Located, given: BackendOptions, recipe: Recipe) -> None:
        options = without_unused_flags(given)
        self._model = model = Model(found.path, options, adds_space=True)
        self.vocabulary, self.opening, self.closing = tokenizer_of(model, recipe)
        size = _size(model, options, recipe)
        self.slots, self.context, self.batch = size.slots, size.context, _batch(model)
        if self.context <= len(self.opening) + len(self.closing):
            raise SetupError(f"--context {self.context} leaves no room for a text.")
        self.shape = shape_of(model, recipe)
        self._context = _open(model, options, recipe, size)
        self._tokens = lib.llama_batch_ext_init(self._context)
        about = describe(model, options, footprints(self._context))
        self.description = replace(about, warnings=about.warnings + _warnings(given, recipe))

    def embed(self, inputs: Sequence[Sequence[int]]) -> Vectors:
        if max(map(len, inputs)) > self.context:  # llama.cpp would abort the process.
            raise ValueError(f"An input doesn't fit a context of {self.context}")
        if memory := lib.llama_get_memory(self._context):
            lib.llama_memory_clear(memory, False)
        vectors = np.empty((len(inputs), self.shape.dimensions), np.float32)
        placed = [(slot, *each) for slot, own in enumerate(inputs) for each in enumerate(own)]
        most = lib.llama_n_batch(self._context)
        # There is only one part, except with last-token pooling.
        for start in range(0, len(placed), most):
            self._process(part := placed[start : start + most])
            for slot in {slot for slot, _, _ in part}:
                if not (pooled := lib.llama_get_embeddings_seq(self._context, slot)):
                    raise RuntimeError(f"llama.cpp gave no output: {native.recent_errors()}")
                vectors[slot] = np.ctypeslib.as_array(pooled, vectors.shape[1:])
        return vectors

    def _process(self, placed: list[tuple[int, int, int]]) -> None:
        batch = self._tokens
        lib.llama_batch_ext_clear(batch)
        for index, (slot, position, token) in enumerate(placed):
            if lib.llama_batch_ext_add_token(batch, slot, token) != index:
                raise RuntimeError(f"llama.cpp refused token {token}")
            lib.llama_batch_ext_set_pos(batch, index, ctypes.byref(lib.llama_pos(position)))
            lib.llama_batch_ext_set_output_embd(batch, index, True)
        if status := lib.llama_process(self._context, lib.LLAMA_PROCESS_TYPE_DECODE, batch):
            raise RuntimeError(f"llama.cpp failed to embed ({status}): {native.recent_errors()}")


def _size(model: Model, options: BackendOptions, recipe: Recipe) -> Size:
    """--context is capped at the model's own limit, since it may be meant for another model."""
    own = min(model.trained, recipe.most_tokens or model.trained)
    slots, context = options.slots or DEFAULT_SLOTS, min(options.context or DEFAULT_CONTEXT, own)
    return Size(slots, context, slots * context)


def _batch(model: Model) -> int:
    return GPU_BATCH if model.gpus else CPU_BATCH


def _open(model: Model, options: BackendOptions, recipe: Recipe, size: Size) -> lib.llama_context_p:
    parameters = common_parameters(model, options)
    parameters.embeddings, parameters.pooling_type = True, _POOLINGS[recipe.pooling]
    parameters.n_seq_max, parameters.kv_unified = size.slots, True
    parameters.n_ctx = max(size.context, _batch(model))
    # A language model also computes logits for every token, so it reads a long input in parts.
    in_parts = is_causal(model) and recipe.pooling == "last"
    parameters.n_batch = parameters.n_ubatch = CPU_BATCH if in_parts else parameters.n_ctx
    context: lib.llama_context_p | None = lib.llama_init_from_model(model.handle, parameters)
    if not context:
        reason = f"llama.cpp can't run {model.path.name}: {native.recent_errors()}"
        raise SetupError(f"{reason}. Try a smaller --context, or fewer --slots.")
    return context


def _setting(model: Model, key: str) -> str:
    return model.metadata(f"{model.metadata('general.architecture')}.{key}")


def _warnings(options: BackendOptions, recipe: Recipe) -> tuple[str, ...]:
    unused = [name.replace("_", "-") for name in _UNUSED_FLAGS if getattr(options, name)]
    warnings = [f"--{flag} has no effect on an embedding model." for flag in unused]
    if recipe.prompt:
        warnings.append(f"This model expects {recipe.prompt!r} before each text. Add it yourself.")
    return tuple(warnings)
