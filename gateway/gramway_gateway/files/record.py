"""A file's record in Redis. Its `input` is its name in the storage, and `response` its `File`."""

import time
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from gramway.bus.ledger import StoreFullError
from gramway_gateway.context import Gateway
from gramway_gateway.storage import new_name

Purpose = Literal["batch", "batch_output", "vision", "user_data"]


class ExpiresAfter(Struct):
    anchor: Literal["created_at"]
    seconds: Annotated[int, Meta(ge=3600, le=30 * 86_400)]


class File(Struct):
    id: str
    bytes: int
    created_at: int
    expires_at: int
    filename: str
    purpose: Purpose
    object: Literal["file"] = "file"
    status: Literal["processed"] = "processed"


class Draft(Struct):
    """Contents that have been written to the storage, and are not yet a file."""

    name: str
    bytes: int
    filename: str


async def keep(
    gateway: Gateway, id: str, draft: Draft, purpose: Purpose, expiry: ExpiresAfter | None
) -> File:
    now, longest = int(time.time()), gateway.settings.file_lifetime
    lifetime = min(expiry.seconds, longest) if expiry else longest
    file = File(id, draft.bytes, now, now + lifetime, draft.filename, purpose)
    await gateway.storage.move(draft.name, name := new_name(file.expires_at))
    # A batch's results are kept even if the store is over its limit.
    limited = purpose != "batch_output"
    encode = msgspec.json.encode
    try:
        await gateway.files.create(id, encode(name), encode(file), lifetime, limited=limited)
    except StoreFullError:
        await gateway.storage.remove(name)
        raise
    return file


async def read(gateway: Gateway, id: str) -> File:
    return msgspec.json.decode((await gateway.files.read(id, "response")).content, type=File)
