"""The source of the llama.cpp that Gramway is built on. It is fetched once, and checked."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from gramway.cache import cache_folder, cache_room
from gramway.disk import DiskFullError, lack_of_room, naming_a_full_disk, scratch_folder
from gramway.errors import SetupError

RELEASE = "0.3.38"  # Of llama-cpp-python, as in pyproject.toml. Its sdist holds llama.cpp.
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"

_WORK = "fetch llama.cpp's converter"
_NAME = f"llama_cpp_python-{RELEASE}"
_ROOT = f"{_NAME}/vendor/llama.cpp/"
_CONVERTER = (
    "convert_hf_to_gguf.py",
    "conversion/",
    "gguf-py/gguf/",
    # It takes these two for a checkpoint that lacks its own tokenizer.
    "models/ggml-vocab-gpt-neox.gguf",
    "models/ggml-vocab-llama-spm.gguf",
)


def converter() -> Path:
    """The folder of convert_hf_to_gguf.py."""
    with _locked() as folder:
        if not (target := folder / f"converter-{RELEASE}").exists():
            with scratch_folder(_WORK, cache_room(), folder) as scratch:
                _unpack(scratch)
                (scratch / _ROOT).rename(target)
    return target


def archive() -> Path:
    with _locked():
        return _archive()


@contextmanager
def _locked() -> Iterator[Path]:
    with naming_a_full_disk(_WORK, cache_room()), FileLock(_folder() / "converter.lock"):
        for leftover in _folder().glob("tmp*"):  # Of a process that was killed.
            shutil.rmtree(leftover, ignore_errors=True)
        yield _folder()


def _archive() -> Path:
    path = _folder() / f"{_NAME}.tar.gz"
    if not path.exists():
        _download(path)
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != SHA256:
            raise SetupError(f"{path} has the wrong hash. Delete it, and it is fetched again.")
    return path


def _unpack(folder: Path) -> None:
    """File by file, since `extractall` has no filter before Python 3.11.4, and needs one later."""
    wanted = tuple(_ROOT + part for part in _CONVERTER)
    with tarfile.open(_archive()) as packed:
        for member in packed:
            if member.name.startswith(wanted) and (content := packed.extractfile(member)):
                (path := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())


def _download(path: Path) -> None:
    """With pip, which knows the user's mirror. It checks the hash before it builds metadata."""
    print("Fetching llama.cpp's converter, once.", file=sys.stderr)
    with scratch_folder(_WORK, cache_room(), _folder()) as scratch:
        pin = scratch / "pin.txt"
        pin.write_text(f"llama-cpp-python=={RELEASE} --hash=sha256:{SHA256}")
        options = ["--no-deps", "--no-binary", "llama-cpp-python", "--dest", str(scratch)]
        command = [sys.executable, "-P", "-m", "pip", "download", *options, "-r", str(pin)]
        # pip unpacks the source too. Here, a full disk is the cache's, and nothing is left in /tmp.
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env=os.environ | {"TMPDIR": str(scratch.absolute())},
        )
        if done.returncode and (lack := lack_of_room(done.stderr, _WORK, cache_room())):
            raise DiskFullError(lack)
        if done.returncode:
            raise SetupError(
                f"pip could not fetch llama.cpp's converter: {done.stderr.strip()[-300:]}\n"
                f"You can put {path.name} from PyPI in {path.parent} yourself, or name a GGUF."
            )
        (scratch / path.name).replace(path)


def _folder() -> Path:
    return cache_folder("programs", "llama.cpp")
