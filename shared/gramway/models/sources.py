"""Where a model's files come from: a folder, or a repository on Hugging Face.

An *outline* of a file of weights has its header and its length, and a hole where the values would
be. A runtime can load it, and so refuse a model or size it before anything large is downloaded.
"""

import glob
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import CachedRepoTreeNotFoundError, HfHubHTTPError, HFValidationError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, disable_progress_bars  # type: ignore[attr-defined]

from gramway.disk import Room, naming_a_full_disk, require, scratch_folder, temporary_room
from gramway.errors import SetupError
from gramway.models import leftovers
from gramway.models.files import checkpoint_among, ggufs_among, missing_shards
from gramway.models.headers import without_weights

_CONNECTIONS = 8
_GATED = "a gated model needs HF_TOKEN."
# A checkpoint needs those of these that its repository has.
_ESSENTIAL = {"config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}


class Folder:
    caveat = ""  # What to add to a message that says which files it has.

    def __init__(self, name: str, path: Path) -> None:
        self.name, self._path = name, path
        self.files = [f.relative_to(path).as_posix() for f in path.rglob("*") if not f.is_dir()]

    def on_disk(self, files: Sequence[str]) -> Path | None:
        """The folder that holds these files, unless some must be downloaded."""
        return self._path

    def fetch(self, files: Sequence[str], conversion: Room | None = None) -> Path:
        """The folder that holds these files, once they are downloaded.

        No download is begun that wouldn't fit on the disk, together with its `conversion`.
        """
        return self._path

    @contextmanager
    def outline(self, files: Sequence[str]) -> Iterator[Path]:
        """A folder that holds these files, or at least their outlines."""
        yield self._path


class OfflineCopy(Folder):
    """The models of a repository that were downloaded whole. Hugging Face gave `status`."""

    def __init__(self, name: str, status: object) -> None:
        self.name, self.files, listed = name, [], set()
        if snapshot := _downloaded_before(name):
            super().__init__(name, snapshot)
        with suppress(CachedRepoTreeNotFoundError):
            listed = {file.path for file in hub.get_cached_repo_tree(name)}
        missing = []
        checkpoint = checkpoint_among(self.files)
        for files in (checkpoint, *(gguf.shards for gguf in ggufs_among(self.files))):
            essential = listed & _ESSENTIAL if files and files is checkpoint else set()
            if lacking := missing_shards(files) + sorted(essential - set(files)):
                missing += lacking
                self.files = [file for file in self.files if file not in files]
        refusal = f"Hugging Face did not give the rest ({status})."
        self.caveat = f" That is only what has been downloaded, since {refusal}"
        # What looks like a side file may have been named in full, but not an image encoder.
        ggufs = [gguf for gguf in ggufs_among(self.files) if "mmproj" not in gguf.name.lower()]
        if not (ggufs or checkpoint_among(self.files)):
            lacks = ", ".join(missing[:3]) + ", ..." * (len(missing) > 3) or "its weights"
            raise SetupError(
                f"The download of {name} is unfinished: it lacks {lacks}. {refusal} "
                "Start again when it can be reached."
            )


class Repository:
    caveat = ""

    def __init__(self, name: str, sizes: dict[str, int]) -> None:
        self.name, self.files, self._sizes = name, list(sizes), sizes

    def on_disk(self, files: Sequence[str]) -> Path | None:
        paths = list(map(self._downloaded, files))
        return Path(paths[-1].removesuffix(files[-1])) if all(paths) else None

    def fetch(self, files: Sequence[str], conversion: Room | None = None) -> Path:
        leftovers.clear(leftovers.of_downloads(self.name))
        work, room = f"download {self.name}", self._room_for(files)
        if conversion and room.size:  # With nothing to download, it may be converted already.
            require(f"download and convert {self.name}", room, conversion)
        else:
            require(work, room)
        with naming_a_full_disk(work, room):
            folder = self._download(files)
        leftovers.clear(leftovers.of_downloads(self.name))  # Some are superseded only now.
        return folder

    def _downloaded(self, file: str) -> str:
        """Its path, or nothing."""
        path = hub.try_to_load_from_cache(self.name, file)
        is_whole = isinstance(path, str) and Path(path).stat().st_size == self._sizes[file]
        return str(path) if is_whole else ""

    def _is_in_a_revision(self, file: str) -> bool:
        """A new revision only links to the files that it shares with an earlier one."""
        copies = leftovers.download_folder(self.name).glob(f"snapshots/*/{glob.escape(file)}")
        return any(copy.is_file() and copy.stat().st_size == self._sizes[file] for copy in copies)

    def _room_for(self, files: Sequence[str]) -> Room:
        """Another worker may be downloading them, and then it has taken some of the room."""
        size = sum(self._sizes[file] for file in files if not self._is_in_a_revision(file))
        begun = sum(leftover.size for leftover in leftovers.of_downloads(self.name))
        setting = "HF_HUB_CACHE" if os.environ.get("HF_HUB_CACHE") else "HF_HOME"
        return Room(Path(hub.constants.HF_HUB_CACHE), setting, max(size - begun, 0))

    def _download(self, files: Sequence[str]) -> Path:
        try:
            patterns = list(map(glob.escape, files))
            with disable_progress_bars() if self.on_disk(files) else nullcontext():
                return Path(hub.snapshot_download(self.name, allow_patterns=patterns))
        except Exception as error:
            raise SetupError(f"Downloading {self.name} failed: {error}") from None

    @contextmanager
    def outline(self, files: Sequence[str]) -> Iterator[Path]:
        if folder := self.on_disk(files):
            yield folder
            return
        with scratch_folder(f"read the headers of {self.name}", temporary_room()) as scratch:
            with ThreadPoolExecutor(_CONNECTIONS) as pool:
                list(pool.map(partial(self._write_outline, scratch), files))
            try:
                yield scratch
            except SetupError as error:  # The scratch folder means nothing to the operator.
                raise type(error)(str(error).replace(str(scratch), self.name)) from None

    def _write_outline(self, folder: Path, file: str) -> None:
        url, path = hub.hf_hub_url(self.name, file), folder / file
        if not path.resolve().is_relative_to(folder.resolve()):
            raise SetupError(f"{self.name} lists {file}, which lies outside it.")
        timeout = hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
        try:
            with hub.get_session().stream(
                "GET", url, headers=build_hf_headers(), timeout=timeout, follow_redirects=True
            ) as response:
                if not response.is_success:
                    advice = f" Note that {_GATED}" * (response.status_code in (401, 403))
                    raise ValueError(f"Hugging Face answered {response.status_code}.{advice}")
                header = without_weights(file, response.iter_bytes())
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(header)
            os.truncate(path, max(self._sizes[file], len(header)))
        except Exception as error:
            raise SetupError(f"Can't read {file} of {self.name}: {error}") from None


Source = Folder | Repository


def find(name: str) -> Source:
    if (path := Path(name).expanduser()).is_dir():
        return Folder(name, path)
    try:
        entries = hub.list_repo_tree(name, recursive=True)
        return Repository(name, {e.path: e.size for e in entries if isinstance(e, RepoFile)})
    except HFValidationError:
        raise SetupError(f"{name} is not a file, a folder or a hub repository's name.") from None
    except Exception as error:  # The hub's client has no one type for a network that is down.
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else error
        if leftovers.download_folder(name).is_dir():
            return OfflineCopy(name, status)
        message = f"{name} is not a file or a folder, and Hugging Face did not give it ({status})."
        raise SetupError(f"{message} Check the name; {_GATED}") from None


def downloads() -> list[hub.CachedRepoInfo]:
    """The models in Hugging Face's cache, which other programs use too."""
    cache = Path(hub.constants.HF_HUB_CACHE)
    known = hub.scan_cache_dir(cache).repos if cache.is_dir() else ()
    return [repository for repository in known if repository.repo_type == "model"]


def _downloaded_before(name: str) -> Path | None:
    found = (r.refs["main"] for r in downloads() if r.repo_id == name and "main" in r.refs)
    return next((revision.snapshot_path for revision in found if revision.files), None)
