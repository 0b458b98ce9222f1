"""A running gateway, as the routes see it."""

import asyncio
import dataclasses
from dataclasses import dataclass, field
from typing import Any

from litestar import Request

from gramway.bus.catalog import Batches, Files
from gramway.bus.client import Client
from gramway.bus.store import Store
from gramway.dispatch import Caller
from gramway_gateway import observing
from gramway_gateway.exchange import Exchange
from gramway_gateway.lifetime import resources
from gramway_gateway.observing.metrics import Metrics
from gramway_gateway.settings import Settings
from gramway_gateway.storage import Storage

HttpRequest = Request[Any, Any, Any]


@dataclass(frozen=True)
class Gateway:
    settings: Settings
    client: Client
    store: Store
    files: Files
    batches: Batches
    storage: Storage
    metrics: Metrics
    caller: Caller = field(default_factory=Caller)  # Each request sees the gateway as its caller.
    background: set[asyncio.Task[None]] = field(default_factory=set)

    @staticmethod
    def of(request: HttpRequest) -> "Gateway":
        gateway: Gateway = request.state.get("gateway") or request.app.state["gateway"]
        return gateway

    def seen_by(self, caller: Caller) -> "Gateway":
        owner = caller.owner
        store, files, batches = self.store.of(owner), self.files.of(owner), self.batches.of(owner)
        return dataclasses.replace(self, caller=caller, store=store, files=files, batches=batches)


def exchange_for(request: HttpRequest) -> Exchange:
    """Its job is withdrawn when the response ends or the client leaves."""
    gateway, held = Gateway.of(request), resources(request.scope)
    rules, observation = gateway.settings.rules, observing.current.get()
    return Exchange(gateway.client, held, rules, gateway.caller, observation)
