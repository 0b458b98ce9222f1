"""What the APIs that generate text share: their common fields, and how their jobs start."""

import asyncio
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from gramway import protocol
from gramway.dispatch import Ticket
from gramway.protocol import (
    PROPOSERS,
    Accepted,
    Counted,
    Effort,
    Generate,
    Sampling,
    SamplingDefaults,
    Speculation,
    Started,
    Turn,
    Usage,
)
from gramway_gateway import sse, wire
from gramway_gateway.exchange import Exchange, first_event
from gramway_gateway.refusals import invalid, refuse_unless_harmless
from gramway_gateway.routing import origin_headers
from gramway_gateway.settings import Rules
from gramway_gateway.tools import Tooled

Count = Annotated[int, Meta(ge=-1, le=2**63 - 1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Factor = Annotated[float, Meta(ge=0.01, le=100)]
Stop = Annotated[str, Meta(max_length=256)]
Verbosity = Literal["low", "medium", "high"]

_UNSUPPORTED = {
    "moderation": (),
    "ignore_eos": (False,),
    "min_tokens": (0,),
    "stop_token_ids": ([],),
}
_RESERVED_ARGUMENTS = {"messages", "tools", "add_generation_prompt", "bos_token", "eos_token"}


def token_details(usage: Usage) -> dict[str, int]:
    return {
        "reasoning_tokens": usage.thinking_tokens,
        "forced_tokens": usage.forced_tokens,
        "drafted_tokens": usage.drafted_tokens,
        "accepted_tokens": usage.accepted_tokens,
    }


class Reasoning(Struct):
    effort: Effort | None = None
    max_tokens: Count | None = None


class Running(NamedTuple):
    """A job that has passed preflight."""

    ticket: Ticket
    job: Generate  # With the model's sampling defaults filled in.
    headers: dict[str, str]
    accepted: Accepted


class Generating(Tooled, kw_only=True):
    stream: bool | None = None
    stop: Stop | Annotated[list[Stop], Meta(max_length=64)] | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Fraction | None = None
    top_k: Count | None = None
    min_p: Fraction | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Factor | None = None
    repeat_penalty: Factor | None = None
    logit_bias: dict[Count, Annotated[float, Meta(ge=-100, le=100)]] | None = None
    top_logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None
    reasoning: Reasoning | None = None
    reasoning_effort: Effort | None = None
    thinking_token_budget: Count | None = None
    thinking_budget_tokens: Count | None = None
    reasoning_budget_tokens: Count | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    schema_in_prompt: bool | None = None
    confidence: bool | None = None
    speculation: Speculation | None = None
    verbosity: Verbosity | None = None  # It has no effect.
    # Not supported. They are refused unless set to a value that changes nothing.
    moderation: Any = None
    ignore_eos: bool | None = None
    min_tokens: int | None = None
    stop_token_ids: Any = None
    # Accepted, since they can't change the answer.
    user: Any = None
    safety_identifier: Any = None
    prompt_cache_options: Any = None
    prompt_cache_retention: Any = None

    @property
    def effort(self) -> Effort | None:
        return self.reasoning_effort or (self.reasoning.effort if self.reasoning else None)

    def without_effect(self) -> list[str]:
        return [] if self.verbosity in (None, "medium") else ["verbosity"]

    def generate(
        self, rules: Rules, turns: Iterable[Turn], limit_field: str, *, logprobs: bool
    ) -> Generate:
        refuse_unless_harmless(self, _UNSUPPORTED)
        if (limit := getattr(self, limit_field)) == 0:
            raise invalid(limit_field, "must be at least 1")
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
        return Generate(
            turns=tuple(self._named(turns)),
            sampling=self._sampling(SamplingDefaults()),
            constraint=self.constraint(rules)[1],
            tools=self.toolset(rules),
            thinking_budget=self._thinking_budget(),
            schema_in_prompt=self.schema_in_prompt,
            effort=self.effort,
            template_arguments=self._template_arguments(),
            max_tokens=None if limit == -1 else limit,
            stop=tuple(filter(None, stops)),
            top_logprobs=(self.top_logprobs or 0) if logprobs else None,
            confidence=bool(self.confidence),
            speculation=self.speculation or "auto",
        )

    async def start(
        self, exchange: Exchange, job: Generate, *, background: bool = False
    ) -> Running:
        """Read a job's attachments, submit it, and wait until a worker has accepted it."""
        route = await exchange.route(self, job.speculation if job.speculation in PROPOSERS else "")
        job = await exchange.attachments.job(job, self.deadline)
        job = replace(job, sampling=self._sampling(route.sampling))
        live = bool(self.stream or background)
        ticket = await exchange.submit(self, route, job, live=live)
        accepted = await first_event(ticket, self.constraint(exchange.rules)[0], self.turns_field)
        assert isinstance(accepted, Accepted)
        headers = wire.listing("x-gramway-checked-at-end", accepted.checked_at_end)
        headers |= wire.listing("x-gramway-unknown", accepted.unknown)
        replaced = self.replaced_parameters() if job.tools else ()
        headers |= wire.listing("x-gramway-loosened", (*replaced, *accepted.loosened))
        headers |= wire.listing("x-gramway-unseen", accepted.unseen)
        if not (origin := route.for_job(job).origin) and not background:
            # These headers aren't known until a worker starts the job. A stream waits for that only
            # until its first keep-alive is due.
            with suppress(TimeoutError):
                async with asyncio.timeout(sse.KEEP_ALIVE if self.stream else None):
                    started = await ticket.peek()
                assert isinstance(started, Started)
                origin = started.origin
        return Running(ticket, job, headers | (origin_headers(origin) if origin else {}), accepted)

    async def count(self, exchange: Exchange, job: Generate) -> Counted:
        """The size of the job's prompt, with no answer written."""
        route = await exchange.route(self)
        job = await exchange.attachments.job(job, self.deadline)
        ticket = await exchange.submit(self, route, protocol.Count(job))
        counted = await first_event(ticket, None, self.turns_field)
        assert isinstance(counted, Counted)
        return counted

    @property
    def turns_field(self) -> str:
        return "messages"

    def _named(self, turns: Iterable[Turn]) -> Iterator[Turn]:
        """The turns, with each tool result given the name of the tool that was called."""
        names: dict[str, str] = {}
        for turn in turns:
            names.update((call.id, call.name) for call in turn.calls)
            if turn.answers is not None and turn.answers not in names:
                call_id = turn.answers[:128]
                problem = f"has a result for {call_id!r}, and no earlier call with that id"
                raise invalid(self.turns_field, problem)
            yield turn if turn.answers is None else replace(turn, name=names[turn.answers])

    def _sampling(self, defaults: SamplingDefaults) -> Sampling:
        given = {name: getattr(self, name) for name in Sampling.__struct_fields__}
        given["repetition_penalty"] = self.repetition_penalty or self.repeat_penalty
        given["seed"] = secrets.randbits(63) if self.seed is None else self.seed
        sent = {name: value for name, value in given.items() if value is not None}
        return Sampling(**asdict(defaults) | sent)

    def _thinking_budget(self) -> int | None:
        budgets = (
            0 if self.effort == "none" else None,
            self.reasoning.max_tokens if self.reasoning else None,
            self.thinking_token_budget,
            self.thinking_budget_tokens,
            self.reasoning_budget_tokens,
        )
        return min((each for each in budgets if each is not None and each >= 0), default=None)

    def _template_arguments(self) -> dict[str, Any]:
        arguments, field = self.chat_template_kwargs or {}, "chat_template_kwargs"
        if reserved := _RESERVED_ARGUMENTS.intersection(arguments):
            raise invalid(field, f"can't set {min(reserved)}")
        try:
            msgspec.msgpack.encode(arguments)
        except OverflowError:
            raise invalid(field, "has an integer beyond 64 bits") from None
        return arguments
