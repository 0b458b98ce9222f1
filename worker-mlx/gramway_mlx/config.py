"""Put a checkpoint's settings where mlx-lm and mlx-vlm look for them.

transformers 5 saves some under new names. Most of MLX's models would ignore those, take a default
in their place, and answer wrongly.
"""

from typing import Any

Config = dict[str, Any]


def respelled(config: Config) -> Config:
    """Add the old names of renamed settings. No existing setting is changed."""
    config = _with_rope(config)
    if not (text := config.get("text_config")):
        return config
    text = _with_rope(text)
    if config["model_type"].startswith("qwen") and "tie_word_embeddings" in config:
        text = {"tie_word_embeddings": config["tie_word_embeddings"]} | text
    if config["model_type"].startswith("gemma") and "vocab_size" in text:
        config = {"vocab_size": text["vocab_size"]} | config
    if tower := config.get("vision_config"):
        config = config | {"vision_config": _with_rope(tower)}
    return config | {"text_config": text}


def architecture(config: Config) -> str:
    """Its `model_type`, except that transformers calls Pixtral a LLaVA."""
    tower = (config.get("vision_config") or {}).get("model_type")
    is_pixtral = (config["model_type"], tower) == ("llava", "pixtral")
    return "pixtral" if is_pixtral else str(config["model_type"])


def _with_rope(config: Config) -> Config:
    rope, added = config.get("rope_parameters") or {}, {}
    if config.get("model_type") == "gemma3_text" and "full_attention" in rope:
        added["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        rope = rope["full_attention"]
    added |= {name: rope[name] for name in ("rope_theta", "partial_rotary_factor") if name in rope}
    kind = rope.get("rope_type") or rope.get("type", "default")
    if kind != "default" or "mrope_section" in rope:
        added["rope_scaling"] = rope | {"type": kind}
    return config | {name: value for name, value in added.items() if config.get(name) is None}
