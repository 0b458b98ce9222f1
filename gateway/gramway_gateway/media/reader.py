"""Read one request's attachments, within its limits."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cache
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from gramway.dispatch import LATE
from gramway.protocol import Generate, Image
from gramway_gateway.media import fetching, sources
from gramway_gateway.media.attachment import Attachment, FileId, Unread
from gramway_gateway.media.contents import Room, Task
from gramway_gateway.media.decoders import Decoders
from gramway_gateway.media.faults import naming, over_limit, unreadable
from gramway_gateway.settings import Rules

# Gives an uploaded file's bytes by its id. It may stop once it has over the given number.
Uploads = Callable[[str, int], Awaitable[bytes]]
# Counts the request against its API key's limits for the length of the block.
Admit = Callable[[], AbstractAsyncContextManager[None]]

# The most uploaded or fetched files to hold in memory for decoding. A small request can name a
# large file.
MAX_DOWNLOADS = 8

_decoders = cache(Decoders)  # All of this process's requests share them.
# A forked process has none of their threads.
os.register_at_fork(after_in_child=_decoders.cache_clear)
_downloads = WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore]()


class Reader:
    def __init__(
        self,
        rules: Rules,
        owner: str = "",
        uploads: Uploads | None = None,
        admit: Admit = nullcontext,
    ) -> None:
        self._rules, self._owner, self._uploads, self._admit = rules, owner, uploads, admit
        self._room = Room(rules.limits)
        self.found: dict[Attachment, tuple[str | Image, ...]] = {}
        self.seconds = 0.0  # The time that reading took. It counts toward the request's deadline.

    async def job(self, job: Generate, deadline: float | None = None) -> Generate:
        """The job with pictures and text in place of its attachments."""
        unread = [turn for turn in job.turns if isinstance(turn, Unread)]
        if not unread:
            return job
        await self.read([each for turn in unread for each in turn.attachments], deadline)
        turns = (t.read(self._parts(t.given)) if isinstance(t, Unread) else t for t in job.turns)
        return replace(job, turns=tuple(turns))

    async def read(
        self, attachments: Sequence[Attachment], deadline: float | None = None
    ) -> list[str | Image]:
        """Decode attachments one at a time, so that a request with many doesn't delay others."""
        limits = self._rules.limits
        if len(attachments) > limits.max_images:
            with naming(attachments[limits.max_images].place):
                most = f"a request may have {limits.max_images:,} images and PDFs"
                raise over_limit(f"is one too many, since {most}", "--max-images")
        allowed = min(self._rules.deadline, deadline or self._rules.deadline)
        if attachments:
            async with self._admit():
                await self._read_each(attachments, allowed)
        return self._parts(attachments)

    async def _read_each(self, attachments: Sequence[Attachment], seconds: float) -> None:
        for attachment in attachments:
            began = time.monotonic()
            try:
                with naming(attachment.place):
                    async with asyncio.timeout(seconds - self.seconds), _download_slot(attachment):
                        self.found[attachment] = await self._read(attachment)
            except TimeoutError:
                raise LATE.error() from None
            self.seconds += time.monotonic() - began

    def _parts(self, given: Sequence[str | Attachment]) -> list[str | Image]:
        each = ((part,) if isinstance(part, str) else self.found[part] for part in given)
        return [part for parts in each for part in parts]

    async def _read(self, attachment: Attachment) -> tuple[str | Image, ...]:
        data = await self._bytes(attachment.source)
        self._room.take(bytes=len(data))
        decoders = _decoders(self._rules.limits.max_decoders)
        contents = await decoders.decode(Task(data, attachment.low_detail, self._room), self._owner)
        self._room.take(images=contents.images, pages=contents.pages)
        return tuple(
            replace(part, place=attachment.place + part.place) if isinstance(part, Image) else part
            for part in contents.parts
        )

    async def _bytes(self, source: bytes | str | FileId) -> bytes:
        limits = self._rules.limits
        most = limits.max_attachment_bytes - self._room.bytes
        if isinstance(source, bytes):
            return source
        if isinstance(source, FileId):
            if not self._uploads:
                raise unreadable("names an uploaded file, and only a server has those")
            return await self._uploads(source.id, most)
        if sources.is_web_url(source):
            hosts = self._rules.media_hosts
            return await fetching.fetch(source, hosts, most, limits.max_attachment_seconds)
        return await asyncio.to_thread(sources.inline, source)


def _download_slot(attachment: Attachment) -> AbstractAsyncContextManager[None]:
    """Wait for a download slot, unless the request itself carries the file."""
    source = attachment.source
    if isinstance(source, bytes) or (isinstance(source, str) and not sources.is_web_url(source)):
        return nullcontext()
    return _downloads.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(MAX_DOWNLOADS))
