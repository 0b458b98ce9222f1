"""Preflight: render a job's prompt, count its tokens and compile its constraint.

Everything that can refuse a job happens here, before the job needs a slot. A refusal's `param`
names the field of the job that is at fault, and each API translates it into its own field name.
"""

import time
from dataclasses import dataclass, replace

from gramway.dialects.grammar import LoweredCalls
from gramway.engine.backend import Backend
from gramway.engine.grammar.compiler import Compiler
from gramway.engine.prompt.template import ChatTemplate
from gramway.engine.prompt.tokens import Part, tokenize
from gramway.engine.prompt.unseen import unseen
from gramway.engine.reply.form import Form, Forms, lacks_space
from gramway.engine.sequence import Sequence
from gramway.engine.speculation.speculator import Proposers
from gramway.engine.tokenizing import check_ids
from gramway.errors import Code, GramwayError
from gramway.protocol import Accepted, Compilation, Generate, JsonSchema
from gramway.telemetry.spans import span


@dataclass(frozen=True)
class Prepared:
    sequences: list[Sequence]  # One for each choice.
    accepted: Accepted


class Preflight:
    """Its methods block, and any thread may call them."""

    def __init__(
        self, backend: Backend, compiler: Compiler, proposers: Proposers, *, schema_in_prompt: bool
    ) -> None:
        self._vocabulary, self._context = backend.vocabulary, backend.capabilities.context
        self._vision = backend.vision
        self._template = ChatTemplate(backend.chat_template, backend.vocabulary)
        self.dialect = self._template.dialect
        self._forms = Forms(self.dialect, backend.vocabulary, compiler)
        self._proposers, self._schema_in_prompt = proposers, schema_in_prompt

    def prepare(self, job: Generate) -> Prepared:
        check_ids([*job.sampling.logit_bias], self._vocabulary, "logit_bias")
        context = min(self._context, job.context or self._context)
        floor = sum(1 + self._vocabulary.fewest_tokens(turn.text) for turn in job.turns)
        _require_fit(floor, context, "at least ")
        if isinstance(job.prompt, tuple):
            _require_fit(len(job.prompt), context)
        parts = self._render(job)
        text = "".join(part for part in parts if isinstance(part, str))
        _require_fit(self._vocabulary.fewest_tokens(text), context, "at least ")
        prompt = tokenize(parts, self._vocabulary, self._vision)
        if not (length := len(prompt.tokens)):
            raise GramwayError(Code.INVALID_REQUEST, "The prompt is empty.", "turns")
        if prompt.tokens[-1] < 0:
            message = "The prompt can't end in an image, since the model goes on from text."
            raise GramwayError(Code.INVALID_REQUEST, message, "turns")
        _require_fit(length, context, advice=prompt.advice_on_images)
        form, compilation = self._compile(job, prompt.tokens)
        form = _with_compiled_tools(form)
        limit = min(context - length, job.max_tokens or context)
        unmasked = (pointer for mask in form.masks for pointer in mask.lowered.checked_at_end)
        unknown = (pointer for mask in form.masks for pointer in mask.lowered.unknown_rules)
        loosened = (pointer for mask in form.masks for pointer in mask.lowered.loosened)
        sequences = [Sequence(job, i, prompt, limit, form, self._proposers) for i in range(job.n)]
        missed = unseen(job.constraint, parts) if isinstance(job.constraint, JsonSchema) else ()
        accepted = Accepted((*unmasked,), compilation, (*unknown,), (*loosened,), missed, length)
        return Prepared(sequences, accepted)

    def count(self, job: Generate) -> int:
        """How many tokens the job's prompt has, whether or not they fit the context."""
        return len(self.tokens(job))

    def tokens(self, job: Generate) -> list[int]:
        """The tokens of the job's prompt. An image's tokens are negative."""
        return tokenize(self._render(job), self._vocabulary, self._vision).tokens

    def _compile(self, job: Generate, prompt: list[int]) -> tuple[Form, Compilation | None]:
        if not (job.constraint or job.tools):
            return self._forms.of(job, prompt), None
        with span("compile") as compiling:
            began = time.monotonic()
            form = self._forms.of(job, prompt)
            cached = all(mask.made < began for mask in form.masks)
            compiling.set_attribute("gramway.cached", cached)
        return form, Compilation(time.monotonic() - began, cached)

    def _render(self, job: Generate) -> list[Part]:
        if isinstance(job.prompt, str):
            return [*self._vocabulary.with_bos([*self._vocabulary.parts(job.prompt)])]
        if job.prompt is not None:
            check_ids(job.prompt, self._vocabulary, "prompt")
            return [*job.prompt]
        if job.continues:
            _check_continuable(job)
        parts = self._template.render_job(job, schema_in_prompt=self._schema_in_prompt)
        if lacks_space(job) and isinstance(parts[-1], str):
            parts[-1] = parts[-1].removesuffix(" ")
        return parts


def _check_continuable(job: Generate) -> None:
    if job.turns[-1].role != "assistant" or job.turns[-1].calls:
        message = "Only an assistant's message with no tool calls can be continued."
        raise GramwayError(Code.INVALID_REQUEST, message, "turns")
    if job.tools and job.tools.required:
        message = "A message can't be continued when a tool call is required."
        raise GramwayError(Code.INVALID_REQUEST, message, "turns")


def _with_compiled_tools(form: Form) -> Form:
    """Validate calls against the schemas that were compiled, which may be looser than the given."""
    if not form.calls:
        return form
    lowered = form.calls.compiled.lowered
    assert isinstance(lowered, LoweredCalls)
    calls = replace(form.calls.calls, tools=lowered.tools)
    return replace(form, calls=replace(form.calls, calls=calls))


def _require_fit(tokens: int, context: int, qualifier: str = "", advice: str = "") -> None:
    if tokens >= context:
        raise GramwayError(
            Code.CONTEXT_LENGTH_EXCEEDED,
            # Clients recognise an overflow by these words, and some parse the numbers.
            f"This model's maximum context length is {context} tokens, and the prompt is too "
            f"long: {qualifier}{tokens} tokens > {context - 1} maximum, which leaves no room for "
            f"an answer. Shorten it, or raise --context.{advice}",
            "turns",
        )
