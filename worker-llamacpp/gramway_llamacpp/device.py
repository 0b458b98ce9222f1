"""What a model runs on, and what the operator is told about it."""

import os

import llama_cpp
import psutil

from gramway.engine.backend import BackendOptions, Description
from gramway.engine.identity import content_hash
from gramway.engine.sizing import Footprints, summary
from gramway.errors import SetupError
from gramway_llamacpp import native
from gramway_llamacpp.model import Model
from gramway_llamacpp.resolve import shards


def describe(model: Model, options: BackendOptions, taken: Footprints) -> Description:
    gpus, threads = list(map(native.gpu_description, model.gpus)), thread_count(options)
    return Description(
        "llamacpp",
        content_hash(shards(model.path), *filter(None, [options.chat_template])),
        f"{model.path.name} ({model.description()})",
        ", ".join(gpus) or f"CPU, {threads} thread{'s' * (threads > 1)}",
        () if gpus else _unused_gpu(options),
        llama_cpp.__version__,
        model.temperatures(),
        memory=summary(taken),
    )


def check_placement(options: BackendOptions, gpus: int, *, has_experts: bool) -> None:
    """Refuse the flags that place weights, where llama.cpp would ignore them."""
    if not gpus:
        options.refuse("cpu_moe", "tensor_split", reason="needs a GPU, and none is in use.")
    if not has_experts:
        options.refuse("cpu_moe", reason="needs a mixture of experts, and this model has none.")
    if options.tensor_split and len(options.tensor_split) != gpus:
        given = len(options.tensor_split)
        raise SetupError(f"--tensor-split needs a share for each GPU: {gpus}, and not {given}.")


def on_cuda(gpus: list[str]) -> bool:
    return any(name.startswith("CUDA") for name in gpus)


def thread_count(options: BackendOptions) -> int:
    if hasattr(os, "sched_getaffinity"):
        usable = len(os.sched_getaffinity(0))
    else:
        usable = os.cpu_count() or 1
    return options.threads or min(psutil.cpu_count(logical=False) or usable, usable)


def _unused_gpu(options: BackendOptions) -> tuple[str, ...]:
    if not native.machine_has_gpu():
        return ()
    if not options.gpu_layers:
        return ("This machine's GPU is unused, since --gpu-layers is 0.",)
    cause = "llama.cpp was built without it, or can't use its driver"
    return (f"This machine's GPU is unused: {cause}. See docs/reference/memory.md.",)
