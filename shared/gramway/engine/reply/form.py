"""A *form* says what a job's reply may be: its constraint and tools, in the model's dialect.

Preflight builds the form and compiles its grammars. `Reply` then follows the tokens through it.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from gramway.dialects.dialect import Dialect, Header, Headers
from gramway.dialects.grammar import Calls
from gramway.engine.confidence.rater import FindOptions
from gramway.engine.grammar.check import begun_with
from gramway.engine.grammar.compiler import Compiler
from gramway.engine.grammar.matcher import Compiled
from gramway.engine.vocabulary import Vocabulary
from gramway.protocol import Gbnf, Generate, Tool, Tools

_ENDING = 64  # How many of a prompt's last tokens are read to see how the template began the reply.


@dataclass(frozen=True)
class Opening:
    """One header that can begin the thinking, the answer or the calls, such as <think>."""

    header: Header = field(default_factory=Header)
    compiled: Compiled | None = None  # The header's grammar. None if the header is only whitespace.


@dataclass(frozen=True)
class Openings:
    """The ways in which a reply may go on, at one point in it."""

    thought: tuple[Opening, ...] = ()
    answer: tuple[Opening, ...] = ()
    calls: tuple[Opening, ...] = ()


@dataclass(frozen=True)
class CallsForm:
    calls: Calls
    compiled: Compiled
    validate: Callable[[Tool, str], None]
    # The texts that announce calls, such as <tool_call>. Each maps to its token, if it is a single
    # one.
    openers: Mapping[str, int | None]


@dataclass(frozen=True)
class Form:
    vocabulary: Vocabulary
    start: Openings
    after_thought: Openings
    after_answer: Openings
    thought_end: str
    answer_end: str
    turn_end: Compiled | None  # The fixed text that follows `answer_end` if no calls come after it.
    budget: int | None  # The most tokens of thinking.
    calls: CallsForm | None
    constraint: Compiled | None
    stops: tuple[str, ...]
    find_options: FindOptions
    mid_text: bool = False  # Whether the answer continues the prompt's last text, with no header.
    # Whether the prompt had no chat template. Then even markers get log-probabilities.
    raw: bool = False

    @property
    def masks(self) -> list[Compiled]:
        return [*filter(None, (self.constraint, self.calls.compiled if self.calls else None))]

    @cached_property
    def has_tokens(self) -> bool:
        return any(compiled.lowered.has_tokens for compiled in self.masks)


def lacks_space(job: Generate) -> bool:
    """Whether the caller's start of the answer ends in a space that is left out of the prompt.

    Tokenizers attach a space to the next word, and a model writes badly after a lone space. So the
    model is left to write that space itself.
    """
    return job.given.endswith(" ") and not job.constraint


class Forms:
    """Makes the forms of one model's jobs. Its methods block, and any thread may call them."""

    def __init__(self, dialect: Dialect, vocabulary: Vocabulary, compiler: Compiler) -> None:
        self._dialect, self._vocabulary, self._compiler = dialect, vocabulary, compiler

    def of(self, job: Generate, prompt: list[int]) -> Form:
        channels, tools = self._dialect.channels, job.tools
        may_answer = not (tools and tools.required)

        def openings(headers: Headers) -> Openings:
            return Openings(
                self._openings(headers.thought, free=True),
                self._openings(headers.answer * may_answer, free=not job.constraint),
                self._openings(headers.calls if tools else (), free=False),
            )

        mid_text = job.continues or job.prompt is not None
        if mid_text:
            start = Headers(answer=(Header(" " * lacks_space(job)),))
        else:
            ending = self._vocabulary.spell(token for token in prompt[-_ENDING:] if token >= 0)
            start = channels.start(ending.decode(errors="ignore"))
        answer_end, turn_end = channels.answer_end * (job.prompt is None), None
        if answer_end:
            turn_end = self._grammar(Header(channels.answer_tail.partition(answer_end)[2]))
        return Form(
            self._vocabulary,
            start=openings(start),
            after_thought=openings(channels.after_thought if start.thought else Headers()),
            after_answer=openings(Headers() if job.constraint else channels.after_answer),
            thought_end=channels.thought_end,
            answer_end=answer_end,
            turn_end=turn_end,
            budget=job.thinking_budget,
            calls=self._calls(job, tools) if tools else None,
            constraint=self._constraint(job),
            stops=job.stop,
            find_options=self._compiler.options,
            mid_text=mid_text,
            raw=job.prompt is not None,
        )

    def _constraint(self, job: Generate) -> Compiled | None:
        compiled = self._compiler.compile(job.constraint) if job.constraint else None
        if compiled and job.given:
            return begun_with(compiled, job.given, self._compiler)
        return compiled

    def _openings(self, headers: tuple[Header, ...], *, free: bool) -> tuple[Opening, ...]:
        """Longest header first, because an earlier opening wins when several match."""
        return tuple(
            Opening(header, self._grammar(header, free=free) if header.text else None)
            for header in sorted(headers, key=lambda header: -len(header.text))
        )

    def _grammar(self, header: Header, *, free: bool = False) -> Compiled:
        """Compile a header.

        With `free`, any text may follow, even within the header's last token.
        """
        vocabulary = self._vocabulary
        gap = " | ".join(map(json.dumps, sorted(set(header.gap))))
        parts = (
            f"<[{vocabulary.markers[part]}]>" if index % 2 else json.dumps(part, ensure_ascii=False)
            for index, part in enumerate(vocabulary.split(header.text))
        )
        items = [f"({gap}){{0,{len(header.gap)}}}" * bool(gap), *parts, ".*" * free]
        return self._compiler.compile_own(Gbnf(f"root ::= {' '.join(items)}"))

    def _calls(self, job: Generate, tools: Tools) -> CallsForm:
        syntax, tokens = self._dialect.calls, self._vocabulary.markers
        markers = (each for text in syntax.texts for each in self._vocabulary.split(text)[1::2])
        calls = Calls(
            syntax,
            tuple({marker: tokens[marker] for marker in markers}.items()),
            tuple(replace(tool, description="") for tool in tools.offered if tool.allowed),
            tools.parallel,
            # With a constraint, whitespace that only a call allows would lure the model into a
            # call.
            loose=not (job.constraint or tools.required),
        )
        openers = {each: tokens.get(each) for each in self._dialect.openers}
        compiler = self._compiler
        return CallsForm(calls, compiler.compile(calls), compiler.validate_call, openers)
