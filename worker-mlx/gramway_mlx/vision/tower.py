"""Load the part of mlx-vlm's model that encodes images: the vision tower and its projector."""

from copy import deepcopy
from typing import Any

import mlx.core as mx
from mlx_lm.utils import dequantize_model
from mlx_vlm import utils

from gramway_mlx.config import Config, architecture
from gramway_mlx.model import WEIGHTS, Model

_UNUSED = ("language_model", "audio_tower", "embed_audio")


def load_tower(model: Model) -> Any:
    """MLX reads the weights only when they are first computed with."""
    config = settings_for_mlx_vlm(model.config)
    module, _ = utils.get_model_and_args(config)
    settings = module.ModelConfig.from_dict(config)
    settings = utils.update_module_configs(settings, module, config, ["text", "vision", "audio"])
    tower = module.Model(settings)
    weights: dict[str, Any] = {}
    for file in model.folder.glob(WEIGHTS):
        weights.update(mx.load(file))  # type: ignore[arg-type]
    weights = utils.sanitize_weights(tower, weights)
    weights = utils.sanitize_weights(module.VisionModel, weights, settings.vision_config)
    for name in _UNUSED:
        tower.pop(name, None)
    own = {name: array for name, array in weights.items() if name.partition(".")[0] in tower}
    utils.load_model_weights(tower, config, own, model.folder, lazy=True)
    if config["model_type"] == "gemma4":
        # It casts the pixels to this layer's type, which is an integer if the layer is quantized.
        dequantize_model(tower.vision_tower.patch_embedder)
    tower.set_dtype(model.dtype)
    return tower


def settings_for_mlx_vlm(given: Config) -> Config:
    # mlx-vlm looks for Qwen2's text settings at the top level.
    config: Config = deepcopy(given.get("text_config", {}) | given)
    config["model_type"] = architecture(given)
    if config["model_type"].startswith("qwen"):
        config["vision_config"]["model_type"] = config["model_type"]
    if "mm_tokens_per_image" in config:  # Gemma 3's.
        config["text_config"]["mm_tokens_per_image"] = config["mm_tokens_per_image"]
    if config["model_type"] == "smolvlm":
        config["vision_config"].setdefault("num_attention_heads", 16)  # mlx-vlm's default is 18.
    return config
