"""Keep slowly built test models from one run to the next."""

import shutil
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from gramway.cache import cache_folder
from gramway.engine.identity import content_hash

BUILDERS = [Path(__file__).with_name(f"{name}.py") for name in ("checkpoints", "clef", "seeing")]


def copy_of(build, folder, *arguments):
    """Fill `folder` with what `build(folder, *arguments)` writes. It is built only once."""
    releases = map(version, ("llama-cpp-python", "torch", "transformers"))
    key = content_hash(BUILDERS, build.__module__, build.__name__, *releases)
    kept = cache_folder("test-material") / f"models-{key}"
    with FileLock(kept.with_suffix(".lock")):
        if not (done := kept.with_suffix(".done")).exists():
            shutil.rmtree(kept, ignore_errors=True)
            build(kept, *arguments)
            done.touch()
    return shutil.copytree(kept, folder)
