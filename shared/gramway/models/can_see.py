"""`python -m gramway.models.can_see MODEL...` succeeds if one of them has an image encoder.

`make up` asks this before it installs what MLX needs for images. Only config.json is downloaded.
"""

import json
import sys

from gramway.errors import SetupError
from gramway.models.sources import find
from gramway.names import split_quantization


def can_see(model: str) -> bool:
    try:
        source = find(split_quantization(model)[0])
        if "config.json" not in source.files or "joint_head.safetensors" in source.files:
            return False  # A decision model keeps its base model's settings, but reads only text.
        with source.outline(["config.json"]) as folder:
            return bool(json.loads((folder / "config.json").read_bytes()).get("vision_config"))
    except (SetupError, ValueError):  # The worker will say what is wrong.
        return False


if __name__ == "__main__":
    sys.exit(not any(map(can_see, sys.argv[1:])))
