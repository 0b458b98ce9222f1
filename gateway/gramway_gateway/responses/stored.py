"""Read and end stored responses, whichever gateway is writing them."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from gramway.bus.store import Store
from gramway.errors import Code, GramwayError
from gramway_gateway.refusals import invalid
from gramway_gateway.sse import Named

POLL = 0.05
RUNNING = ("queued", "in_progress")

_ORPHANED = GramwayError(Code.SHUTTING_DOWN, "The gateway that ran this response stopped.")


class _Typed(Struct):
    type: str


class Outcome(Struct):
    status: str
    background: bool
    output: list[dict[str, Any]]

    @staticmethod
    def of(response: bytes) -> "Outcome":
        return msgspec.json.decode(response, type=Outcome)


class Earlier(NamedTuple):
    """The response that a request continues, if it names one."""

    id: str
    input: list[dict[str, Any]]  # Its whole input, including that of the responses before it.
    output: list[dict[str, Any]]


def event(name: str, number: int, **fields: Any) -> Named:
    type = f"response.{name}"
    return Named(type, msgspec.json.encode({"type": type, "sequence_number": number, **fields}))


def failure(error: GramwayError) -> dict[str, Any]:
    """The fields of a failed response. The SDK allows only OpenAI's codes, so ours is in `type`."""
    code = "invalid_prompt" if error.code.status < 500 else "server_error"
    return {
        "status": "failed",
        "error": {"code": code, "message": error.message, "type": error.code},
    }


async def raw(store: Store, id: str) -> bytes:
    """A stored response's JSON.

    If the gateway running it has died, it is marked as failed first.
    """
    if (found := await store.read(id, "response")).state == "lapsed":
        failed = _changed(found.content, failure(_ORPHANED))
        last = event("failed", found.events, response=msgspec.Raw(failed))
        await store.append(id, found.events, [last.data], failed, closes=True)
        found = await store.read(id, "response")
    return found.content


async def outcome(store: Store, id: str) -> Outcome:
    return Outcome.of(await raw(store, id))


async def input_items(store: Store, id: str) -> list[dict[str, Any]]:
    return [item for items in await store.inputs(id) for item in msgspec.json.decode(items)]


async def earlier(store: Store, id: str | None) -> Earlier:
    if not id:
        return Earlier("", [], [])
    try:
        if (ended := await outcome(store, id)).status in RUNNING:
            raise invalid("previous_response_id", "names a response that has not ended yet")
        return Earlier(id, await input_items(store, id), ended.output)
    except GramwayError as error:
        error.param = "previous_response_id"
        raise


async def cancel(store: Store, id: str, response: bytes) -> bytes:
    """Cancel a response that `raw` read, and return its new JSON.

    One that has ended is unchanged.
    """
    cancelled = _changed(response, {"status": "cancelled"})
    was_open = await store.append(id, 0, [], cancelled, closes=True)
    return cancelled if was_open else await raw(store, id)


async def follow(store: Store, id: str, first: int) -> AsyncIterator[Named]:
    while True:
        found = await store.read(id, None)
        async for data in store.events_between(id, first, found.events):
            first += 1
            yield Named(msgspec.json.decode(data, type=_Typed).type, data)
        if found.state == "closed":
            return
        await (raw(store, id) if found.state == "lapsed" else asyncio.sleep(POLL))


def _changed(response: bytes, changes: dict[str, Any]) -> bytes:
    return msgspec.json.encode(msgspec.json.decode(response, type=dict[str, msgspec.Raw]) | changes)
