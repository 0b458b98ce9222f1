"""Learn the headers that begin thinking, an answer and tool calls, at each point in a reply."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gramway.dialects import known
from gramway.dialects.dialect import Channels, Header, Headers
from gramway.dialects.learning.calls import with_holes
from gramway.dialects.learning.probe import (
    ANSWER,
    ARGUMENTS,
    MODES,
    QUESTION,
    THOUGHT,
    Probe,
    replying,
    says,
)
from gramway.dialects.learning.thinking import Stage, Thinking
from gramway.dialects.markers import squeezed, without_gap

# After a thought, models write line breaks more freely than their templates do.
_GAP_AFTER_THOUGHT = "\n\n\n"
# A *place* is where a channel begins. It is either this, or the prompt that it directly follows.
_AFTER_THOUGHT = None

# For each place, the texts that were seen to begin a channel there.
Seen = dict[str | None, list[str]]


def learn_channels(probe: Probe, thinking: Thinking | None) -> Channels:
    first = probe.syntax.first[0]
    answers = _seen(probe, thinking, ANSWER)
    calls = _seen(probe, thinking, first) if probe.history.writes_calls else {}

    def headers(place: str | None, thought: Iterable[str] = (), gap: str = "") -> Headers:
        answer = known.with_habits(tuple(_at(answers, place)), known.HABITS)
        if any(map(without_gap, answer)):
            gap = ""
        # Where the template writes no calls, they are written as an answer's text.
        before_calls = _at(calls or answers, place)
        return Headers(_headers(thought), _headers(answer, gap), _headers(before_calls, gap))

    def start(stage: Stage, prompt: str) -> Headers:
        if stage == "inside":
            return Headers(thought=(Header(),))
        if stage == "past":
            return headers(prompt if prompt in answers else _AFTER_THOUGHT)
        return headers(prompt, [thinking.opening(prompt)] if thinking else [])

    prompts = {
        _ending(probe, prompt): prompt
        for mode in MODES
        for prompt in (probe.prompt(mode), probe.prompt(mode, tools=True))
        if prompt
    }
    starts = {key: start(_stage(thinking, each), each) for key, each in prompts.items()}
    # For prompts that end in another way, as they may after a tool's result.
    fresh = (starts[key] for key, each in prompts.items() if _stage(thinking, each) == "before")
    others = {"": next(fresh, None) or headers("", [thinking.opener] if thinking else [])}
    if thinking:
        others[squeezed(thinking.opener)] = start("inside", "")
        others[squeezed(thinking.closer)] = headers(_AFTER_THOUGHT)

    tail = probe.before_end(probe.after_answer)
    between = _between_answer_and_calls(probe, first)
    answer_end = probe.markers.leading(tail) or probe.markers.leading(between)
    after_answer = between.partition(answer_end)[2] if answer_end else ""
    return Channels(
        others | starts,
        thinking.end if thinking else "",
        headers(_AFTER_THOUGHT, gap=_GAP_AFTER_THOUGHT),
        answer_end,
        tail,
        Headers(calls=_headers([after_answer])),
    )


def _seen(probe: Probe, thinking: Thinking | None, body: str) -> Seen:
    """The texts that lead up to `body`, which is `ANSWER` or the pattern that begins calls."""
    seen: Seen = defaultdict(list)
    for prompt, turn in _samples(probe, body):
        before, found, _ = with_holes(turn).partition(body)
        if not found:
            continue
        lead = before.removeprefix(probe.markers.common_start([with_holes(prompt), before]))
        stage = _stage(thinking, prompt)
        follows = turn.startswith(prompt) and stage != "inside" and THOUGHT not in lead
        if thinking and _holds_thought(thinking, lead, follows=follows):
            seen[_AFTER_THOUGHT].append(lead.partition(thinking.closer)[2])
        elif follows:
            seen[prompt].append(lead)
    return dict(seen)


def _samples(probe: Probe, body: str) -> Iterator[tuple[str, str]]:
    for thought in "", THOUGHT:
        if body == ANSWER:
            yield from probe.samples(replying(ANSWER, thought=thought))
        else:
            yield from probe.samples(replying("", ARGUMENTS, thought=thought))


def _holds_thought(thinking: Thinking, lead: str, *, follows: bool) -> bool:
    """Whether `lead` contains a thought, even an empty one.

    `follows` is True if `lead` comes right after a prompt that didn't open a thought.
    """
    inside, closed, _ = lead.partition(thinking.closer)
    return bool(closed) and (not follows or thinking.opener in inside)


def _at(seen: Seen, place: str | None) -> list[str]:
    """The texts seen at a place. If none were, use one from another place, without its gap."""
    elsewhere = [without_gap(text) for texts in seen.values() for text in texts]
    return seen.get(place) or elsewhere[:1] or [""]


def _headers(texts: Iterable[str], gap: str = "") -> tuple[Header, ...]:
    """Texts that differ only in their leading whitespace make one header."""
    gaps: dict[str, str] = {}
    for text in texts:
        rest = without_gap(text)
        gaps[rest] = _wider(gaps.get(rest, gap), text.removesuffix(rest))
    return tuple(Header(*each) for each in gaps.items())


def _wider(one: str, other: str) -> str:
    """A gap that allows both."""
    short, long = sorted((one, other), key=len)
    return long + "".join(sorted(set(short) - set(long)))


def _stage(thinking: Thinking | None, prompt: str) -> Stage:
    return thinking.stage(prompt) if thinking else "before"


def _ending(probe: Probe, prompt: str) -> str:
    """The generation prompt: the ending that asks for a reply, whatever the last message was."""
    unasked = probe.whole([says("user", QUESTION)], {}, tools=False, prompt=False)
    common = probe.markers.common_start([unasked.rpartition(QUESTION)[2], prompt])
    return squeezed(prompt.removeprefix(common)) or squeezed(prompt)


def _between_answer_and_calls(probe: Probe, first: str) -> str:
    """What stands between an answer and a call. Empty if one turn can't have both."""
    after_answer = with_holes(probe.turns(replying(ANSWER, ARGUMENTS))).partition(ANSWER)[2]
    between, found, _ = after_answer.partition(first)
    return between if found and probe.before_end(between) == between else ""
