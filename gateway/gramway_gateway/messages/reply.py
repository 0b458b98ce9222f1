"""A job's events as one of Anthropic's messages, whole or as a stream."""

from collections.abc import AsyncIterator, Iterator
from typing import Any
from uuid import uuid4

import msgspec
from msgspec import Raw

from gramway.dispatch import Ticket
from gramway.protocol import Delta, Finished, Generate, Started, Step, Usage
from gramway_gateway.confidence import Confidences
from gramway_gateway.generation import token_details
from gramway_gateway.messages import signatures
from gramway_gateway.messages.request import MessagesRequest

Json = dict[str, Any]

_BLOCK_TYPES = {"thinking": "thinking", "answer": "text", "call": "tool_use", "input": "tool_use"}
# By the type of a block: the type of its deltas, and the field that holds their text.
_DELTAS = {
    "thinking": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "tool_use": ("input_json_delta", "partial_json"),
}


class Rendering:
    """Makes the events of a stream, and builds the whole `message` as it goes."""

    def __init__(
        self, ticket: Ticket, body: MessagesRequest, job: Generate, prompt_tokens: int
    ) -> None:
        self._ticket, self._job = ticket, job
        self._omits_thinking = bool(body.thinking and body.thinking.display == "omitted")
        self._only_warms_cache = body.max_tokens == 0
        self._confidences, self._calls = Confidences(job.confidence), 0
        self._blocks: list[Json] = []  # Those that have ended.
        self._block: Json | None = None
        self._texts: list[str] = []  # The open block's.
        self.message: Json = {
            "id": f"msg_{ticket.id}",
            "type": "message",
            "role": "assistant",
            "model": ticket.model,
            "content": self._blocks,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(Usage(prompt_tokens, cached_tokens=0)),
        }

    async def events(self) -> AsyncIterator[Json]:
        """Yield the events. They are mutated later, so encode each before taking the next."""
        yield {"type": "message_start", "message": self.message}
        started = await self._ticket.next()
        assert isinstance(started, Started)
        while isinstance(step := await self._ticket.next(), Step):
            self._confidences.add(step)
            for delta in () if self._only_warms_cache else step.deltas:
                for event in self._write(delta):
                    yield event
        assert isinstance(step, Finished)
        for event in self._finish(step):
            yield event

    def _write(self, delta: Delta) -> Iterator[Json]:
        type = _BLOCK_TYPES[delta.kind]
        if delta.kind == "call" or not self._block or self._block["type"] != type:
            yield from self._end_block()
            self._block = _empty_block(delta)
            yield self._event("start", content_block=self._block)
        if delta.kind != "call":
            self._texts.append(delta.text)
            if not (type == "thinking" and self._omits_thinking):
                delta_type, field = _DELTAS[type]
                yield self._event("delta", delta={"type": delta_type, field: delta.text})

    def _end_block(self) -> Iterator[Json]:
        if not (block := self._block):
            return
        text, confidence = "".join(self._texts), {}
        if block["type"] == "thinking":
            shown, hidden = ("", text) if self._omits_thinking else (text, "")
            signature = signatures.holding(hidden)
            block |= {"thinking": shown, "signature": signature}
            yield self._event("delta", delta={"type": "signature_delta", "signature": signature})
        elif block["type"] == "text":
            block["text"], confidence = text, self._confidences.fields()
        else:
            block["input"], confidence = _input(text), self._confidences.fields(self._calls)
            self._calls += 1
        yield self._event("stop", **confidence)
        self._blocks.append(block | confidence)
        self._block, self._texts = None, []

    def _finish(self, finished: Finished) -> Iterator[Json]:
        yield from self._end_block()
        usage, ending = finished.usage, self._ending(finished)
        if self._only_warms_cache:
            usage = Usage(usage.prompt_tokens, usage.cached_tokens)
        self.message |= ending | {"usage": _usage(usage)}
        yield {"type": "message_delta", "delta": ending, "usage": self.message["usage"]}
        yield {"type": "message_stop"}

    def _ending(self, finished: Finished) -> Json:
        (reason,), stop_string = finished.reasons, None
        if self._only_warms_cache:
            name = "max_tokens"
        elif reason == "length":
            at_limit = finished.usage.completion_tokens == self._job.max_tokens
            name = "max_tokens" if at_limit else "model_context_window_exceeded"
        elif reason == "tool_calls":
            name = "tool_use"
        else:
            stop_string = finished.stops[0] if finished.stops else None
            name = "stop_sequence" if stop_string else "end_turn"
        return {"stop_reason": name, "stop_sequence": stop_string}

    def _event(self, name: str, **fields: object) -> Json:
        return {"type": f"content_block_{name}", "index": len(self._blocks), **fields}


def _empty_block(first: Delta) -> Json:
    if first.kind == "thinking":
        return {"type": "thinking", "thinking": "", "signature": ""}
    if first.kind == "answer":
        return {"type": "text", "text": ""}
    return {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": first.text, "input": {}}


def _input(text: str) -> Raw:
    """A call's input as raw JSON, so that no digit is lost. It is {} if the call was cut short."""
    try:
        return msgspec.json.decode(text, type=Raw)
    except (msgspec.DecodeError, RecursionError):
        return Raw(b"{}")


def _usage(usage: Usage) -> Json:
    """Anthropic's `input_tokens` leaves out those that were read from the cache."""
    details = token_details(usage)
    details["thinking_tokens"] = details.pop("reasoning_tokens")
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": details,
    }
