"""The contents of files, in a folder or an S3 bucket that all gateways share.

Format 1 keeps everything under `v1/`. Each name there begins with the Unix time after which any
gateway may delete it, so files still get cleaned up if a gateway is killed or Redis is emptied. No
name contains a caller's text.
"""

import asyncio
import io
import logging
import re
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

import fsspec
from platformdirs import user_data_path

from gramway.disk import Room, lack_of_room
from gramway.errors import Code, GramwayError, SetupError
from gramway_gateway.settings import Settings

FORMAT = 1
CHUNK = 1 << 18
BLOCK = 5 << 20  # The smallest part of an upload that S3 takes.
DRAFT_LIFETIME = 86_400
SWEEP = 600  # Seconds between searches for expired files.

_NAME = re.compile(r"(\d+)-[0-9a-f]{32}")

log = logging.getLogger(__name__)

T = TypeVar("T")


def new_name(expires_at: int) -> str:
    return f"{expires_at}-{secrets.token_hex(16)}"


def draft_name() -> str:
    """A temporary name for contents that are being written. They are then moved to another."""
    return new_name(int(time.time()) + DRAFT_LIFETIME)


class Storage:
    """The folder or bucket. Nothing is written until the first upload, so it may be read-only."""

    def __init__(self, settings: Settings) -> None:
        place = settings.files or str((settings.data_dir or user_data_path("gramway")) / "files")
        self._folder: Path | None = None
        if re.match(r"s3://[^/@]+(/|$)", place):
            try:
                self._fs = fsspec.filesystem("s3", use_listings_cache=False)
            except ImportError:
                raise SetupError("--files s3://... needs: pip install 'gramway[s3]'") from None
            self._root = f"{place.rstrip('/')}/v{FORMAT}"
        elif "://" in place:
            raise SetupError("--files takes a folder, or a bucket as in s3://bucket/prefix.")
        else:
            self._fs = fsspec.filesystem("file", auto_mkdir=True)
            self._folder = Path(place).expanduser().absolute() / f"v{FORMAT}"
            self._root = str(self._folder)
        self._sweep_every = min(settings.file_lifetime, SWEEP)
        # Its own threads, so that a slow bucket delays nothing else.
        self._threads = ThreadPoolExecutor(8, "storage")

    @contextmanager
    def reading(self, name: str) -> Iterator[io.BufferedReader]:
        """Open contents for reading. Like `writing`, it blocks, so use it on a thread."""
        with self._reporting():
            with _missing_as_deleted():
                file = self._fs.open(self._path(name), "rb", block_size=BLOCK)
            with io.BufferedReader(file, CHUNK) as buffered:
                yield buffered

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        with self._reporting(), self._whole_or_nothing(name):
            if self._folder:
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with self._fs.open(self._path(name), "wb", block_size=BLOCK) as file:
                yield file

    def chunks(self, name: str) -> Iterator[bytes]:
        with self.reading(name) as file:
            while chunk := file.read(CHUNK):
                yield chunk

    async def stream(self, items: Iterator[T]) -> AsyncIterator[T]:
        """Iterate over a blocking iterator, on the storage's threads."""
        while (item := await self._run(lambda: next(items, None))) is not None:
            yield item

    async def read(self, name: str, most: int) -> bytes:
        """Up to `most` bytes, from the start."""

        def read() -> bytes:
            with self.reading(name) as file:
                return file.read(most)

        return await self._run(read)

    async def copy(self, name: str, to: str) -> None:
        def copy() -> None:
            with _missing_as_deleted(), self._whole_or_nothing(to):
                self._fs.cp_file(self._path(name), self._path(to))

        await self._run(copy)

    async def put(self, name: str, data: bytes) -> None:
        def write() -> None:
            with self.writing(name) as file:
                file.write(data)

        await self._run(write)

    async def receive(self, name: str, chunks: AsyncIterator[bytes]) -> None:
        """Write chunks as they come. If they don't all come, nothing is kept."""
        # A single thread, so that clean-up runs after any write that a cancellation left running.
        thread, opened = ThreadPoolExecutor(1), ExitStack()
        run = asyncio.get_running_loop().run_in_executor
        try:
            file = await run(thread, opened.enter_context, self.writing(name))
            async for chunk in chunks:
                with self._reporting():
                    await run(thread, file.write, chunk)
            await run(thread, opened.close)
        except BaseException:
            thread.submit(opened.close)
            thread.submit(self._remove, name)
            raise
        finally:
            thread.shutdown(wait=False)

    async def move(self, name: str, to: str) -> None:
        await self._run(lambda: self._fs.mv(self._path(name), self._path(to)))

    async def remove(self, name: str) -> None:
        """A file, or a folder and all that it holds."""
        await self._run(lambda: self._remove(name))

    @asynccontextmanager
    async def sweeping(self) -> AsyncIterator[None]:
        """Delete what has expired, now and then, for as long as the block lasts."""

        async def sweep() -> None:
            while True:
                with suppress(GramwayError):  # It has been logged.
                    for name in await self._run(self._expired):
                        await self.remove(name)
                await asyncio.sleep(self._sweep_every)

        task = asyncio.create_task(sweep())
        try:
            yield
        finally:
            task.cancel()

    def _expired(self) -> list[str]:
        try:
            paths = self._fs.ls(self._root, detail=False)
        except FileNotFoundError:
            return []
        names = (_NAME.fullmatch(path.rstrip("/").rpartition("/")[2]) for path in paths)
        return [name[0] for name in names if name and int(name[1]) < time.time()]

    def _remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm(self._path(name), recursive=True)

    @contextmanager
    def _whole_or_nothing(self, name: str) -> Iterator[None]:
        """Remove a file whose write fails. Otherwise a batch's retries would each leave a part."""
        try:
            yield
        except Exception:
            with suppress(Exception):
                self._remove(name)
            raise

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    async def _run(self, work: Callable[[], T]) -> T:
        with self._reporting():
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Turn any failure into a `GramwayError`. The cause names paths, so it is only logged."""
        try:
            yield
        except GramwayError:
            raise
        except Exception as fault:  # botocore's errors share no base with the others.
            room = self._folder and Room(self._folder.parent, "--files")
            if room and (lack := lack_of_room(fault, "keep a file", room)):
                log.warning("%s", lack)
                message = "The disk for the gateway's files (--files) is full. Its log says more."
            else:
                log.warning("Can't use the storage for files: %s: %s", type(fault).__name__, fault)
                message = "The gateway can't use its storage for files (--files). Its log says why."
            raise GramwayError(Code.STORAGE_UNAVAILABLE, message) from None


@contextmanager
def _missing_as_deleted() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        message = "The file has been deleted, or the gateways don't share one --files."
        raise GramwayError(Code.FILE_NOT_FOUND, message) from None
