"""The routes under /v1/files."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

import msgspec
from litestar import delete, get, post
from litestar.params import FromPath, FromQuery, QueryParameter
from litestar.response import Stream

from gramway.bus.catalog import new_id
from gramway_gateway import enums, pages
from gramway_gateway.context import Gateway, HttpRequest
from gramway_gateway.files import record
from gramway_gateway.files.form import Form
from gramway_gateway.files.record import Draft, File
from gramway_gateway.storage import draft_name


@post("/v1/files", status_code=200, request_max_body_size=None)
async def upload(request: HttpRequest) -> File:
    """Upload a batch's requests, an image or a PDF, as a form with `file` and `purpose`."""
    gateway, name = Gateway.of(request), draft_name()
    form = Form(request, gateway.settings.limits.max_file_bytes)
    await gateway.storage.receive(name, await _begun(form.file()))
    draft = Draft(name, form.size, form.filename or "")
    return await record.keep(gateway, new_id("file-"), draft, form.purpose(), form.expiry())


@get("/v1/files")
async def list_files(
    request: HttpRequest,
    after: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=10_000)] = 10_000,
    order: enums.Order = "desc",
    purpose: FromQuery[str | None] = None,
) -> dict[str, Any]:
    """A page of this key's files."""
    listed = Gateway.of(request).files.listed(after, newest_first=enums.newest_first(order))
    files = (msgspec.json.decode(each.response, type=File) async for each in listed)
    return await pages.page((f async for f in files if purpose in (None, f.purpose)), limit)


@get("/v1/files/{id:str}")
async def retrieve(request: HttpRequest, id: FromPath[str]) -> File:
    """A file's name, size and times."""
    return await record.read(Gateway.of(request), id)


@get("/v1/files/{id:str}/content", media_type="application/octet-stream")
async def download(request: HttpRequest, id: FromPath[str]) -> Stream:
    """A file's contents."""
    gateway = Gateway.of(request)
    file, name = await record.read(gateway, id), await gateway.contents_name(id)
    chunks = await _begun(gateway.storage.stream(gateway.storage.chunks(name)))
    return Stream(chunks, headers={"content-length": str(file.bytes)})


@delete("/v1/files/{id:str}", status_code=200)
async def remove(request: HttpRequest, id: FromPath[str]) -> dict[str, Any]:
    """Delete a file. A batch that is in progress has its own copy."""
    gateway = Gateway.of(request)
    await gateway.storage.remove(await gateway.contents_name(id))
    await gateway.files.delete(id)
    return {"id": id, "object": "file", "deleted": True}


async def _begun(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Read the first chunk now, so that an early error comes before anything is written."""
    first = await anext(chunks, b"")

    async def whole() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    return whole()


ROUTES = (upload, list_files, retrieve, download, remove)
