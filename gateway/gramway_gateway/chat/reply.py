"""A job's events as a chat completion, whole or in chunks."""

import time
from collections.abc import AsyncIterator, Iterable
from typing import Any
from uuid import uuid4

from msgspec import UNSET, Struct, UnsetType

from gramway import protocol
from gramway.dispatch import Ticket
from gramway.protocol import Delta, Finished, FinishReason, Generate, JsonSchema, Started, Step
from gramway_gateway.confidence import Confidences
from gramway_gateway.generation import token_details
from gramway_gateway.logprobs import TokenLogprob, spelled

_INPUT_FIELDS = {"function": "arguments", "custom": "input"}


class Logprobs(Struct):
    content: list[TokenLogprob]
    refusal: None = None


class Answer(Struct):
    content: str | None
    reasoning_content: str | UnsetType
    tool_calls: list[dict[str, Any]] | UnsetType
    role: str = "assistant"
    refusal: None = None


class Choice(Struct):
    index: int
    message: Answer
    logprobs: Logprobs | None
    finish_reason: FinishReason
    confidence: dict[str, float] | UnsetType = UNSET
    alternatives: dict[str, dict[str, float]] | UnsetType = UNSET


class Usage(Struct):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: dict[str, int]
    completion_tokens_details: dict[str, int]


class Completion(Struct):
    id: str
    created: int
    model: str
    system_fingerprint: str
    choices: list[Choice]
    usage: Usage
    object: str = "chat.completion"


async def completion(ticket: Ticket, job: Generate) -> Completion:
    head = _head(ticket) | await _fingerprint(ticket)
    steps: list[list[Step]] = [[] for _ in range(job.n)]
    while isinstance(event := await ticket.next(), Step):
        steps[event.choice].append(event)
    assert isinstance(event, Finished)
    choices = [_choice(job, index, steps[index], end) for index, end in enumerate(event.reasons)]
    return Completion(**head, choices=choices, usage=spelled_usage(event.usage))


async def chunks(ticket: Ticket, job: Generate, *, include_usage: bool) -> AsyncIterator[object]:
    head = _head(ticket) | {"object": "chat.completion.chunk"}
    if include_usage:
        head["usage"] = None

    def chunk(
        index: int,
        delta: dict[str, Any],
        logprobs: Logprobs | None = None,
        reason: str | None = None,
        **more: Any,
    ) -> object:
        choice = {"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": reason}
        return head | {"choices": [choice | more]}

    for index in range(job.n):
        yield chunk(index, {"role": "assistant", "content": ""})
    head |= await _fingerprint(ticket)
    calls: list[list[str]] = [[] for _ in range(job.n)]
    confidences = [Confidences(job.confidence) for _ in range(job.n)]
    while isinstance(event := await ticket.next(), Step):
        confidences[event.choice].add(event)
        deltas = [_delta(job, calls[event.choice], delta) for delta in event.deltas]
        if deltas or event.logprobs:
            *earlier, last = deltas or [{"content": ""}]
            for delta in earlier:
                yield chunk(event.choice, delta)
            yield chunk(event.choice, last, _logprobs(job, [event]))
    assert isinstance(event, Finished)
    for index, reason in enumerate(event.reasons):
        own, numbers = confidences[index], range(len(calls[index]) if job.confidence else 0)
        # Send each call's confidence. Clients expect every delta of a call to have a `function`.
        rated = [{"index": n, "function": {"arguments": ""}, **own.fields(n)} for n in numbers]
        yield chunk(index, {"tool_calls": rated} if rated else {}, None, reason, **own.fields())
    if include_usage:
        yield head | {"choices": [], "usage": spelled_usage(event.usage)}
    yield "[DONE]"


def _choice(job: Generate, index: int, steps: list[Step], reason: FinishReason) -> Choice:
    answer = message(job, (delta for step in steps for delta in step.deltas))
    confidences = Confidences(job.confidence, steps)
    for number, call in enumerate(answer.tool_calls or ()):
        call.update(confidences.fields(number))
    return Choice(index, answer, _logprobs(job, steps), reason, **confidences.fields())


def message(job: Generate, deltas: Iterable[Delta]) -> Answer:
    texts: dict[str, list[str]] = {"thinking": [], "answer": []}
    calls: list[tuple[str, list[str]]] = []
    for delta in deltas:
        if delta.kind == "call":
            calls.append((delta.text, []))
        else:
            (calls[-1][1] if delta.kind == "input" else texts[delta.kind]).append(delta.text)
    return Answer(
        "".join(texts["answer"]) or (None if calls else ""),
        "".join(texts["thinking"]) or UNSET,
        [_call(job, name, "".join(input)) for name, input in calls] or UNSET,
    )


def _delta(job: Generate, calls: list[str], delta: Delta) -> dict[str, Any]:
    """A chunk's `delta`. The name of each new tool call is appended to `calls`."""
    if delta.kind == "call":
        calls.append(delta.text)
        call = _call(job, delta.text, "")
    elif delta.kind == "input":
        call = {"function": {"arguments": delta.text}}
    else:
        return {"content" if delta.kind == "answer" else "reasoning_content": delta.text}
    return {"tool_calls": [{"index": len(calls) - 1, **call}]}


def _call(job: Generate, name: str, input: str) -> dict[str, Any]:
    assert job.tools
    tool = next(tool for tool in job.tools.offered if tool.name == name)
    type = "function" if isinstance(tool.input, JsonSchema) else "custom"
    return {
        "id": f"call_{uuid4().hex}",
        "type": type,
        type: {"name": name, _INPUT_FIELDS[type]: input},
    }


def _head(ticket: Ticket) -> dict[str, Any]:
    return {"id": f"chatcmpl-{ticket.id}", "created": int(time.time()), "model": ticket.model}


async def _fingerprint(ticket: Ticket) -> dict[str, Any]:
    started = await ticket.next()
    assert isinstance(started, Started)
    return {"system_fingerprint": f"{started.origin.backend}-{started.origin.weights}"}


def _logprobs(job: Generate, steps: Iterable[Step]) -> Logprobs | None:
    entries = (entry for step in steps for entry in step.logprobs)
    return None if job.top_logprobs is None else Logprobs(spelled(entries))


def spelled_usage(usage: protocol.Usage) -> Usage:
    return Usage(
        usage.prompt_tokens,
        usage.completion_tokens,
        usage.prompt_tokens + usage.completion_tokens,
        {"cached_tokens": usage.cached_tokens},
        token_details(usage),
    )
