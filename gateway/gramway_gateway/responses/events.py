"""Turn a job's events into the Responses API's. The last one holds the whole response."""

import time
from collections.abc import AsyncIterator, Iterator
from itertools import takewhile
from typing import Any
from uuid import uuid4

from gramway import protocol
from gramway.dispatch import Ticket
from gramway.errors import GramwayError
from gramway.protocol import Delta, Finished, Generate, Step
from gramway_gateway import logprobs, observing
from gramway_gateway.confidence import Confidences
from gramway_gateway.generation import token_details
from gramway_gateway.responses import stored
from gramway_gateway.responses.items import INPUT_FIELDS, PREFIXES, Item, part
from gramway_gateway.responses.replay import Replay
from gramway_gateway.responses.request import ResponsesRequest
from gramway_gateway.sse import Named
from gramway_gateway.tools import full_name

_TYPES = {"thinking": "reasoning", "answer": "message"}
# For each type of item, the prefix of its `.delta` and `.done` events.
_STREAMS = {
    "reasoning": "reasoning_text",
    "message": "output_text",
    "function_call": "function_call_arguments",
    "custom_tool_call": "custom_tool_call_input",
}


class Rendering:
    def __init__(
        self, ticket: Ticket, body: ResponsesRequest, job: Generate, replay: Replay
    ) -> None:
        self._ticket, self._replay = ticket, replay if body.seals else None
        self._tools = {full_name(tool.name, tool.namespace): tool for _, tool in body.members()}
        self._number = 0
        self._item: Item | None = None  # The item being written. Its text and logprobs follow.
        self._text: list[str] = []
        self._logprobs: list[logprobs.TokenLogprob] = []
        # The logprobs of tokens whose text hasn't been sent yet.
        self._unsent: list[protocol.Logprob] = []
        self._has_logprobs = job.top_logprobs is not None
        self._confidences, self._calls = Confidences(job.confidence), 0
        self.error: GramwayError | None = None
        self.response: dict[str, Any] = {
            "id": f"resp_{ticket.id}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "queued" if body.background else "in_progress",
            "model": ticket.model,
            "output": [],
            **dict.fromkeys(("usage", "error", "incomplete_details", "completed_at")),
            **body.echo(job),
        }

    async def events(self) -> AsyncIterator[Named]:
        response = self.response
        yield self._event("created", response=response)
        if response["status"] == "queued":
            yield self._event("queued", response=response)
        try:
            await self._ticket.next()
            response["status"] = "in_progress"
            yield self._event("in_progress", response=response)
            while isinstance(event := await self._ticket.next(), Step):
                self._unsent += event.logprobs
                self._confidences.add(event)
                for delta in event.deltas:
                    async for named in self._write(delta):
                        yield named
            assert isinstance(event, Finished)
            async for named in self._finish(event):
                yield named
        except GramwayError as error:
            self._settle("incomplete")
            self.error, observing.current.get().error = error, error.code
            response |= stored.failure(error)
        yield self._event(response["status"], response=response)

    async def _write(self, delta: Delta) -> AsyncIterator[Named]:
        if delta.kind != "input" and not (
            self._item and self._item["type"] == _TYPES.get(delta.kind)
        ):
            for named in (*await self._close("completed"), *self._open(delta)):
                yield named
        if delta.kind != "call" and delta.text:
            self._text.append(delta.text)
            fresh = self._take_logprobs() if delta.kind == "answer" else []
            yield self._streamed("delta", fresh, delta=delta.text)

    async def _finish(self, finished: Finished) -> AsyncIterator[Named]:
        (reason,), response = finished.reasons, self.response
        if reason == "stop":  # An empty answer is a message too.
            async for named in self._write(Delta("answer", "")):
                yield named
        status = "incomplete" if reason == "length" else "completed"
        for named in await self._close(status, last=True):
            yield named
        response |= {"status": status, "usage": _usage(finished.usage)}
        if reason == "length":
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        else:
            response["completed_at"] = int(time.time())

    def _open(self, delta: Delta) -> Iterator[Named]:
        if delta.kind == "call":
            tool, self._calls = self._tools[delta.text], self._calls + 1
            type = "function_call" if tool.type == "function" else "custom_tool_call"
            fields: Item = {
                "call_id": f"call_{uuid4().hex}",
                "name": tool.name,
                INPUT_FIELDS[type]: "",
            }
            fields |= {"namespace": tool.namespace} if tool.namespace else {}
        else:
            type = _TYPES[delta.kind]
            fields = {"role": "assistant"} if type == "message" else {"summary": []}
            fields["content"] = []
        id = f"{PREFIXES[type]}_{self._ticket.id}_{len(self.response['output'])}"
        self._item = {"id": id, "type": type, "status": "in_progress", **fields}
        self._text, self._logprobs = [], []
        self.response["output"].append(self._item)
        yield self._event("output_item.added", output_index=self._index, item=self._item)
        if type not in INPUT_FIELDS:
            yield self._event("content_part.added", **self._place, part=part(_STREAMS[type], ""))

    async def _close(self, status: str, *, last: bool = False) -> list[Named]:
        if not (item := self._item):
            return []
        text, type = "".join(self._text), item["type"]
        if type == "reasoning" and self._replay:
            item["encrypted_content"] = await self._replay.seal(text)
        call = self._calls - 1 if type in INPUT_FIELDS else None
        if type != "reasoning":
            self._take_logprobs(call, rest=last and call is not None)
            item |= self._confidences.fields(call)
        if call is not None and self._has_logprobs:
            item["logprobs"] = self._logprobs
        place = self._place
        events = [self._streamed("done", self._logprobs, **{INPUT_FIELDS.get(type, "text"): text})]
        self._settle(status)
        if type not in INPUT_FIELDS:
            events.append(self._event("content_part.done", **place, part=item["content"][0]))
        return [*events, self._event("output_item.done", output_index=self._index, item=item)]

    def _take_logprobs(
        self, call: int | None = None, *, rest: bool = False
    ) -> list[logprobs.TokenLogprob]:
        """Give the open item the unsent logprobs of the answer or of `call`, or all the `rest`."""
        own = list(takewhile(lambda entry: rest or entry.call == call, self._unsent))
        del self._unsent[: len(own)]
        self._logprobs += (fresh := logprobs.spelled(own))
        return fresh

    def _settle(self, status: str) -> None:
        """Put what has been written into the open item."""
        if item := self._item:
            text, type, self._item = "".join(self._text), item["type"], None
            if type in INPUT_FIELDS:
                item |= {"status": status, INPUT_FIELDS[type]: text}
            else:
                notes = {"logprobs": self._logprobs} if type == "message" else {}
                item |= {"status": status, "content": [part(_STREAMS[type], text) | notes]}

    @property
    def _index(self) -> int:
        return len(self.response["output"]) - 1

    @property
    def _place(self) -> dict[str, Any]:
        item = self.response["output"][-1]
        place = {"item_id": item["id"], "output_index": self._index}
        return place if item["type"] in INPUT_FIELDS else place | {"content_index": 0}

    def _streamed(self, stage: str, entries: list[logprobs.TokenLogprob], **fields: Any) -> Named:
        type = self.response["output"][-1]["type"]
        notes = {"logprobs": entries} if type == "message" else {}
        return self._event(f"{_STREAMS[type]}.{stage}", **self._place, **fields, **notes)

    def _event(self, name: str, **fields: Any) -> Named:
        self._number += 1
        return stored.event(name, self._number - 1, **fields)


def _usage(usage: protocol.Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": token_details(usage),
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
