"""Which chunks may share a pass. Some of mlx-lm's models silently get a mixed batch wrong.

The lists come from comparing batched passes with single ones, on a tiny model of each architecture.
"""

from collections import defaultdict
from collections.abc import Sequence

from gramway.engine.backend import Chunk

# These take one position or one mask for a whole batch, or have caches that don't merge.
ALONE = {"afm7", "deepseek_v41", "gemma2", "gpt_bigcode", "llama4", "phi3small", "plamo"}
# Among the models with a recurrent state, only these are known to keep padding out of that state.
PADDED = {
    *("baichuan_m1", "bailing_hybrid", "falcon_h1", "gear", "granitemoehybrid", "kimi_k3"),
    *("kimi_linear", "lfm2", "lfm2-vl", "lfm2_moe", "mamba2", "plamo2", "qwen3_5", "qwen3_5_moe"),
    *("qwen3_next", "recurrent_gemma", "rwkv7"),
}


def passes(chunks: Sequence[Chunk], architecture: str, *, recurrent: bool) -> list[list[Chunk]]:
    if architecture in ALONE:
        return [[chunk] for chunk in chunks]
    pads = not recurrent or architecture in PADDED
    by_length = defaultdict(list)
    for chunk in chunks:
        by_length[0 if pads else len(chunk.tokens)].append(chunk)
    return list(by_length.values())
