"""Learn what comes before, between and after the arguments of a reply's calls."""

import re

from gramway.dialects.dialect import ID, INDEX, NAME, CallSyntax
from gramway.dialects.learning.arguments import learn_notation
from gramway.dialects.learning.probe import ANSWER, ARGUMENTS, THOUGHT, TOOL, Probe, replying
from gramway.dialects.learning.thinking import Thinking
from gramway.dialects.markers import without_gap

_ID = re.compile(r"call0000\d")
_INDEX = re.compile(r"(?<![\w.|])\d(?![\w.|])")


def learn_calls(probe: Probe, thinking: Thinking | None) -> CallSyntax | None:
    """None if the template's calls are in no notation that Gramway knows."""
    if not (learned := learn_notation(probe)):
        return None
    notation, arguments = learned
    first = _first(probe, thinking, arguments)
    two = arguments.split(with_holes(probe.turns(replying("", ARGUMENTS, ARGUMENTS))))
    two = two[:: arguments.groups + 1]
    one = arguments.split(with_holes(probe.turns(replying("", ARGUMENTS))))
    between = two[1] if len(two) == 3 and probe.before_end(two[1]) == two[1] else ""
    last = _ended(probe, two[2] if between else one[-1])
    if NAME not in first or NAME in last or any(end in first for end in probe.markers.ends):
        return None
    # Having ended a call, a model may write the whitespace that would lead to another.
    closing = last.rstrip()
    after = between.removeprefix(closing) if between.startswith(closing) else ""
    space = after[: len(after) - len(after.lstrip())]
    lasts = dict.fromkeys([closing, last, closing + space])
    return CallSyntax((first,), (between,) * (NAME in between), tuple(lasts), notation)


def with_holes(text: str) -> str:
    """Replace the made-up tool name, call ids and indexes with their placeholders."""
    return _INDEX.sub(INDEX, _ID.sub(ID, text)).replace(TOOL, NAME)


def _first(probe: Probe, thinking: Thinking | None, arguments: re.Pattern[str]) -> str:
    """The text before the first call's arguments, apart from any thinking or answer."""
    markers, heads = probe.markers, []
    answer_end = markers.leading(probe.before_end(probe.after_answer))
    for text, thought in ("", ""), ("", THOUGHT), (ANSWER, ""):
        for prompt, turn in probe.samples(replying(text, ARGUMENTS, thought=thought)):
            if not (found := arguments.search(turn)):
                continue
            head = turn[: found.start()].removeprefix(markers.common_start([prompt, turn]))
            if ANSWER in head:
                head = head.partition(ANSWER)[2].removeprefix(answer_end)
            elif thinking:
                head = head.rpartition(THOUGHT)[2].split(thinking.closer, 1)[-1]
            heads.append(with_holes(head))
    return without_gap(markers.common_end(heads)) if heads else ""


def _ended(probe: Probe, tail: str) -> str:
    """What follows the last arguments, up to the end of the turn."""
    if (before := probe.before_end(tail)) != tail or not probe.after_answer.strip():
        return before
    # Calls end with their own end token. If this vocabulary lacks it, strip it as text.
    last = "".join(probe.markers.lexemes(tail.rstrip())[-1:])
    is_unknown = probe.markers.leading(last) and not probe.markers.is_token(last)
    return tail.rstrip().removesuffix(last) if is_unknown else tail
