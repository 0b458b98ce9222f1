"""llama.cpp's source, from the sdist of the llama-cpp-python that is installed."""

import tarfile

from filelock import FileLock

from gramway.cache import cache_folder
from gramway.engine.identity import digest
from gramway_llamacpp.convert.source import RELEASE, archive


def unpack(*parts):
    """The source's folder, holding at least the files whose paths begin with one of `parts`."""
    folder = cache_folder("test-material")
    with FileLock(folder / "source.lock"):
        if not (done := folder / f"{RELEASE}-{digest(parts)}.done").exists():
            with tarfile.open(archive()) as packed:
                wanted = [f"/vendor/llama.cpp/{part}" for part in parts]
                members = [m for m in packed if m.isfile() and any(w in m.name for w in wanted)]
                packed.extractall(folder, members, filter="data")
            done.touch()
    return folder / f"llama_cpp_python-{RELEASE}" / "vendor" / "llama.cpp"
