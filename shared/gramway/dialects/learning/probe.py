"""Render made-up conversations, to see what a chat template does with them."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from gramway.dialects import conversation, known
from gramway.dialects.dialect import CallSyntax, History, Message
from gramway.dialects.markers import Markers

Render = Callable[[dict[str, Any]], str]
Mode = Mapping[str, Any]  # Variables for the template.

# Words that no template contains. `KEY_1` sorts before `KEY_2`, to detect sorted keys.
QUESTION, THOUGHT, ANSWER, RESULT = "Zqquestion", "Zqthought", "Zqanswer", "Zqresult"
TOOL, DESCRIPTION, DEFINITION = "zqtool", "Zqdescription", "Zqdefinition"
KEY_1, KEY_2, VALUE_1, VALUE_2 = "zqkeya", "zqkeyb", "zqvaluea", "zqvalueb"
ARGUMENTS = {KEY_1: VALUE_1, KEY_2: VALUE_2}

_ON = {"enable_thinking": True, "thinking": True}
_OFF = {"enable_thinking": False, "thinking": False}
MODES: tuple[Mode, ...] = ({}, _ON, _OFF, _ON | {"reasoning_effort": "high"})

_PROPERTIES = {key: {"type": "string", "description": "A text."} for key in ARGUMENTS}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": [*ARGUMENTS]}
_DEFINITIONS = {"$defs": {"Text": {"type": "string", "description": DEFINITION}}}
_FUNCTION = {"name": TOOL, "description": DESCRIPTION, "parameters": _PARAMETERS | _DEFINITIONS}
_WORD = re.compile(r"<[^<>\s]+>|[^<>\s]+")


def says(role: str, text: str) -> Message:
    return {"role": role, "content": text}


def replying(text: str = "", *arguments: Mapping[str, Any], thought: str = "") -> Message:
    """The assistant's message, with one call for each of the arguments."""
    calls = [
        {"id": str(index), "function": {"name": TOOL, "arguments": dict(each)}}
        for index, each in enumerate(arguments)
    ]
    optional = {"tool_calls": calls, "reasoning_content": thought}
    return says("assistant", text) | {name: value for name, value in optional.items() if value}


def result(index: int = 0) -> Message:
    return says("tool", f"{RESULT}{index}") | {"tool_call_id": str(index), "name": TOOL}


class Sample(NamedTuple):
    """Two renderings of a conversation, each cut to what follows the user's question."""

    prompt: str  # With the generation prompt, as the model would be given it.
    turn: str  # With the assistant's message instead.


@dataclass(frozen=True)
class Probe:
    source: str
    render: Render
    markers: Markers
    history: History = field(default_factory=History)
    syntax: CallSyntax = known.GENERIC

    def trying(self, **changes: Any) -> Self:
        return replace(self, history=replace(self.history, **changes))

    def whole(self, messages: list[Message], mode: Mode, *, tools: bool, prompt: bool) -> str:
        """Render a conversation. Returns "" if the template raises an error."""
        given = conversation.variables(messages, [_FUNCTION] * tools, self.history, self.syntax)
        try:
            return self.render({**mode, **given, "add_generation_prompt": prompt})
        except Exception:  # A template is a program, and may refuse in any way.
            return ""

    def prompt(self, mode: Mode, *, tools: bool = False) -> str:
        text = self.whole([says("user", QUESTION)], mode, tools=tools, prompt=True)
        return text.rpartition(QUESTION)[2]

    def turns(self, *messages: Message, mode: Mode = MODES[0]) -> str:
        """Render the question and then these messages, and return what follows the question."""
        tools = any("tool_calls" in message for message in messages)
        text = self.whole([says("user", QUESTION), *messages], mode, tools=tools, prompt=False)
        return text.rpartition(QUESTION)[2]

    def samples(self, message: Message) -> Iterator[Sample]:
        for mode in MODES:
            prompt = self.prompt(mode, tools="tool_calls" in message)
            yield Sample(prompt, self.turns(message, mode=mode))

    def before_end(self, text: str) -> str:
        """Cut a text at the first marker that ends a turn."""
        ends = [*self.markers.ends, *self._unknown_end]
        return text[: min((text.index(end) for end in ends if end in text), default=len(text))]

    @cached_property
    def after_answer(self) -> str:
        return self.turns(replying(ANSWER)).partition(ANSWER)[2]

    @cached_property
    def _unknown_end(self) -> list[str]:
        """The marker that ends a turn, if it is missing from this model's vocabulary."""
        tail, prompt = self.after_answer, self.prompt({})
        if prompt and tail.endswith(prompt):  # Some templates always ask for another turn.
            words = _WORD.findall(prompt)[:1]
        elif tail.strip():
            ended = (part for part in self.markers.split(tail) if part not in self.markers.ends)
            words = _WORD.findall(" ".join(ended))[-1:]
        else:  # The next turn's opening ends this one.
            more = self.turns(replying(ANSWER), says("user", RESULT)).partition(ANSWER)[2]
            words = _WORD.findall(more.partition(RESULT)[0])[:1]
        return [word for word in words if len(self.markers.split(word)) == 1]
