"""The engine's backend contract, on mlx-lm."""

from dataclasses import replace
from importlib.metadata import version

import mlx.core as mx
import psutil

from gramway.engine.backend import (
    CPU_BATCH,
    GPU_BATCH,
    BackendOptions,
    Capabilities,
    Description,
    Drafter,
)
from gramway.engine.identity import content_hash
from gramway.engine.prompt.template import compile_template
from gramway.engine.sizing import (
    HOST,
    Footprint,
    Footprints,
    Ladder,
    Size,
    choose,
    summary,
    together,
)
from gramway.engine.vision import Vision
from gramway.models.sampling import recommended
from gramway_mlx.memory import Memory
from gramway_mlx.model import Model, outline
from gramway_mlx.vision import find_encoder
from gramway_mlx.vision.encoder import Encoder

STATE_FORMAT = 3


class Mlx(Memory):
    drafter: Drafter | None = None
    vision: Vision | None

    def __init__(self, model: Model, options: BackendOptions) -> None:
        encoder, blind = find_encoder(model, options)
        super().__init__(model.network)
        self.chat_template = model.chat_template(options)
        self.vocabulary = model.vocabulary(self.width)
        size, taken = fit(model, self, encoder, options)
        self.vision = encoder
        if encoder:
            encoder.read_weights()
        batch = max(GPU_BATCH if _on_gpu() else CPU_BATCH, 2 * size.slots)
        recurrent, window = self._layers.recurrent, self._layers.window
        # A window forgets older tokens, though never those that the last chunk needed.
        truncates = not recurrent and (window or size.context) >= size.context
        rollback = 0 if recurrent else batch
        self.capabilities = Capabilities(
            size.slots, size.context, size.kv_tokens, batch, truncates, truncates, rollback
        )
        about = describe(model, options)
        self.description = replace(
            about,
            warnings=about.warnings + blind,
            runtime=f"{about.runtime}, {encoder.runtime}" if encoder else about.runtime,
            kv_cache="allocated as it fills",
            memory=summary(taken),
        )


def fit(
    model: Model, memory: Memory, encoder: Encoder | None, options: BackendOptions
) -> tuple[Size, Footprints]:
    """The size that fits, and its memory including the draft model. Reads no weights."""
    compile_template(model.chat_template(options), "chat")
    parts = [memory]
    if options.draft_model:
        with outline(options.draft_model) as (draft, _):
            parts.append(Memory(draft.network))
    free = {device(): _gpu_memory() if _on_gpu() else psutil.virtual_memory().total}

    def measure(size: Size) -> Footprints:
        tower = {device(): Footprint(encoder.weights_bytes if encoder else 0)}
        return together(tower, *({device(): part.footprint(size)} for part in parts))

    size = choose(Ladder(options, model.trained_context(), pooled=True), measure, free)
    return size, measure(size)


def device() -> str:
    """The name of the device whose memory the model takes."""
    return "GPU" if _on_gpu() else HOST


def describe(model: Model, options: BackendOptions) -> Description:
    warnings = []
    if not _on_gpu():
        warnings.append("MLX is slow on a CPU. --backend llamacpp is many times as fast.")
    if options.threads or options.gpu_layers != -1:
        warnings.append("MLX ignores --threads and --gpu-layers.")
    name = str(mx.device_info()["device_name"]) if _on_gpu() else "CPU"
    runtime = f"{version('mlx-lm')}, {STATE_FORMAT}"
    weights = content_hash([], model.weights, options.chat_template)
    return Description(
        "mlx",
        weights if options.chat_template else model.weights,
        model.summary,
        name,
        tuple(warnings),
        runtime,
        sampling=recommended(model.folder),
    )


def _gpu_memory() -> int:
    """What macOS lets its GPU use. Other kinds of GPU report only their total."""
    about = mx.device_info()
    return int(about.get("max_recommended_working_set_size") or about["total_memory"])


def _on_gpu() -> bool:
    return mx.default_device().type == mx.gpu
