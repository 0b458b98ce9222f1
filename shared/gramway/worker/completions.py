"""Run a job of several prompts as if each were a job of its own."""

import asyncio
from collections.abc import Callable
from functools import partial

from msgspec.structs import astuple, replace

from gramway.engine.cancellation import stop_if_cancelled
from gramway.errors import Code, GramwayError
from gramway.protocol import Complete, Finished, Step, Usage
from gramway.worker.service import Plan, Publish

# The most for one job's prompts. The gateway holds them all in memory at once.
MOST_LOGPROBS = 1_000_000


def plan_each(job: Complete, plan: Callable[[Complete], Plan], slots: int) -> Plan:
    """Plan each prompt separately, by calling `plan` on the job with that one `prompt`."""
    plans: list[Plan] = []
    tokens = 0
    for index, prompt in enumerate(job.prompts):
        stop_if_cancelled()
        try:
            plans.append(plan(replace(job, prompt=prompt)))
        except GramwayError as error:
            if error.param not in ("turns", "prompt") or len(job.prompts) == 1:
                raise
            place = f"prompt[{index}]"
            raise GramwayError(error.code, f"{place}: {error.message}", place) from None
        tokens += plans[-1].accepted.prompt_tokens
        if job.echo and job.top_logprobs is not None:
            _limit_logprobs(tokens * job.n * (1 + job.top_logprobs))
    accepted = replace(plans[0].accepted, prompt_tokens=tokens)
    return Plan(partial(_run_each, plans, job.n, max(slots // job.n, 1)), accepted)


async def _run_each(
    plans: list[Plan], n: int, at_once: int, publish: Publish, earlier: list[Step]
) -> Finished:
    """Run only as many prompts at once as fill the slots, so that later jobs get a turn."""
    room = asyncio.Semaphore(at_once)
    by_prompt: list[list[Step]] = [[] for _ in plans]
    for step in earlier:
        by_prompt[step.choice // n].append(replace(step, choice=step.choice % n))

    async def run(index: int) -> Finished:
        def publish_own(step: Step) -> None:
            publish(replace(step, choice=index * n + step.choice))

        async with room:
            finished = await plans[index].run(publish_own, by_prompt[index])
        assert isinstance(finished, Finished)
        return finished

    tasks = [asyncio.create_task(run(index)) for index in range(len(plans))]
    try:
        endings = await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    return Finished(
        tuple(reason for ending in endings for reason in ending.reasons),
        Usage(*map(sum, zip(*(astuple(ending.usage) for ending in endings), strict=True))),
    )


def _limit_logprobs(count: int) -> None:
    if count > MOST_LOGPROBS:
        message = f"With echo, a reply holds at most {MOST_LOGPROBS:,} log-probabilities."
        advice = "Send fewer prompts at a time, or lower logprobs."
        raise GramwayError(Code.LIMIT_EXCEEDED, f"{message} {advice}", "logprobs")
