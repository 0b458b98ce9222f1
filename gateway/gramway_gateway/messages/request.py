"""A Messages request, and the job that it asks for."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from gramway.protocol import Constraint, Effort, Generate, Tools, Turn
from gramway_gateway.constraints import ResponseFormat, formatted
from gramway_gateway.generation import Generating, Stop
from gramway_gateway.messages.blocks import Block
from gramway_gateway.messages.conversation import Conversation, Message
from gramway_gateway.messages.tools import AnthropicTool, AnthropicToolChoice
from gramway_gateway.refusals import invalid, refuse_unless_harmless, unsupported
from gramway_gateway.settings import Rules
from gramway_gateway.tools import Member

Tokens = Annotated[int, Meta(ge=0, le=2**63 - 1)]

_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("container", "compaction", "thread"), ()),
    "mcp_servers": ([],),
    "resumption": ({"type": "disabled"},),
    "n": (1,),
    "logprobs": (False,),
    "top_logprobs": (0,),
}
_OTHER_THINKING_FIELDS = (
    *("reasoning", "chat_template_kwargs"),
    *("thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens"),
)


class Thinking(Struct):
    type: Literal["enabled", "adaptive", "disabled", "between_tools"]
    budget_tokens: Tokens | None = None
    display: Literal["summarized", "omitted", "updates", "titles"] | None = None

    @property
    def is_on(self) -> bool:
        return self.type in ("enabled", "adaptive")


class OutputConfig(Struct, forbid_unknown_fields=True):
    format: ResponseFormat | None = None
    effort: Effort | None = None
    task_budget: Any = None


class ContextEdit(Struct):
    type: str
    keep: Any = None

    @property
    def changes_nothing(self) -> bool:
        return self.type.startswith("clear_thinking") and self.keep in ("all", {"type": "all"})


class ContextManagement(Struct):
    edits: list[ContextEdit] | None = None


class MessagesRequest(Generating, kw_only=True, dict=True):
    messages: Annotated[list[Message], Meta(min_length=1)]
    system: str | list[Block] | None = None
    max_tokens: Tokens | None = None
    stop_sequences: Annotated[list[Stop], Meta(max_length=64)] | None = None
    # These override OpenAI's fields with other types. Only `members` and `_choice` read them.
    tools: list[AnthropicTool] | None = None  # type: ignore[assignment]
    tool_choice: AnthropicToolChoice | None = None  # type: ignore[assignment]
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: ResponseFormat | None = None  # The older place of output_config.format.
    continue_final_message: bool | None = None
    # Not supported. They are refused unless set to a value that changes nothing.
    context_management: ContextManagement | None = None
    container: Any = None
    compaction: Any = None
    thread: Any = None
    mcp_servers: Any = None
    resumption: Any = None
    n: int | None = None
    logprobs: bool | None = None
    # Accepted, since they can't change the answer.
    metadata: Any = None
    cache_control: Any = None

    def job(self, rules: Rules) -> Generate:
        self._refuse_unsupported()
        turns = self._conversation.turns
        if turns[-1:] == [Turn("assistant", "")]:  # An empty prefill is the same as none.
            turns = turns[:-1]
        if not turns:
            raise invalid("messages", "has no content")
        continues = turns[-1].role == "assistant" and self.continue_final_message is not False
        if continues and turns[-1].calls:
            raise invalid("messages", "ends with a tool_use. Add a user's message with its result")
        job = self.generate(rules, turns, "token_limit", logprobs=False)
        stops = (*job.stop, *filter(None, self.stop_sequences or ()))
        return replace(job, stop=stops, continues=continues)

    def without_effect(self) -> list[str]:
        """Places are written as "system.0", since the header would percent-encode brackets."""
        places = [*super().without_effect(), *self._conversation.ignored]
        for index, tool in enumerate(self.tools or ()):
            if tool.defer_loading:  # The model is shown every tool from the start.
                places.append(f"tools[{index}].defer_loading")
        if self.output_config and self.output_config.task_budget:
            places.append("output_config.task_budget")
        return [place.replace("[", ".").replace("]", "") for place in places]

    @cached_property
    def _conversation(self) -> Conversation:
        return Conversation(self.system, self.messages)

    @property
    def token_limit(self) -> int | None:
        """`max_tokens` of 0 means only to warm the cache, but a job must write at least one."""
        return 1 if self.max_tokens == 0 else self.max_tokens

    @property
    def effort(self) -> Effort | None:
        """Thinking is off unless asked for, since clients may expect the first block to be text."""
        given = super().effort or (self.output_config.effort if self.output_config else None)
        if self.thinking:
            return (given or "medium") if self.thinking.is_on else "none"
        is_set_otherwise = any(getattr(self, name) for name in _OTHER_THINKING_FIELDS)
        return given or (None if is_set_otherwise else "none")

    def members(self) -> Iterator[tuple[str, Member]]:
        for index, tool in enumerate(self.tools or ()):
            yield (place := f"tools[{index}]"), tool.member(place)

    def toolset(self, rules: Rules) -> Tools | None:
        tools = super().toolset(rules)
        if tools and self.tool_choice and self.tool_choice.disable_parallel_tool_use:
            return replace(tools, parallel=False)
        return tools

    def _choice(self) -> tuple[str, list[str] | None]:
        return self.tool_choice.mode_and_names() if self.tool_choice else ("auto", None)

    def _spelled(self) -> Iterator[tuple[str, Constraint | None]]:
        if self.output_config and (format := self.output_config.format):
            yield "output_config.format", formatted("output_config.format", format)
        if self.output_format:
            yield "output_format", formatted("output_format", self.output_format)
        yield from super()._spelled()

    def _thinking_budget(self) -> int | None:
        budgets = super()._thinking_budget(), self.thinking.budget_tokens if self.thinking else None
        return min((each for each in budgets if each is not None), default=None)

    def _refuse_unsupported(self) -> None:
        refuse_unless_harmless(self, _UNSUPPORTED)
        edits = self.context_management.edits if self.context_management else None
        for index, edit in enumerate(edits or ()):
            if not edit.changes_nothing:
                raise unsupported(f"context_management.edits[{index}]", "Editing the context")
