"""Image input, with the image encoders of mlx-vlm.

The language model is still mlx-lm's, so text and images take the same path through the same caches.
Only `tower.py` imports mlx-vlm, and only for a model that has an encoder.
"""

from importlib.util import find_spec

from gramway.engine.backend import BackendOptions
from gramway.errors import SetupError
from gramway_mlx import idefics3
from gramway_mlx.config import architecture
from gramway_mlx.model import Model
from gramway_mlx.vision.encoder import Encoder
from gramway_mlx.vision.families import FAMILIES

_INSTALL = "Install Gramway's extra [mlx-vision] (in a clone: make mlx-vision)."


def find_encoder(model: Model, options: BackendOptions) -> tuple[Encoder | None, tuple[str, ...]]:
    """The model's image encoder, or a warning if it has one that can't be used.

    It reads no weights. Call it only once for a model, since it may add to the network.
    """
    if options.text_only or not model.config.get("vision_config"):
        return None, ()
    if (kind := architecture(model.config)) not in FAMILIES:
        reason = f"The MLX backend has no image encoder for {kind}. Try --backend llamacpp."
    elif not find_spec("mlx_vlm"):
        reason = f"It needs mlx-vlm. {_INSTALL}"
    else:
        try:
            return Encoder(model, FAMILIES[kind]), ()
        except Exception as error:  # Each architecture fails in its own way.
            reason = f"Its image encoder did not load: {repr(error)[:300]}"
    message = f"{model.summary} can't see images. {reason}"
    # These are only ever chosen for images, unlike a Gemma, so fail rather than warn.
    if kind in idefics3.MODEL_TYPES:
        raise SetupError(f"{message} To serve it without images, add --text-only.")
    return None, (message,)
