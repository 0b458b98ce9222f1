"""Assemble the Litestar application, and serve it."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from socket import socket
from typing import Any

import uvicorn
from litestar import Litestar, Router
from litestar.connection import ASGIConnection
from litestar.datastructures import State
from litestar.types import ASGIApp
from opentelemetry.sdk.trace import TracerProvider

from gramway.bus.catalog import Batches, Files
from gramway.bus.client import Client
from gramway.bus.connection import connect
from gramway.bus.ledger import Ledger
from gramway.bus.store import Store
from gramway.telemetry import export
from gramway_gateway import (
    batches,
    chat,
    check,
    completions,
    decisions,
    embeddings,
    errors,
    files,
    messages,
    playground,
    reference,
    responses,
    status,
    tokens,
)
from gramway_gateway.batches.record import WINDOW
from gramway_gateway.batches.runner import Runner
from gramway_gateway.context import Gateway
from gramway_gateway.keys import Keys
from gramway_gateway.lifetime import until_disconnect
from gramway_gateway.observing import observed
from gramway_gateway.observing.metrics import Metrics
from gramway_gateway.observing.store import report_store
from gramway_gateway.origins import sharing
from gramway_gateway.playground import table
from gramway_gateway.settings import Settings
from gramway_gateway.storage import Storage

_SECONDS_TO_END_A_REQUEST = 0.002  # To send its error, log it, and withdraw its job.
# Longer than clients (5 s) and common proxies (60 s) keep an idle connection, so that they close it
# first. Otherwise a request can be sent on a connection that is just being closed.
_IDLE_SECONDS = 75
_PROBES = status.health, status.ready
_API = (
    *(chat.completions, *responses.ROUTES, check.check, decisions.system_one, decisions.decisions),
    *(*completions.ROUTES, *embeddings.ROUTES, *tokens.ROUTES, *files.ROUTES, *batches.ROUTES),
    *(*messages.ROUTES, status.models, status.model, status.fleet, status.metrics),
)


def serve(settings: Settings, tracing: TracerProvider) -> None:
    redis = connect(settings.store or settings.redis)
    key_limit = settings.key_store_bytes or settings.max_store_bytes // 2
    ledger = Ledger(redis, settings.max_store_bytes, key_limit, settings.store_folder)
    client = Client(settings.redis, settings.worker_wait, settings.max_queue_bytes)
    gateway = Gateway(
        settings,
        client,
        ledger,
        Store(ledger, settings.response_lifetime),
        Files(ledger, settings.file_lifetime),
        Batches(ledger, WINDOW + settings.file_lifetime),
        Storage(settings),
        Metrics(client),
    )
    report_store(gateway.metrics.provider.get_meter("gramway"), ledger)

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket] | None = None) -> None:
            """The port closes at once, and the open requests have a while to end."""
            loop = asyncio.get_running_loop()
            loop.call_later(settings.drain_seconds, client.end_all)
            ending = 2 + len(self.server_state.connections) * _SECONDS_TO_END_A_REQUEST
            loop.call_later(settings.drain_seconds + ending, self._drop_stalled_clients)
            self.config.timeout_graceful_shutdown = math.ceil(settings.drain_seconds + ending) + 1
            await super().shutdown(sockets)
            # Here, since uvicorn then ends the process by raising its signal.
            export.stop(tracing, gateway.metrics.provider)

        def _drop_stalled_clients(self) -> None:
            """Their requests end as if they had left. uvicorn would log a traceback for each."""
            for connection in list(self.server_state.connections):
                connection.transport.abort()

    config = uvicorn.Config(
        create_app(gateway),
        settings.host,
        settings.port,
        timeout_keep_alive=_IDLE_SECONDS,
        log_config=None,
        access_log=False,
    )
    with suppress(KeyboardInterrupt):
        Server(config).run()


def create_app(gateway: Gateway) -> ASGIApp:
    keys, runner = Keys(gateway.settings), Runner(gateway)

    async def admit(connection: ASGIConnection[Any, Any, Any, Any], _: object) -> None:
        connection.state["gateway"] = gateway.seen_by(keys.caller(connection.headers))

    @asynccontextmanager
    async def running(_: Litestar) -> AsyncIterator[None]:
        async with gateway.client.running(), gateway.ledger.running():
            async with gateway.storage.sweeping(), runner.running():
                yield
            await asyncio.gather(*gateway.background, return_exceptions=True)

    needing_a_key = Router("/", route_handlers=[*_API, *table.ROUTES], guards=[admit])
    pages = playground.page, playground.asset, reference.describing([*_API, *_PROBES])
    app = Litestar(
        [needing_a_key, *_PROBES, *pages],
        state=State({"gateway": gateway, "runner": runner}),
        lifespan=[running],
        exception_handlers={Exception: errors.respond},
        request_max_body_size=gateway.settings.limits.max_body_bytes,
        logging_config=None,
        openapi_config=None,
    )
    answering = until_disconnect(observed(app, gateway.metrics))
    return sharing(answering, keys.origins)
