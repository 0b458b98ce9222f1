"""The routes under /v1/batches."""

import time
from typing import Annotated, Any, Literal

import msgspec
from litestar import Response, get, post
from litestar.params import FromPath, FromQuery, QueryParameter
from msgspec import Meta, Struct

from gramway.bus.catalog import new_id
from gramway.bus.ledger import StoreFullError
from gramway.errors import BusyError, GramwayError
from gramway_gateway import pages, wire
from gramway_gateway.batches import record
from gramway_gateway.batches.record import WINDOW, Batch, Endpoint, State, Terms
from gramway_gateway.context import Gateway, HttpRequest
from gramway_gateway.files import record as files
from gramway_gateway.files.record import ExpiresAfter
from gramway_gateway.refusals import invalid
from gramway_gateway.storage import new_name

Metadata = dict[Annotated[str, Meta(max_length=64)], Annotated[str, Meta(max_length=512)]]


class BatchRequest(Struct):
    input_file_id: str
    endpoint: Endpoint
    completion_window: Literal["24h"] = "24h"
    metadata: Annotated[Metadata, Meta(max_length=16)] | None = None
    output_expires_after: ExpiresAfter | None = None


@post("/v1/batches", status_code=200, operation_class=wire.documenting(BatchRequest))
async def create(request: HttpRequest) -> Response[Batch]:
    """Start a batch, which answers each line of an uploaded file at low priority."""
    gateway, (body, ignored) = Gateway.of(request), await wire.read(request, BatchRequest)
    now, settings = int(time.time()), gateway.settings
    folder = new_name(now + WINDOW + settings.file_lifetime)
    terms = Terms(
        gateway.caller,
        await _copy_input(gateway, body.input_file_id, folder),
        folder,
        body.output_expires_after,
        sorted({worker.model for worker in gateway.client.recent}),
    )
    id, encode = new_id("batch_"), msgspec.json.encode
    batch = Batch(id, body.endpoint, body.input_file_id, body.metadata, now, now + WINDOW)
    most = settings.limits.max_open_batches
    try:
        hold = await gateway.batches.create(id, encode(terms), encode(State(batch)), most)
    except (BusyError, StoreFullError):
        await gateway.storage.remove(folder)
        raise
    request.app.state["runner"].start(hold)
    return Response(batch, headers=ignored)


@get("/v1/batches")
async def list_batches(
    request: HttpRequest,
    after: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=100)] = 20,
) -> dict[str, Any]:
    """A page of this key's batches, the newest first."""
    listed = Gateway.of(request).batches.listed(after, newest_first=True)
    return await pages.page((record.shown(*each) async for each in listed), limit)


@get("/v1/batches/{id:str}")
async def retrieve(request: HttpRequest, id: FromPath[str]) -> Batch:
    """A batch's status and counts, and at its end the ids of its files."""
    return await _read(Gateway.of(request), id)


@post("/v1/batches/{id:str}/cancel", status_code=200)
async def cancel(request: HttpRequest, id: FromPath[str]) -> Batch:
    """Stop a batch, and keep the rows that have finished. One that has ended stays as it is."""
    gateway = Gateway.of(request)
    if (await _read(gateway, id)).status in record.CANCELLABLE:
        await gateway.batches.cancel(id)
    return await _read(gateway, id)


async def _read(gateway: Gateway, id: str) -> Batch:
    state = await gateway.batches.read(id, "response")
    return record.shown(state.content, (await gateway.batches.read(id, "cancelled")).content)


async def _copy_input(gateway: Gateway, id: str, folder: str) -> str:
    """Copy the input, since the caller may delete it at any time. Returns the copy's name."""
    try:
        if (purpose := (await files.read(gateway, id)).purpose) != "batch":
            raise invalid(
                "input_file_id", f'names a file whose purpose is "{purpose}", not "batch"'
            )
        await gateway.storage.copy(await gateway.contents_name(id), name := f"{folder}/input")
        return name
    except GramwayError as error:
        error.param = "input_file_id"
        raise


ROUTES = (create, list_batches, retrieve, cancel)
