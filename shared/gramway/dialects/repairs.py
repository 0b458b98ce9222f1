"""A *repair* rewrites a conversation that a template would reject, or drop part of."""

from collections.abc import Callable, Iterator
from functools import wraps
from itertools import groupby

from gramway.dialects.dialect import Message, Repair


def _repair(steps: Callable[[list[Message]], Iterator[Message]]) -> Repair:
    return wraps(steps)(lambda messages: list(steps(messages)))


@_repair
def one_system_message(messages: list[Message]) -> Iterator[Message]:
    """Join the leading system messages into one, and turn later ones into user messages."""
    leading = next((i for i, m in enumerate(messages) if m["role"] != "system"), len(messages))
    if leading:
        yield _joined(messages[:leading])
    yield from no_system_message(messages[leading:])


@_repair
def no_system_message(messages: list[Message]) -> Iterator[Message]:
    return (m | {"role": "user"} if m["role"] == "system" else m for m in messages)


@_repair
def user_first(messages: list[Message]) -> Iterator[Message]:
    """Insert an empty user message if the conversation doesn't start with one from the user."""
    at = next((i for i, m in enumerate(messages) if m["role"] != "system"), len(messages))
    yield from messages[:at]
    if at == len(messages) or messages[at]["role"] != "user":
        yield {"role": "user", "content": ""}
    yield from messages[at:]


@_repair
def one_call_at_a_time(messages: list[Message]) -> Iterator[Message]:
    """Give each tool call its own message, just before its result."""
    waiting: dict[str, Message] = {}
    for message in messages:
        if call := waiting.pop(message.get("tool_call_id", ""), None):
            yield {"role": "assistant", "content": "", "tool_calls": [call]}
        first, *others = message.get("tool_calls") or [None]
        yield message | {"tool_calls": [first]} if others else message
        waiting |= {each["id"]: each for each in others}


@_repair
def text_before_calls(messages: list[Message]) -> Iterator[Message]:
    """Move the text that came with tool calls into a message of its own, before them."""
    for message in messages:
        if message.get("tool_calls") and message["content"]:
            yield {"role": "assistant", "content": message["content"]}
            yield message | {"content": ""}
        else:
            yield message


@_repair
def text_with_results(messages: list[Message]) -> Iterator[Message]:
    """Move the text that came with tool calls to the start of the next message."""
    said = ""
    for message in messages:
        if message.get("tool_calls"):
            said = _joined([{"content": said}, message])["content"]
            yield message | {"content": ""}
        else:
            yield message | _joined([{"content": said}, message])
            said = ""


@_repair
def results_as_text(messages: list[Message]) -> Iterator[Message]:
    """Turn tool results into a user message."""
    for are_results, run in groupby(messages, lambda message: message["role"] == "tool"):
        if are_results:
            results = (f"<tool_response>\n{each['content']}\n</tool_response>" for each in run)
            yield {"role": "user", "content": "\n".join(results)}
        else:
            yield from run


@_repair
def user_with_results(messages: list[Message]) -> Iterator[Message]:
    """Append a user message that directly follows a tool result to that result."""
    run: list[Message] = []
    for message in messages:
        if run and (run[0]["role"], message["role"]) != ("tool", "user"):
            yield _joined(run)
            run = []
        run.append(message)
    yield _joined(run)


@_repair
def alternating(messages: list[Message]) -> Iterator[Message]:
    """Join consecutive messages that have the same role, except tool results."""
    for role, run in groupby(messages, lambda message: message["role"]):
        alike = list(run)
        yield from alike if role == "tool" else [_joined(alike)]


def _joined(messages: list[Message]) -> Message:
    content = "\n\n".join(message["content"] for message in messages if message["content"])
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    return messages[0] | {"content": content} | ({"tool_calls": calls} if calls else {})


# The order in which they are applied, whichever of them a template needs.
_ORDER = (
    one_system_message,
    no_system_message,
    user_first,
    results_as_text,
    user_with_results,
    alternating,
    one_call_at_a_time,
    text_before_calls,
    text_with_results,
)
# The fallback for a conversation that the template rejects despite the learned repairs.
SAFE = one_system_message, user_first, user_with_results, alternating


def ordered(*repairs: Repair) -> tuple[Repair, ...]:
    return tuple(each for each in _ORDER if each in repairs)
