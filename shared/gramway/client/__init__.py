"""The Python API. Its requests run on an event loop of its own, so any thread may call it."""

import asyncio
import warnings
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack
from functools import partial
from typing import Any, Self, TypeVar, Unpack, overload
from urllib.parse import unquote

import msgspec
from anyio.from_thread import start_blocking_portal

from gramway.backends import DEFAULT_MODEL
from gramway.client import loading
from gramway.client.bulk import Bulk
from gramway.client.results import Decision, Failure, Result
from gramway.client.servers import CHAT, DECIDE, InProcess, OverHttp, Server
from gramway.client.shapes import Shape, shape_of
from gramway.errors import BusyError, Code, GramwayError

__all__ = ["Decision", "Failure", "Gramway", "Result"]

T = TypeVar("T")
Prompt = str | Sequence[Mapping[str, Any]]  # A user's message, or OpenAI's `messages`.
Schema = Mapping[str, Any] | str  # JSON Schema, or its text.

# While one text is slow, later ones go on, up to this many times the number that run at once.
AHEAD = 8

_CLOSED = "This model has been closed."


class Gramway:
    """A model in this process or, with `url`, one that a gateway serves.

    Each method's further keywords, such as `max_tokens`, are fields of the HTTP request.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        url: str | None = None,
        api_key: str | None = None,
        backend: str | None = None,
        **options: Unpack[loading.Options],
    ) -> None:
        loading.check(options)
        if url and options:
            raise TypeError(f"{min(options)} is for a model in this process, not one at a url.")
        self._routing = {"model": model, "backend": backend} if url else {}
        running = (
            OverHttp.running(url, api_key)
            if url
            else InProcess.running(loading.load(model or DEFAULT_MODEL, backend, options))
        )
        self._pending: set[Future[Any]] = set()
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            stack.callback(self._portal.call, self._portal.stop, True)  # Cancels what is left.
            server = stack.enter_context(self._portal.wrap_async_context_manager(running))
            self._open_server: Server | None = server
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop what is still running, and free the model."""
        self._open_server = None
        for future in list(self._pending):
            future.cancel()
        self._stack.close()

    def generate(self, prompt: Prompt, *, system: str | None = None, **fields: Any) -> Result[str]:
        """Answer in text. `regex`, `grammar`, `choice` or `json_schema` constrains it.

        If the result's `finish_reason` is "length", the text was cut short.
        """
        ask = partial(self._write, prompt, system, {"confidence": True} | fields)
        return self._wait(self._start(ask))

    @overload
    def extract(
        self, text: Prompt, schema: type[T], *, system: str | None = None, **fields: Any
    ) -> Result[T]: ...

    @overload
    def extract(
        self, text: Prompt, schema: Schema, *, system: str | None = None, **fields: Any
    ) -> Result[Any]: ...

    def extract(
        self, text: Prompt, schema: object, *, system: str | None = None, **fields: Any
    ) -> Result[Any]:
        """Fill a Pydantic model, a dataclass or a JSON Schema from a text."""
        shape = shape_of(schema)
        ask = partial(self._ask, text, system, shape.parse, _extracting(shape) | fields)
        return self._wait(self._start(ask))

    @overload
    def extract_many(
        self, texts: Iterable[Prompt], schema: type[T], *, system: str | None = None, **fields: Any
    ) -> Iterator[Result[T] | Failure]: ...

    @overload
    def extract_many(
        self, texts: Iterable[Prompt], schema: Schema, *, system: str | None = None, **fields: Any
    ) -> Iterator[Result[Any] | Failure]: ...

    def extract_many(
        self, texts: Iterable[Prompt], schema: object, *, system: str | None = None, **fields: Any
    ) -> Iterator[Result[Any] | Failure]:
        """`extract` for each text, in order, with many at work at once.

        A text that fails gives a `Failure`. A fault that any text would meet, such as a bad
        schema, is raised. On a gateway it is bulk work, which gives way to other requests.
        """
        if isinstance(texts, str):
            raise TypeError("extract_many takes many texts. For one, use extract.")
        shape = shape_of(schema)
        fields = _extracting(shape) | {"service_tier": "flex"} | fields
        at_once = 2 * self._wait(self._start(self._server.slots))  # So no slot waits for a row.
        bulk = Bulk(at_once)
        started: deque[Future[Result[Any] | Failure]] = deque()
        try:
            for text in texts:
                ask = partial(self._ask, text, system, shape.parse, fields)
                started.append(self._start(partial(bulk.run, ask)))
                while started and (started[0].done() or len(started) >= AHEAD * at_once):
                    yield self._wait(started.popleft())
            while started:
                yield self._wait(started.popleft())
        finally:
            for future in started:
                future.cancel()

    def decide(
        self, state: object, questions: Mapping[str, Mapping[str, Any]], **fields: Any
    ) -> dict[str, Decision]:
        """Give each option of each question a probability. Both are as on /v1/systemone."""
        body = {"state": state, "questions": questions, **fields}
        answers = self._wait(self._start(partial(self._post, DECIDE, body)))["answers"]
        return {id: Decision.of(answer) for id, answer in answers.items()}

    async def _ask(
        self, prompt: Prompt, system: str | None, parse: Callable[[str], T], fields: dict[str, Any]
    ) -> Result[T]:
        written = await self._write(prompt, system, fields)
        if written.finish_reason == "length":
            message = "The answer was cut short, by max_tokens or by the end of the context."
            raise GramwayError(Code.LIMIT_EXCEEDED, message, "max_tokens")
        return Result(parse(written.text), written.text, written.confidence, written.alternatives)

    async def _write(
        self, prompt: Prompt, system: str | None, fields: dict[str, Any]
    ) -> Result[str]:
        if unusable := fields.keys() & {"stream", "n", "tools", "messages"}:
            raise TypeError(f"{min(unusable)} needs the HTTP API: this returns one whole answer.")
        opening = [{"role": "system", "content": system}] if system else []
        reply = await self._post(CHAT, {"messages": [*opening, *_messages(prompt)], **fields})
        (choice,) = reply["choices"]
        text = choice["message"]["content"] or ""
        rated = choice.get("confidence", {}), choice.get("alternatives", {})
        return Result(text, text, *rated, choice["finish_reason"])

    async def _post(self, path: str, body: dict[str, Any]) -> Any:
        """It waits while the queue or the key's limit is full."""
        try:
            data = msgspec.json.encode(self._routing | body)
        except UnicodeEncodeError:
            message = "The text holds half of a surrogate pair, so it is not Unicode."
            raise GramwayError(Code.INVALID_REQUEST, message, "messages") from None
        while True:
            try:
                reply, headers = await self._server.post(path, data)
                break
            except BusyError as busy:
                await asyncio.sleep(busy.retry_after)
        if ignored := headers.get("x-gramway-ignored"):
            raise TypeError(f"Gramway has no field {unquote(ignored)}.")
        if unknown := headers.get("x-gramway-unknown"):
            warnings.warn(f"Unknown schema keywords are ignored: {unquote(unknown)}", stacklevel=1)
        return reply

    @property
    def _server(self) -> Server:
        if self._open_server is None:
            raise RuntimeError(_CLOSED)
        return self._open_server

    def _start(self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        if self._open_server is None:
            raise RuntimeError(_CLOSED)
        self._pending.add(future := self._portal.start_task_soon(work))
        future.add_done_callback(self._pending.discard)
        return future

    def _wait(self, future: Future[T]) -> T:
        try:
            return future.result()
        except CancelledError:  # By `close`.
            raise RuntimeError(_CLOSED) from None
        finally:
            future.cancel()  # After Ctrl-C, nobody waits for it.


def _messages(prompt: object) -> Sequence[object]:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if isinstance(prompt, Sequence) and all(isinstance(each, Mapping) for each in prompt):
        return prompt
    # pandas gives None or NaN for an empty cell.
    message = f"A text must be a string or a list of messages, not {prompt!r:.60}."
    raise GramwayError(Code.INVALID_REQUEST, message, "messages")


def _extracting(shape: Shape) -> dict[str, Any]:
    shown = {"json_schema": shape.schema, "schema_in_prompt": True}
    return shown | {"confidence": True, "temperature": 0}
