"""A job's events as a text completion. A whole reply is its chunks, put together."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from gramway.dispatch import Ticket
from gramway.protocol import Complete, Finished, FinishReason, Started, Step
from gramway_gateway.chat.reply import Usage, spelled_usage
from gramway_gateway.completions.logprobs import Logprobs, Offsets, of_prompt, spelled
from gramway_gateway.confidence import Confidences


class Choice(Struct):
    """All of a choice, or the next part of it."""

    index: int
    text: str
    logprobs: Logprobs | None
    finish_reason: FinishReason | None = None
    confidence: dict[str, float] | UnsetType = UNSET
    alternatives: dict[str, dict[str, float]] | UnsetType = UNSET


async def completion(ticket: Ticket, job: Complete) -> dict[str, Any]:
    reply = await _head(ticket)
    choices: list[Choice] = []
    texts: list[list[str]] = [[] for _ in range(len(job.prompts) * job.n)]
    logprobs = [None if job.top_logprobs is None else Logprobs() for _ in texts]
    async for part in _parts(ticket, job):
        if isinstance(part, Usage):
            reply |= {"choices": choices, "usage": part}
            continue
        texts[part.index].append(part.text)
        if (own := logprobs[part.index]) and part.logprobs:
            own.extend(part.logprobs)
        if part.finish_reason:
            choices.append(replace(part, text="".join(texts[part.index]), logprobs=own))
    return reply


async def chunks(ticket: Ticket, job: Complete, *, include_usage: bool) -> AsyncIterator[object]:
    head = await _head(ticket) | ({"usage": None} if include_usage else {})
    async for part in _parts(ticket, job):
        if isinstance(part, Choice):
            yield head | {"choices": [part]}
        elif include_usage:
            yield head | {"choices": [], "usage": part}
    yield "[DONE]"


async def _parts(ticket: Ticket, job: Complete) -> AsyncIterator[Choice | Usage]:
    """Yield the choices' pieces as they come, then each choice's last piece, then the usage."""
    offsets = [Offsets() for _ in range(len(job.prompts) * job.n)]
    confidences = [Confidences(job.confidence) for _ in offsets]
    wants_logprobs = job.top_logprobs is not None
    while isinstance(event := await ticket.next(), Step):
        text, entries = "".join(delta.text for delta in event.deltas), event.logprobs
        if event.echo:
            logprobs = await asyncio.to_thread(of_prompt, entries, text) if entries else None
            for index in range(event.choice, event.choice + job.n):
                offsets[index] = Offsets(len(text))
                yield Choice(index, text, logprobs)
            continue
        confidences[event.choice].add(event)
        if text or entries:
            starts = offsets[event.choice].of(entries, text) if wants_logprobs else []
            yield Choice(event.choice, text, spelled(entries, starts) if entries else None)
    assert isinstance(event, Finished)
    for index, reason in enumerate(event.reasons):
        yield Choice(index, "", None, reason, **confidences[index].fields())
    yield spelled_usage(event.usage)


async def _head(ticket: Ticket) -> dict[str, Any]:
    started = await ticket.next()
    assert isinstance(started, Started)
    return {
        "id": f"cmpl-{ticket.id}",
        "object": "text_completion",
        "created": int(time.time()),
        "model": ticket.model,
        "system_fingerprint": f"{started.origin.backend}-{started.origin.weights}",
    }
