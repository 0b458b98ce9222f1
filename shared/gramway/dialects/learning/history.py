"""Learn the form in which a template takes a conversation, and what it would refuse or drop."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, product
from typing import Any

from gramway.dialects import repairs
from gramway.dialects.dialect import Message, Repair
from gramway.dialects.learning.probe import (
    ANSWER,
    ARGUMENTS,
    DEFINITION,
    DESCRIPTION,
    KEY_1,
    MODES,
    QUESTION,
    RESULT,
    THOUGHT,
    TOOL,
    VALUE_1,
    Probe,
    replying,
    result,
    says,
)

_NO_TOOLS: tuple[dict[str, Any], ...] = ({}, {"tools": None}, {"tools": []}, {"functions": ""})
_THINKING_FIELDS = ("reasoning_content", "thinking", "reasoning", "content")
# Kimi's template prints only the id, so the id must contain the tool's name.
_CALL_IDS = ("call{index:05}", "functions.{name}:{index}")
# Signs that the template expected text, and printed a whole dict or encoded JSON twice.
_GARBLED = re.compile(rf"""'type': |"type": "t(ext|hinking)"|\{{'{KEY_1}'|\\"{KEY_1}""")

_USER, _SYSTEM, _ASSISTANT = says("user", QUESTION), says("system", "Zqsystem"), replying(ANSWER)
_LATER_USER, _LATER_SYSTEM = says("user", "Zqlater"), says("system", "Zqnotice")
_CALL = replying("", ARGUMENTS)
_SYSTEM_REPAIRS = repairs.one_system_message, repairs.no_system_message, repairs.alternating
_TEXT_REPAIRS = repairs.text_before_calls, repairs.text_with_results

# Ordinary conversations, each with the repairs to try if the template mishandles it.
_TRIALS: tuple[tuple[list[Message], tuple[Repair, ...]], ...] = (
    ([_SYSTEM, _USER], _SYSTEM_REPAIRS),
    ([_SYSTEM, _LATER_SYSTEM, _USER], _SYSTEM_REPAIRS),
    ([_SYSTEM, _USER, _ASSISTANT, _LATER_SYSTEM, _LATER_USER], _SYSTEM_REPAIRS),
    ([_USER, _LATER_USER], (repairs.alternating,)),
    ([_USER, _ASSISTANT, replying("Zqmore"), _LATER_USER], (repairs.alternating,)),
    ([_ASSISTANT, _USER], (repairs.user_first,)),
    ([_SYSTEM, _ASSISTANT, _USER], (repairs.user_first,)),
    ([_SYSTEM], (repairs.user_first,)),
    ([_SYSTEM, _USER, _CALL, result()], (repairs.results_as_text, *_SYSTEM_REPAIRS)),
    ([_USER, _CALL, result(), _LATER_USER], (repairs.user_with_results, repairs.alternating)),
    (
        [_USER, replying("", ARGUMENTS, {KEY_1: "Zqmore"}), result(0), result(1)],
        (repairs.one_call_at_a_time,),
    ),
    (
        [_USER, replying(ANSWER, ARGUMENTS), result(), replying("Zqmore"), _LATER_USER],
        _TEXT_REPAIRS,
    ),
    ([_USER, replying(ANSWER, ARGUMENTS), result()], _TEXT_REPAIRS),
)


def learn_shapes(probe: Probe) -> Probe:
    """Set each field of `History` to the first value that the template renders properly."""

    def asked(probe: Probe, *, tools: bool = False) -> str:
        return probe.whole([_USER], {}, tools=tools, prompt=True)

    def thinks(probe: Probe) -> bool:
        messages = replying(ANSWER, thought=THOUGHT), replying("", ARGUMENTS, thought=THOUGHT)
        texts = (probe.turns(each, mode=mode) for each, mode in product(messages, MODES))
        return any(_shows(text, THOUGHT) for text in texts)

    def calls(probe: Probe) -> bool:
        return _shows(probe.turns(_CALL, result()).partition(RESULT)[0], TOOL, VALUE_1)

    tries = _tries(probe, blocks=(False, True), no_tools=_NO_TOOLS)
    probe = _first(tries, lambda each: _shows(asked(each), QUESTION)) or probe
    tries = _tries(probe, needs_thinking=(False, True))
    probe = _first(tries, lambda each: _shows(each.turns(_ASSISTANT), ANSWER)) or probe
    tries = _tries(probe, call_id=_CALL_IDS, no_content=("", None), encoded=(False, True))
    probe = _first(tries, calls) or probe.trying(writes_calls=False)
    offer = asked(probe, tools=True)
    probe = probe.trying(shows_tools=DESCRIPTION in offer, shows_definitions=DEFINITION in offer)
    return _first(_tries(probe, thinking=_THINKING_FIELDS), thinks) or probe


def with_repairs(probe: Probe, *, generic: bool) -> Probe:
    """Adopt the fewest repairs that let each trial conversation be rendered with nothing lost."""
    probe = _adopting(probe, [repairs.results_as_text] * generic)
    for messages, candidates in _TRIALS:
        choices = (each for size in range(3) for each in combinations(candidates, size))
        tries = (_adopting(probe, each) for each in choices)
        probe = next((each for each in tries if _survives(each, messages)), probe)
    return probe


def _survives(probe: Probe, messages: list[Message]) -> bool:
    tools = any("tool_calls" in message for message in messages)
    text = probe.whole(messages, {}, tools=tools, prompt=True)
    words = re.findall(rf"Zq\w+|{VALUE_1}", str(messages))
    # Gemma 4's template moves the text beside a call to after the result, and ends the turn.
    if messages[-1]["role"] == "tool" and ANSWER in text.rpartition(RESULT)[2]:
        return False
    return all(word in text for word in [*words, *[DESCRIPTION] * tools])


def _adopting(probe: Probe, more: Iterable[Repair]) -> Probe:
    return probe.trying(repairs=repairs.ordered(*probe.history.repairs, *more))


def _shows(text: str, *words: str) -> bool:
    return all(word in text for word in words) and not _GARBLED.search(text)


def _tries(probe: Probe, **choices: Iterable[Any]) -> Iterator[Probe]:
    for values in product(*choices.values()):
        yield probe.trying(**dict(zip(choices, values, strict=True)))


def _first(tries: Iterable[Probe], works: Callable[[Probe], bool]) -> Probe | None:
    return next(filter(works, tries), None)
