"""Tiny random checkpoints that can see, one for each way of placing an image in a prompt."""

import json

import numpy as np
import safetensors.torch
import torch
import transformers
from PIL import Image

from tests.support.checkpoints import configure, run_converter
from tests.support.processes import SMALL_MODEL

WINDOW = 24  # Gemma's. As in the published models, it is longer than a tile.
_FIRST_MARKER = 49152  # SmolLM2's vocabulary ends here.
_TEXT = {
    "vocab_size": 49280,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
_TOWER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "patch_size": 8,
}
_QWEN_TOWER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "out_hidden_size": 64,
    "depth": 2,
    "num_heads": 2,
    "patch_size": 8,
}
_HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def _ids(*names):
    """Settings that give the ids of the first markers."""
    return {name: token for token, name in enumerate(names, _FIRST_MARKER)}


def _idefics3():
    """An image is cut into up to 3 by 3 tiles of 4 tokens, and one more shows all of it."""
    text = {"model_type": "llama", "architectures": ["VLlama3ForCausalLM"]}
    config = transformers.Idefics3Config(
        text_config=_TEXT | text | {"tie_word_embeddings": False},
        vision_config=_TOWER | {"image_size": 32},
        scale_factor=2,
        pad_token_id=0,
        **_ids("image_token_id"),
    )
    processor = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 96}, max_image_size={"longest_edge": 32}
    )
    cells = [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)]
    return config, processor, ["<image>", "<fake_token_around_image>", "<global-img>", *cells]


def _qwen(config_class, text, tower, **rope):
    """An image is one tile, with a token for each 16 by 16 pixels and positions in a grid."""
    config = config_class(
        text_config=_TEXT | text | {"rope_parameters": {"rope_type": "default", **rope}},
        vision_config=_QWEN_TOWER | tower,
        **_ids("image_token_id", "vision_start_token_id", "vision_end_token_id", "video_token_id"),
    )
    processor = transformers.Qwen2VLImageProcessorPil(
        size={"shortest_edge": 8 * 16 * 16, "longest_edge": 64 * 16 * 16}, patch_size=8, **_HALVES
    )
    markers = ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<|video_pad|>"]
    return config, processor, markers


def _qwen2_5_vl():
    tower = {"window_size": 32, "fullatt_block_indexes": [1]}
    rope = {"rope_theta": 100.0, "mrope_section": [4, 6, 6]}
    return _qwen(transformers.Qwen2_5_VLConfig, {}, tower, **rope)


def _qwen3_vl():
    """The tower's inner layers add to the language model's first layers too."""
    tower = {"num_position_embeddings": 16, "deepstack_visual_indexes": [0, 1]}
    rope = {"rope_theta": 100.0, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
    return _qwen(transformers.Qwen3VLConfig, {"num_hidden_layers": 3}, tower, **rope)


def _qwen3_5():
    """Three of its four layers are recurrent."""
    text = {
        "num_hidden_layers": 4,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
    }
    rope = {"rope_theta": 100.0, "mrope_section": [3, 3, 2], "partial_rotary_factor": 0.5}
    return _qwen(transformers.Qwen3_5Config, text, {"num_position_embeddings": 16}, **rope)


def _gemma3():
    """An image is one tile of 16 tokens, which attend to each other."""
    text = {"num_hidden_layers": 6, "sliding_window": WINDOW, "query_pre_attn_scalar": 32}
    text["vocab_size"] = 49172  # llama.cpp's converter drops the rows past the tokenizer's.
    config = transformers.Gemma3Config(
        text_config=_TEXT | text,
        vision_config=_TOWER | {"image_size": 64, "vision_use_head": False},
        mm_tokens_per_image=16,
        **_ids("image_token_index", "boi_token_index", "eoi_token_index"),
    )
    processor = transformers.Gemma3ImageProcessorPil(
        size={"height": 64, "width": 64}, image_seq_length=16
    )
    return config, processor, ["<image_soft_token>", "<start_of_image>", "<end_of_image>"]


def _gemma4():
    """A tile has up to 70 tokens, which attend to each other only in the sliding layers."""
    text = {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "sliding_window": 4 * WINDOW,
        "global_head_dim": 32,
        "vocab_size_per_layer_input": _TEXT["vocab_size"],
        "hidden_size_per_layer_input": 8,
        "use_bidirectional_attention": "vision",
        "final_logit_softcapping": 30.0,
    }
    tower = {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 256}
    config = transformers.Gemma4Config(
        text_config=_TEXT | text,
        vision_config=_TOWER | tower | {"pooling_kernel_size": 2},
        **_ids("image_token_id", "boi_token_id", "eoi_token_id"),
    )
    processor = transformers.Gemma4ImageProcessorPil(
        patch_size=8, pooling_kernel_size=2, max_soft_tokens=70
    )
    return config, processor, ["<|image|>", "<|image>", "<image|>"]


def _mistral3():
    """A token stands for 16 by 16 pixels, and a marker ends each row of them."""
    tower = {"model_type": "pixtral", "image_size": 96, "hidden_act": "silu"}
    config = transformers.Mistral3Config(
        text_config=_TEXT | {"model_type": "mistral", "sliding_window": None},
        vision_config=_TOWER | tower,
        tie_word_embeddings=False,
        **_ids("image_token_index"),
    )
    processor = transformers.PixtralImageProcessorPil(size={"longest_edge": 96}, patch_size=8)
    return config, processor, ["[IMG]", "[IMG_BREAK]", "[IMG_END]"]


FAMILIES = {
    "idefics3": _idefics3,
    "qwen2_5_vl": _qwen2_5_vl,
    "qwen3_vl": _qwen3_vl,
    "qwen3_5": _qwen3_5,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "mistral3": _mistral3,
}

_CONVERT = """
import sys
from convert_hf_to_gguf import main
for folder in sys.argv[1:]:
    for name, flags in (("model", []), ("mmproj", ["--mmproj"])):
        sys.argv[1:] = [folder, "--outtype", "f32", "--outfile", f"{folder}/{name}-F32.gguf"]
        sys.argv += flags or ["--no-mtp"] * folder.endswith("qwen3_5")
        main()
"""


def save(family, folder):
    """With SmolLM2's tokenizer and template. Returns transformers' model and image processor."""
    config, processor, markers = FAMILIES[family]()
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    for name, weights in model.named_parameters():
        if "language_model" not in name and "text_model" not in name and weights.ndim > 1:
            # transformers starts some of these at zero, and then every image looks the same.
            torch.nn.init.normal_(weights, std=weights[0].numel() ** -0.5)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    tokenizer = transformers.TokenizersBackend.from_pretrained(SMALL_MODEL)
    tokenizer.add_tokens(markers, special_tokens=True)
    tokenizer.save_pretrained(folder)
    _as_published(family, folder)
    return model, processor


def _as_published(family, folder):
    """transformers now saves a few things in ways that other programs don't read."""
    if family == "gemma3":
        tensors = safetensors.torch.load_file(folder / "model.safetensors")
        old, new = "vision_tower.", "vision_tower.vision_model."
        renamed = {name.replace(old, new): tensor for name, tensor in tensors.items()}
        safetensors.torch.save_file(renamed, folder / "model.safetensors")
    if family == "gemma4":
        text = json.loads((folder / "config.json").read_text())["text_config"]
        configure(folder, text_config=text | {"global_head_dim": text["head_dim"]})


def save_all(root, llama_source, families=("idefics3", "qwen3_vl", "gemma3")):
    """By family, a folder that also holds llama.cpp's model-F32.gguf and mmproj-F32.gguf."""
    folders = {family: root / family for family in families}
    for family, folder in folders.items():
        save(family, folder)
    run_converter(llama_source, _CONVERT, *folders.values())
    return folders


def picture(width, height, seed=0):
    """Blotches of colour."""
    colours = np.random.default_rng(seed).integers(256, size=(6, 6, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC)
