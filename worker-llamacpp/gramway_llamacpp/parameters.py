"""Turn the operator's options into the parameters of a llama.cpp context."""

import llama_cpp as lib

from gramway.engine.backend import CPU_BATCH, GPU_BATCH, BackendOptions
from gramway.engine.sizing import Size
from gramway_llamacpp.device import on_cuda, thread_count
from gramway_llamacpp.model import Model

# The same as llama-server's, which also computes a pass in parts of `GPU_BATCH` tokens.
CUDA_BATCH = 2048
# How many snapshots of a recurrent state to keep, so that wrong guesses can be undone.
SNAPSHOTS = 5
LOOKAHEAD = 64  # How many tokens the MTP layers may read ahead of the model, in each slot.

_KV_TYPES = {
    "f32": lib.GGML_TYPE_F32,
    "f16": lib.GGML_TYPE_F16,
    "bf16": 30,  # In enum ggml_type. The bindings have no name for it.
    "q8_0": lib.GGML_TYPE_Q8_0,
    "q4_0": lib.GGML_TYPE_Q4_0,
}


def kv_type(model: Model, options: BackendOptions) -> str:
    """The KV cache's data type. With f32 weights the default is f32, to avoid any rounding."""
    return options.kv_type or ("f32" if model.is_f32() else "f16")


def kv_layout(options: BackendOptions, gpus: list[str]) -> str:
    """On CUDA the default is llama-server's: split if the number of slots is given."""
    splits = on_cuda(gpus) and options.slots and not options.kv_tokens
    return options.kv_layout or ("split" if splits else "unified")


def batch_size(gpus: list[str], window: int) -> int:
    # With a sliding window, a pass must be computed in one part. A later part could evict tokens
    # that are needed to undo a wrong draft.
    if on_cuda(gpus) and not window:
        return CUDA_BATCH
    return GPU_BATCH if gpus else CPU_BATCH


def common_parameters(model: Model, options: BackendOptions) -> lib.llama_context_params:
    """The parameters that are the same for generating, deciding and embedding."""
    parameters: lib.llama_context_params = lib.llama_context_default_params()
    parameters.n_threads = parameters.n_threads_batch = thread_count(options)
    parameters.no_perf = True
    if kv_type(model, options) == "f32":  # Flash attention would round to 16 bits.
        parameters.flash_attn_type = lib.LLAMA_FLASH_ATTN_TYPE_DISABLED
    return parameters


def pass_size(model: Model, size: Size) -> int:
    # Twice the slots, so that a prompt is still read while all the other slots decode.
    return max(batch_size(model.gpus, model.window), 2 * size.slots)


def generating(
    model: Model, options: BackendOptions, size: Size, whole_tile: int = 0
) -> lib.llama_context_params:
    """The parameters for generating. `whole_tile` is the most image tokens in one chunk."""
    parameters = common_parameters(model, options)
    parameters.n_seq_max = size.slots
    parameters.n_batch = max(pass_size(model, size), whole_tile)
    parameters.n_ubatch = max(min(parameters.n_batch, GPU_BATCH), whole_tile)
    # If the cache were smaller than the batch, llama.cpp would shrink the batch, and then abort for
    # lack of outputs.
    parameters.n_ctx = max(size.kv_tokens, 2 * size.slots)
    if options.mtp:  # A recurrent state can only roll back to snapshots, which cost memory.
        parameters.n_rs_seq = SNAPSHOTS
    parameters.kv_unified = kv_layout(options, model.gpus) == "unified"
    parameters.swa_full = False
    parameters.type_k = parameters.type_v = _KV_TYPES[kv_type(model, options)]
    return parameters


def drafting(model: Model, options: BackendOptions, size: Size) -> lib.llama_context_params:
    """The parameters for the model's MTP layers."""
    parameters = generating(model, options, size)
    parameters.ctx_type, parameters.n_rs_seq = lib.LLAMA_CONTEXT_TYPE_MTP, 0
    parameters.n_ctx += size.slots * LOOKAHEAD
    return parameters
