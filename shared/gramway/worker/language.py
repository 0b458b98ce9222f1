"""Serve a language model: every kind of job, on the engine."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from anyio import to_thread
from msgspec.structs import replace

from gramway.engine.backend import Backend, Drafter
from gramway.engine.cancellation import on_thread
from gramway.engine.decisions.policy import Policy
from gramway.engine.decisions.prompt import FORMAT_VERSION
from gramway.engine.decisions.scoring import Scorer, Scoring
from gramway.engine.echo import Echo
from gramway.engine.grammar.check import check
from gramway.engine.grammar.compiler import Compiler
from gramway.engine.grammar.sandbox import Sandbox
from gramway.engine.identity import fingerprint
from gramway.engine.preflight import Preflight
from gramway.engine.scheduling.loop import Engine
from gramway.engine.scheduling.outbox import Update
from gramway.engine.scheduling.prefix_files import PrefixFiles
from gramway.engine.scheduling.prefixes import Prefixes, size_for
from gramway.engine.scheduling.task import Tasks
from gramway.engine.sequence import Sequence
from gramway.engine.sizing import HOST
from gramway.engine.speculation.costs import Costs, measure
from gramway.engine.speculation.draft_model import DraftModel
from gramway.engine.speculation.speculator import Proposers
from gramway.engine.tokenizing import described, encode_prompt, tokenized
from gramway.errors import GramwayError, SetupError
from gramway.protocol import (
    Accepted,
    Check,
    Complete,
    Count,
    Counted,
    Decide,
    Decided,
    Describe,
    Finished,
    FinishReason,
    Generate,
    Immediate,
    Job,
    JsonSchema,
    Kind,
    Load,
    Step,
    Tokenize,
    ToolSyntax,
    Usage,
)
from gramway.worker.completions import plan_each
from gramway.worker.service import Plan, Publish, Service, wrong_kind
from gramway.worker.settings import Settings

# Seconds that a stopping engine gets to end its pass and write its prefix cache to disk.
FLUSH_SECONDS = 25.0
WATCH_SECONDS = 0.25  # Seconds between looks for a stuck thread.
# A pass on the CPU waits for its slowest thread, so compiles must yield to it. At this niceness,
# they still get a tenth of a busy core.
NICENESS = 10


@dataclass(frozen=True)
class _Open:
    """A job in progress."""

    publish: Publish
    ended: asyncio.Future[GramwayError | None]
    sequences: list[Sequence]


class LanguageService(Service):
    def __init__(self, backend: Backend, settings: Settings) -> None:
        self.fingerprint, self.sees = fingerprint(backend), backend.vision is not None
        self.context, self.slots = backend.capabilities.context, backend.capabilities.slots
        self._vocabulary, self._chat_template = backend.vocabulary, backend.chat_template
        limits = settings.limits
        policy = Policy(backend.description, FORMAT_VERSION, settings.calibration)
        # Both of these run passes, so they get a thread that ends here. OpenMP keeps a pool of
        # threads for each thread that has computed. Once those outnumber the cores, it stops
        # spinning between operations, which slows every pass.
        with ThreadPoolExecutor(1) as thread:
            proposers = thread.submit(_proposers, backend, settings.draft_model).result()
            prefixes = thread.submit(_prefixes, backend, settings).result()
        self.proposers = proposers.names
        niceness = NICENESS if backend.description.device.startswith(HOST) else 0
        lowering = Sandbox(niceness)
        self._compiler = Compiler(backend.vocabulary, limits, settings.refused_grammars, lowering)
        self._watchdog = self._compiler.watchdog
        self._engine = Engine(backend, prefixes, limits.max_mask_ms, self._emit, self._watchdog)
        self._scorer = Scorer(backend, policy)
        self._preflight = Preflight(
            backend, self._compiler, proposers, schema_in_prompt=settings.schema_in_prompt
        )
        self.kinds: tuple[Kind, ...] = ("completions",)
        self.tool_syntax: ToolSyntax | None = None
        if backend.chat_template:
            self.kinds = "chat", "decisions", "completions"
            self.tool_syntax = "generic" if self._preflight.dialect.generic else "native"
        self._open: dict[Tasks, _Open] = {}
        self._is_stuck = asyncio.Event()

    def prepare(self, job: Job) -> Plan | Immediate:
        match job:
            case Check():
                return check(job, self._compiler)
            case Tokenize():
                return tokenized(job, self._tokens(job), self._vocabulary)
            case Describe():
                return described(self._vocabulary, self._chat_template)
            case Complete():
                return plan_each(job, self._plan_completion, self.slots)
            case Count() if self._chat_template:
                return Counted(self._preflight.count(job.job))
            case Decide() if self._chat_template:
                scoring = self._scorer.prepare(job)
                accepted = Accepted(prompt_tokens=scoring.state_tokens)
                return Plan(partial(self._decide, scoring), accepted)
            case Generate() if self._chat_template:
                prepared = self._preflight.prepare(job)
                run = partial(self._generate, job, prepared.sequences)
                return Plan(run, prepared.accepted)
        raise wrong_kind(self)

    def capacity(self) -> int:
        """One job for each slot, less the extra slots that jobs with several choices use.

        A decision counts as one, since it frees its slots soon.
        """
        unfinished = (sum(not s.finish for s in job.sequences) for job in self._open.values())
        jobs = self.slots - sum(max(count - 1, 0) for count in unfinished)
        # With a full KV cache, leave new jobs to the workers that could start them.
        return min(jobs, max(len(self._open), 1)) if self._engine.out_of_room else jobs

    def load(self) -> Load:
        return self._engine.load()

    async def serve(self, on_room: Callable[[], None]) -> None:
        self._loop, self._on_room = asyncio.get_running_loop(), on_room
        # With AnyIO's threads, unlike asyncio's, a program can exit without closing its model.
        running = asyncio.ensure_future(to_thread.run_sync(self._engine.run))
        try:
            while not (await asyncio.wait([running], timeout=WATCH_SECONDS))[0]:
                if self._watchdog.count_stuck():
                    self._is_stuck.set()
            running.result()
        finally:
            self._engine.stop()
            self._compiler.close()
            await asyncio.wait([running], timeout=FLUSH_SECONDS)

    async def stuck(self) -> list[str]:
        await self._is_stuck.wait()
        return list(self._watchdog.refused)

    def _tokens(self, job: Tokenize) -> list[int]:
        match job.source:
            case Generate():
                return self._preflight.tokens(job.source)
            case str():
                return encode_prompt(job, job.source, self._vocabulary)
        return list(job.source)

    def _plan_completion(self, job: Complete) -> Plan:
        prepared = self._preflight.prepare(job)
        return Plan(partial(self._complete, job, prepared.sequences), prepared.accepted)

    async def _complete(
        self, job: Complete, sequences: list[Sequence], publish: Publish, earlier: list[Step]
    ) -> Finished:
        """Run a completion for the job's one `prompt`."""
        prompt = sequences[0].prompt
        if job.echo and not earlier:
            echo = Echo(job, prompt, self._vocabulary)
            await self._run(echo.tasks(), publish, [])
            publish(echo.step())
        if job.max_tokens == 0:
            reason: FinishReason = "length"
            return Finished((reason,) * job.n, Usage(len(prompt), 0))
        written = [step for step in earlier if not step.echo]
        finished = await self._generate(job, sequences, publish, written)
        # The echo has just computed the whole prompt, so none of it counts as cached.
        if job.echo and job.top_logprobs is not None:
            return replace(finished, usage=replace(finished.usage, cached_tokens=0))
        return finished

    async def _decide(self, scoring: Scoring, publish: Publish, earlier: list[Step]) -> Decided:
        await self._run(scoring.tasks(), publish, [])
        return await on_thread(scoring.decided)

    async def _generate(
        self, job: Generate, sequences: list[Sequence], publish: Publish, earlier: list[Step]
    ) -> Finished:
        for step in earlier:
            sequences[step.choice].published.append(step)
        await self._run(iter(sequences), publish, sequences)
        if isinstance(job.constraint, JsonSchema):
            for answer in {sequence.answer for sequence in sequences if sequence.finish == "stop"}:
                await on_thread(self._compiler.validate, job.constraint, answer)
        usage = Usage(
            prompt_tokens=len(sequences[0].prompt),
            cached_tokens=sequences[0].cached,
            completion_tokens=sum(len(sequence.forced) for sequence in sequences),
            forced_tokens=sum(sum(sequence.forced) for sequence in sequences),
            thinking_tokens=sum(sequence.reply.thinking_tokens for sequence in sequences),
            drafted_tokens=sum(sequence.speculator.drafted for sequence in sequences),
            accepted_tokens=sum(sequence.speculator.accepted for sequence in sequences),
        )
        stops = tuple(sequence.stop_string for sequence in sequences)
        return Finished(tuple(sequence.finish or "length" for sequence in sequences), usage, stops)

    async def _run(self, tasks: Tasks, publish: Publish, sequences: list[Sequence]) -> None:
        job = self._open[tasks] = _Open(publish, self._loop.create_future(), sequences)
        self._engine.submit(tasks)
        try:
            if error := await job.ended:
                raise error
        finally:
            del self._open[tasks]
            self._engine.cancel(tasks)

    def _emit(self, updates: list[Update]) -> None:
        self._loop.call_soon_threadsafe(self._relay, updates)

    def _relay(self, updates: list[Update]) -> None:
        for update in updates:
            if (job := self._open.get(update.job)) and not job.ended.done():
                if isinstance(update.outcome, Step):
                    job.publish(update.outcome)
                    if len(job.sequences) > 1 and job.sequences[update.outcome.choice].finish:
                        self._on_room()
                else:
                    job.ended.set_result(update.outcome)


def _proposers(backend: Backend, draft_model: Backend | None) -> Proposers:
    drafters: dict[str, Drafter] = (
        {"draft": DraftModel(draft_model, backend)} if draft_model else {}
    )
    drafters |= {"mtp": backend.drafter} if backend.drafter else {}
    if longest := backend.capabilities.drafting:
        return Proposers(measure(backend, drafters), longest, drafters)
    if drafters:
        raise SetupError("This model has a recurrent state, so it can't take a wrong draft back.")
    return Proposers(Costs((1, 2)), 0)


def _prefixes(backend: Backend, settings: Settings) -> Prefixes:
    folder, size = settings.prefix_cache_dir, settings.prefix_cache_dir_mb << 20
    files = PrefixFiles(folder, size, backend.description) if folder else None
    megabytes = settings.prefix_cache_mb
    return Prefixes(size_for(backend) if megabytes is None else megabytes << 20, files)
