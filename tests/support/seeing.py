"""Tiny random checkpoints that can see, one for each way of placing an image in a prompt."""

import json

import numpy as np
import safetensors.torch
import tokenizers
import torch
import transformers
from PIL import Image

from tests.support.checkpoints import configure, run_converter
from tests.support.processes import SMALL_MODEL

WINDOW = 24  # Gemma's. As in the published models, it is longer than a tile.
# By marker, the setting that holds its id.
_SETTINGS = {
    **dict.fromkeys(("<image>", "<|image_pad|>", "<|image|>"), "image_token_id"),
    **dict.fromkeys(("<image_soft_token>", "[IMG]"), "image_token_index"),
    "<|vision_start|>": "vision_start_token_id",
    "<|vision_end|>": "vision_end_token_id",
    "<|video_pad|>": "video_token_id",
    "<start_of_image>": "boi_token_index",
    "<end_of_image>": "eoi_token_index",
    "<|image>": "boi_token_id",
    "<image|>": "eoi_token_id",
}
_TEXT = {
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
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
_HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def _idefics3(config_class=transformers.Idefics3Config):
    """An image is cut into up to 3 by 3 tiles of 4 tokens, and one more shows all of it."""
    text = {"model_type": "llama", "architectures": ["VLlama3ForCausalLM"]}
    config = config_class(
        text_config=_TEXT | text | {"tie_word_embeddings": False},
        vision_config=_TOWER | {"image_size": 32},
        scale_factor=2,
        pad_token_id=0,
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
    )
    processor = transformers.Qwen2VLImageProcessorPil(
        size={"shortest_edge": 8 * 16 * 16, "longest_edge": 64 * 16 * 16}, patch_size=8, **_HALVES
    )
    markers = ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<|video_pad|>"]
    return config, processor, markers


def _qwen2_vl():
    rope = {"rope_theta": 100.0, "mrope_section": [4, 6, 6]}
    return _qwen(transformers.Qwen2VLConfig, {}, {"embed_dim": 32, "hidden_size": 64}, **rope)


def _qwen2_5_vl():
    tower = {"window_size": 32, "fullatt_block_indexes": [1]}
    rope = {"rope_theta": 100.0, "mrope_section": [4, 6, 6]}
    return _qwen(transformers.Qwen2_5_VLConfig, {}, tower, **rope)


def _qwen3_vl(config_class=transformers.Qwen3VLConfig, **more):
    """The tower's inner layers add to the language model's first layers too."""
    tower = {"num_position_embeddings": 16, "deepstack_visual_indexes": [0, 1]}
    rope = {"rope_theta": 100.0, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
    return _qwen(config_class, {"num_hidden_layers": 3, **more}, tower, **rope)


def _qwen3_5(config_class=transformers.Qwen3_5Config, **more):
    """Three of its four layers are recurrent."""
    text = {
        "num_hidden_layers": 4,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
    }
    rope = {"rope_theta": 100.0, "mrope_section": [3, 3, 2], "partial_rotary_factor": 0.5}
    return _qwen(config_class, text | more, {"num_position_embeddings": 16}, **rope)


def _gemma3():
    """An image is one tile of 16 tokens, which attend to each other."""
    text = {"num_hidden_layers": 6, "sliding_window": WINDOW, "query_pre_attn_scalar": 32}
    config = transformers.Gemma3Config(
        text_config=_TEXT | text,
        vision_config=_TOWER | {"image_size": 64, "vision_use_head": False},
        mm_tokens_per_image=16,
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
        "vocab_size_per_layer_input": 49280,
        "hidden_size_per_layer_input": 8,
        "use_bidirectional_attention": "vision",
        "final_logit_softcapping": 30.0,
    }
    tower = {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 256}
    config = transformers.Gemma4Config(
        text_config=_TEXT | text,
        vision_config=_TOWER | tower | {"pooling_kernel_size": 2},
    )
    processor = transformers.Gemma4ImageProcessorPil(
        patch_size=8, pooling_kernel_size=2, max_soft_tokens=70
    )
    return config, processor, ["<|image|>", "<|image>", "<image|>"]


def _mistral3(config_class=transformers.Mistral3Config, **more):
    """A token stands for 16 by 16 pixels, and a marker ends each row of them."""
    tower = {"model_type": "pixtral", "image_size": 96, "hidden_act": "silu"}
    config = config_class(
        text_config=_TEXT | {"model_type": "mistral", "sliding_window": None},
        vision_config=_TOWER | tower,
        tie_word_embeddings=False,
        **more,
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
    "pixtral": lambda: _mistral3(
        transformers.LlavaConfig, vision_feature_layer=-1, vision_feature_select_strategy="full"
    ),
    "smolvlm": lambda: _idefics3(transformers.SmolVLMConfig),
    "qwen2_vl": _qwen2_vl,
    "qwen3_vl_moe": lambda: _qwen3_vl(
        transformers.Qwen3VLMoeConfig, **_EXPERTS, tie_word_embeddings=False
    ),
    "qwen3_5_moe": lambda: _qwen3_5(
        transformers.Qwen3_5MoeConfig, **_EXPERTS, shared_expert_intermediate_size=16
    ),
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


def save(family, folder, tokenizer=None):
    """By default with SmolLM2's tokenizer. Returns transformers' model and image processor."""
    config, processor, markers = FAMILIES[family]()
    tokenizer = tokenizer or transformers.TokenizersBackend.from_pretrained(SMALL_MODEL)
    tokenizer.add_tokens(markers, special_tokens=True)
    tokenizer.save_pretrained(folder)
    step = 1 if family == "gemma3" else 128  # llama.cpp's converter drops Gemma 3's padding.
    config.text_config.vocab_size = -(-len(tokenizer) // step) * step
    for marker in set(markers) & set(_SETTINGS):
        setattr(config, _SETTINGS[marker], tokenizer.convert_tokens_to_ids(marker))
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    for name, weights in model.named_parameters():
        if "language_model" not in name and "text_model" not in name and weights.ndim > 1:
            # transformers starts some of these at zero, and then every image looks the same.
            torch.nn.init.normal_(weights, std=weights[0].numel() ** -0.5)
    model.save_pretrained(folder, save_original_format=family != "qwen3_5_moe")
    processor.save_pretrained(folder)
    _as_published(family, folder)
    return model, processor


def _as_published(family, folder):
    """transformers now saves a few things in ways that other programs don't read."""
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    text = json.loads((folder / "config.json").read_text())["text_config"]
    if family == "gemma3":
        old, new = "vision_tower.", "vision_tower.vision_model."
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    if family == "qwen3_vl_moe":
        tensors |= {name: t.mT.contiguous() for name, t in tensors.items() if ".experts." in name}
        configure(folder, text_config=text | _EXPERTS | {"norm_topk_prob": True})
    if family == "gemma4":
        configure(folder, text_config=text | {"global_head_dim": text["head_dim"]})
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def save_all(root, llama_source, families=("idefics3", "qwen3_vl", "gemma3")):
    """By family, a folder that also holds llama.cpp's model-F32.gguf and mmproj-F32.gguf."""
    folders = {family: root / family for family in families}
    for family, folder in folders.items():
        save(family, folder)
    run_converter(llama_source, _CONVERT, *folders.values())
    return folders


def byte_tokenizer():
    """It loads far sooner than SmolLM2's, but llama.cpp's converter doesn't know it."""
    ends = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    pieces = ends + sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({p: i for i, p in enumerate(pieces)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    inner.add_special_tokens(ends)
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    return transformers.TokenizersBackend(
        tokenizer_object=inner, eos_token=ends[2], chat_template=template
    )


def picture(width, height, seed=0):
    """Blotches of colour."""
    colours = np.random.default_rng(seed).integers(256, size=(6, 6, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC)
