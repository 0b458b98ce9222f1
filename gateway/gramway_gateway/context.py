"""A running gateway, as the routes see it."""

import asyncio
import dataclasses
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

import msgspec
from litestar import Request

from gramway.bus.catalog import Batches, Files
from gramway.bus.client import Client
from gramway.bus.ledger import Ledger
from gramway.bus.store import Store
from gramway.dispatch import Caller
from gramway_gateway import observing
from gramway_gateway.exchange import Exchange
from gramway_gateway.lifetime import resources
from gramway_gateway.observing import Observation
from gramway_gateway.observing.metrics import Metrics
from gramway_gateway.settings import Settings
from gramway_gateway.storage import Storage

HttpRequest = Request[Any, Any, Any]


@dataclass(frozen=True)
class Gateway:
    settings: Settings
    client: Client
    ledger: Ledger
    store: Store
    files: Files
    batches: Batches
    storage: Storage
    metrics: Metrics
    # Who is calling. `seen_by` makes a copy for each request.
    caller: Caller = field(default_factory=Caller)
    background: set[asyncio.Task[None]] = field(default_factory=set)

    @staticmethod
    def of(request: HttpRequest) -> "Gateway":
        gateway: Gateway = request.state.get("gateway") or request.app.state["gateway"]
        return gateway

    def seen_by(self, caller: Caller) -> "Gateway":
        owner = caller.owner
        store, files, batches = self.store.of(owner), self.files.of(owner), self.batches.of(owner)
        return dataclasses.replace(self, caller=caller, store=store, files=files, batches=batches)

    def exchange(self, held: AsyncExitStack, observation: Observation) -> Exchange:
        rules = self.settings.rules
        return Exchange(self.client, held, rules, self.caller, observation, self._uploaded)

    async def contents_name(self, file_id: str) -> str:
        """The name in `storage` of the contents of one of the caller's files."""
        return msgspec.json.decode((await self.files.read(file_id, "input")).content, type=str)

    async def _uploaded(self, file_id: str, most: int) -> bytes:
        return await self.storage.read(await self.contents_name(file_id), most + 1)


def exchange_for(request: HttpRequest) -> Exchange:
    """The request's `Exchange`.

    Its job is withdrawn when the response ends or the client leaves.
    """
    return Gateway.of(request).exchange(resources(request.scope), observing.current.get())
