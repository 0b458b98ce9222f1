"""Find the size that fits this machine, before any weights are read."""

from contextlib import ExitStack, closing
from functools import cache, partial

from gramway.engine.backend import BackendOptions
from gramway.engine.sizing import (
    Footprint,
    Footprints,
    Ladder,
    Size,
    choose,
    for_draft,
    together,
)
from gramway.errors import SetupError
from gramway_llamacpp import native
from gramway_llamacpp.context import Context
from gramway_llamacpp.footprint import footprints
from gramway_llamacpp.model import Model
from gramway_llamacpp.parameters import drafting, generating, kv_layout
from gramway_llamacpp.resolve import resolve
from gramway_llamacpp.sight import Sight


def fit(
    outline: Model, options: BackendOptions, sight: Sight, shrinkage: float = 1
) -> tuple[Size, Footprints]:
    """Return the size, and its memory including the image encoder, draft model and MTP layers.

    `shrinkage` is the share of the outline's weights that is left once they are quantized.
    """
    if options.mtp and not outline.next_token_layers:
        raise SetupError(f"{outline.path.name} has no next-token layers. Remove --mtp.")
    ladder = Ladder(options, outline.trained, kv_layout(options, outline.gpus) == "unified")
    with ExitStack() as stack:
        draft = None
        if name := options.draft_model:
            draft = Model(resolve(name), for_draft(options, ladder.usual()), outline=True)
            stack.callback(draft.close)
        measure = cache(partial(_measure, outline, draft, options, sight, shrinkage))
        advice = _advice(outline, options, sight)
        size = choose(ladder, measure, native.free_memory(outline.gpus), advice)
        return size, measure(size)


def _measure(
    model: Model,
    draft: Model | None,
    options: BackendOptions,
    sight: Sight,
    shrinkage: float,
    size: Size,
) -> Footprints:
    with closing(Context(model, generating(model, options, size, sight.whole_tile))) as context:
        taken = footprints(context.handle)
    parts: list[Footprints] = [{name: own.shrunk(shrinkage) for name, own in taken.items()}]
    if options.mtp:
        with closing(Context(model, drafting(model, options, size))) as context:
            # The MTP layers' weights were already counted with the model's.
            layers = footprints(context.handle).items()
            parts.append({name: Footprint(0, own.kv_cache, own.compute) for name, own in layers})
    if draft:
        parts.append(_measure(draft, None, for_draft(options, size), Sight(), 1, size))
    return together(*parts, sight.memory)


def _advice(model: Model, options: BackendOptions, sight: Sight) -> str:
    ways = [] if options.kv_type in ("q8_0", "q4_0") else ["--kv-type q8_0 shrinks the KV cache."]
    if model.gpus:
        ways.append("--gpu-layers leaves some layers on the CPU.")
    if model.gpus and model.has_experts() and not options.cpu_moe:
        ways.append("--cpu-moe leaves the experts there.")
    if sight.path:
        ways.append("--text-only leaves out the image encoder.")
    return " ".join(ways)
