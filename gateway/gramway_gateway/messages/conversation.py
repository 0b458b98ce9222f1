"""Turn a request's system prompt and messages into a job's turns."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, Literal

from msgspec import Struct

from gramway.protocol import Call, Turn
from gramway_gateway.media.attachment import with_parts
from gramway_gateway.messages import signatures
from gramway_gateway.messages.blocks import SHOWN, Block, Part, placed, required
from gramway_gateway.refusals import invalid

Role = Literal["user", "assistant", "system"]
Placed = tuple[str, Block]

_TYPES = {
    "system": ("text",),
    "user": (*SHOWN, "tool_result"),
    "assistant": ("text", "thinking", "redacted_thinking", "tool_use"),
}
# Claude Code opens its system prompt with this block, which is meant for Anthropic's servers. It
# differs in each request, so no prompt that held it could reuse a cached prefix.
_BILLING_BLOCK = re.compile(r"x-anthropic-billing-header:[^\n]*\n?")


class Message(Struct):
    role: Role
    content: str | list[Block] | None = None
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: dict[str, Any] | None = None


class Conversation:
    def __init__(self, system: str | list[Block] | None, messages: list[Message]) -> None:
        self.ignored: list[str] = []  # The places of the parts that the model is not shown.
        self.turns: list[Turn] = []
        # Messages in a row that have one role are one turn.
        for role, run in groupby(self._blocks(system, messages), lambda each: each[0]):
            blocks = [block for _, block in run]
            if role == "assistant":
                self.turns.append(self._assistant_turn(blocks))
            else:
                self.turns += _results_and_turn(role, blocks)

    def _blocks(
        self, system: str | list[Block] | None, messages: list[Message]
    ) -> Iterator[tuple[Role, Placed]]:
        for place, block in placed(system or None, "system", _TYPES["system"]):
            if _BILLING_BLOCK.fullmatch(block.text or ""):
                self.ignored.append(place)
            else:
                yield "system", (place, block)
        last_user = max((i for i, each in enumerate(messages) if each.role == "user"), default=-1)
        for index, message in enumerate(messages):
            role, place = message.role, f"messages[{index}]"
            if message.output_config:
                self.ignored.append(f"{place}.output_config")
            if message.content is None and not message.output_config:
                raise invalid(f"{place}.content", "is missing")
            is_cleared = message.clear_at == "next_user_message" and index < last_user
            if role == "system" and (is_cleared or not message.content):
                continue
            for each in placed(message.content or "", f"{place}.content", _TYPES[role]):
                yield role, each

    def _assistant_turn(self, blocks: list[Placed]) -> Turn:
        texts, thoughts, calls = [], [], []
        for place, block in blocks:
            if block.type == "text":
                texts.append(required(block, "text", place))
            elif block.type == "tool_use":
                id, name = required(block, "id", place), required(block, "name", place)
                calls.append(Call(id, name, bytes(block.input)))
            elif thought := block.thinking or signatures.omitted_text(block.signature or ""):
                thoughts.append(thought)
            else:  # It was encrypted by Anthropic.
                self.ignored.append(place)
        # Join texts with no separator, since a prefilled answer may end in the middle of a word.
        return Turn("assistant", "".join(texts), None, "\n\n".join(thoughts), tuple(calls))


def _results_and_turn(role: Role, blocks: list[Placed]) -> Iterator[Turn]:
    """The turns for one message. Tool results go first, as templates need them after the calls."""
    parts: list[Part] = []
    for place, block in blocks:
        if block.type == "tool_result":
            result = Turn("tool", "", answers=required(block, "tool_use_id", place))
            yield with_parts(result, list(block.parts(place)))
        else:
            parts += block.parts(place)
    if parts:
        yield with_parts(Turn(role, ""), parts)
