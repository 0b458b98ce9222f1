"""Render a conversation with the model's chat template, so that callers' text stays text."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

from gramway.dialects import conversation
from gramway.dialects.dialect import Dialect, History
from gramway.dialects.learning import learn
from gramway.dialects.markers import Markers
from gramway.dialects.repairs import SAFE, ordered
from gramway.engine.prompt import messages
from gramway.engine.prompt.disguise import Cut, Disguise
from gramway.engine.prompt.showing import showing
from gramway.engine.prompt.tokens import Part
from gramway.engine.vocabulary import Vocabulary
from gramway.errors import Code, GramwayError, SetupError
from gramway.protocol import Generate, Image, Tool, Turn


class ChatTemplate:
    def __init__(
        self, source: str, vocabulary: Vocabulary, now: Callable[[], datetime] = datetime.now
    ) -> None:
        self._vocabulary, self._now = vocabulary, now
        self._template, self.dialect = _learned(source, vocabulary)

    def render_job(self, job: Generate, *, schema_in_prompt: bool) -> list[Part]:
        """`schema_in_prompt` is the worker's default, used if the job doesn't say."""
        shown = schema_in_prompt if job.schema_in_prompt is None else job.schema_in_prompt
        turns = showing(job.constraint, job.turns) if shown else job.turns
        arguments = self.dialect.switches.variables(job.effort) | job.template_arguments
        tools = job.tools.offered if job.tools else ()
        try:
            return self.render(turns, arguments, tools, continues=job.continues)
        except RecursionError:
            message = "A tool's schema, or the arguments of an earlier call, are nested too deeply."
            raise GramwayError(Code.LIMIT_EXCEEDED, message, "turns") from None

    def render(
        self,
        turns: Sequence[Turn],
        arguments: Mapping[str, Any],
        tools: Sequence[Tool] = (),
        *,
        continues: bool = False,
    ) -> list[Part]:
        """Render the prompt, as runs of text with marker tokens and images between them.

        With `continues`, the prompt ends where the last message's text ends. If the template raises
        an error, the conversation is simplified and tried again (see `_attempts`).
        """
        vocabulary = self._vocabulary
        for plain, history in _attempts(self.dialect.history):
            said = messages.messages(turns, plain=plain, continues=continues)
            functions = messages.functions(tools, plain=plain, inline=not history.shows_definitions)
            disguise = Disguise(vocabulary, [said, functions, arguments])
            said, functions = disguise.hide(said), disguise.hide(functions, free_keys=True)
            given = conversation.variables(said, functions, history, self.dialect.calls)
            try:
                variables = disguise.hide(arguments) | given
                variables["add_generation_prompt"] = not continues
                text = _render(self._template, vocabulary, self._now(), variables)
                break
            except Exception as error:  # A template is a program, and callers choose its inputs.
                reason = disguise.show(str(error)[:300])
        else:
            message = f"The model's chat template refuses these messages: {reason}"
            raise GramwayError(Code.INVALID_REQUEST, message, "turns")
        found = list(disguise.with_insets(disguise.split(text)))
        _require_shown(disguise, found)
        end = next((i for i, part in enumerate(found) if isinstance(part, Cut)), len(found))
        return vocabulary.with_bos([part for part in found[:end] if not isinstance(part, Cut)])


def _require_shown(disguise: Disguise, parts: Sequence[object]) -> None:
    shown = set(map(id, parts))
    for inset in disguise.insets.values():
        if id(inset) not in shown:
            what = inset.place or "an image" if isinstance(inset, Image) else "the last message"
            message = f"The model's chat template leaves out {what}."
            raise GramwayError(Code.UNSUPPORTED_BY_MODEL, message, "turns")


def _attempts(learned: History) -> Iterator[tuple[bool, History]]:
    """The ways to pass a conversation to the template, from the most faithful to the simplest.

    Each is whether to make the messages and tools `plain`, and how to lay out the history.
    """
    yield False, learned
    yield True, learned
    yield True, (repaired := replace(learned, repairs=ordered(*learned.repairs, *SAFE)))
    yield True, replace(repaired, shows_tools=False)


@lru_cache(4)  # A worker asks once for chat, and once for decisions.
def _learned(source: str, vocabulary: Vocabulary) -> tuple[jinja2.Template, Dialect]:
    template = compile_template(source, "chat")
    ends = {vocabulary.spelling(token) for token in vocabulary.ends} - {""}
    render = partial(_render, template, vocabulary, datetime.now())
    return template, learn(source, render, Markers(vocabulary.split, ends))


def _render(
    template: jinja2.Template, vocabulary: Vocabulary, now: datetime, variables: dict[str, Any]
) -> str:
    fixed = {
        "strftime_now": now.strftime,
        "bos_token": vocabulary.spelling(vocabulary.bos),
        "eos_token": vocabulary.spelling(vocabulary.eos),
    }
    return template.render({"datetime": f"{now:%b %d %Y}"} | variables | fixed)


def compile_template(source: str, name: str) -> jinja2.Template:
    # Not the immutable sandbox, since some templates mutate their lists. Those lists are copies.
    environment = SandboxedEnvironment(
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=["jinja2.ext.loopcontrols", _Generation],
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        fault = f"is broken at line {error.lineno}: {error.message}"
        raise SetupError(f"The model's {name} template {fault}") from None


class _Generation(Extension):
    """`{% generation %}`, with which templates mark the assistant's text for training."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
