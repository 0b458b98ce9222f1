"""Serve a decision model with a joint head: one pass for each decision, one at a time."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from gramway.calibration import Calibration
from gramway.engine.decisions.joint import JointHead, JointPrompt, JointTemplate
from gramway.engine.decisions.policy import Policy
from gramway.engine.identity import joint_fingerprint
from gramway.engine.prompt.tokens import cannot_see
from gramway.errors import Code, GramwayError
from gramway.protocol import Decide, Decided, Job, Kind, Load, Step, ToolSyntax, Usage
from gramway.worker.service import Plan, Publish, Service, wrong_kind


class JointService(Service):
    slots, sees = 1, False
    kinds: tuple[Kind, ...] = ("decisions",)
    proposers: tuple[str, ...] = ()
    tool_syntax: ToolSyntax | None = None

    def __init__(self, head: JointHead, calibration: Calibration | None) -> None:
        self.fingerprint, self.context = joint_fingerprint(head), head.context
        self._head, self._template = head, JointTemplate(head.template, head.vocabulary)
        self._policy = Policy(head.description, head.format_version, calibration)
        # One thread, so that a cancelled job's pass ends before the next begins.
        self._thread = ThreadPoolExecutor(1)
        self._load = Load()

    def prepare(self, job: Job) -> Plan:
        if not isinstance(job, Decide):
            raise wrong_kind(self)
        if job.images:
            raise cannot_see(job.images[0])
        if job.list_options is False:
            message = "This model always reads all of the options. Remove list_options."
            raise GramwayError(Code.UNSUPPORTED_BY_MODEL, message, "list_options")
        self._policy.check(job)
        context = min(self.context, job.context or self.context)
        prompt = self._template.render(job.state, job.questions, context)
        return Plan(partial(self._decide, job, prompt))

    def capacity(self) -> int:
        return self.slots

    def load(self) -> Load:
        return self._load

    async def serve(self, on_room: Callable[[], None]) -> None:
        await asyncio.Event().wait()

    async def _decide(
        self, job: Decide, prompt: JointPrompt, publish: Publish, earlier: list[Step]
    ) -> Decided:
        self._load = Load(1, len(prompt.tokens))
        try:
            scores = await asyncio.wrap_future(self._thread.submit(self._head.score, prompt))
        finally:
            self._load = Load()
        listed = [True] * len(job.questions)
        return self._policy.decided(job, scores, listed, Usage(len(prompt.tokens), 0))
