"""Answer a supervisor's probes.

/health says that the event loop responds. /ready says that gateways can also see the worker.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from gramway.errors import SetupError

PATIENCE = 10.0


def answer_probes(port: int, ready: Callable[[], bool]) -> None:
    """Serve the probes until the process ends. Call it on the worker's event loop."""
    loop = asyncio.get_running_loop()

    def loop_turns() -> bool:
        loop.call_soon_threadsafe((turned := threading.Event()).set)
        return turned.wait(PATIENCE)

    _listen(port, loop_turns, ready)


@contextmanager
def probes_while_loading(port: int) -> Iterator[None]:
    """Report healthy but not ready while the model loads.

    A supervisor allows extra time only for a worker's first load, so a later one must answer
    probes.
    """
    with _listen(port, lambda: True, lambda: False) as server:
        try:
            yield
        finally:
            server.shutdown()


def _listen(
    port: int, healthy: Callable[[], bool], ready: Callable[[], bool]
) -> ThreadingHTTPServer:
    def is_ready() -> bool:
        return healthy() and ready()

    checks = {"/health": healthy, "/ready": is_ready}

    class Probe(BaseHTTPRequestHandler):
        timeout = PATIENCE

        def do_GET(self) -> None:
            if not (check := checks.get(self.path)):
                self.send_response(HTTPStatus.NOT_FOUND)
            elif check():
                self.send_response(HTTPStatus.OK)
            else:
                self.send_response(HTTPStatus.SERVICE_UNAVAILABLE)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    try:
        server = ThreadingHTTPServer(("", port), Probe)
    except OSError as error:
        raise SetupError(f"Can't listen on --probe-port {port}: {error.strerror}.") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
