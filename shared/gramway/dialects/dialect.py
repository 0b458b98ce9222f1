"""A dialect, as data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from gramway.dialects.markers import squeezed
from gramway.protocol import Effort

# In a call's patterns, these stand for what differs from one call to the next.
NAME, ID, INDEX, KEY = "$NAME", "$ID", "$INDEX", "$KEY"
HOLES = r"(\$NAME|\$ID|\$INDEX)"

KINDS = ("string", "number", "boolean", "null", "array", "object")
EFFORTS: tuple[str, ...] = get_args(Effort)  # From the least to the most.

Message = dict[str, Any]  # As templates take it.
Repair = Callable[[list[Message]], list[Message]]


# Channels: the thought, the answer and the calls.


@dataclass(frozen=True)
class Header:
    """What the model writes to begin a channel, such as <think>. The caller never sees it."""

    text: str = ""
    gap: str = ""  # First it may write any of these whitespace characters, and at most this many.


@dataclass(frozen=True)
class Headers:
    """The channels that may begin at one place in a reply, each with the ways to begin it."""

    thought: tuple[Header, ...] = ()
    answer: tuple[Header, ...] = ()
    calls: tuple[Header, ...] = ()


@dataclass(frozen=True)
class Channels:
    # By how the prompt ends, less its whitespace. The longest ending that fits counts.
    starts: Mapping[str, Headers]
    thought_end: str  # A marker, and the whitespace before it. Empty if the model can't think.
    after_thought: Headers
    answer_end: str  # The marker that closes an answer, if there is one.
    answer_tail: str  # All that follows a reply's answer before the end token.
    after_answer: Headers

    def start(self, prompt: str) -> Headers:
        return self.starts[max(filter(squeezed(prompt).endswith, self.starts), key=len)]


# Arguments


@dataclass(frozen=True)
class Literal:
    """Values as JSON writes them, or nearly so."""

    quote: str = '"'  # Within any but " and ', a string has no escapes.
    comma: str = ", "
    colon: str = ": "
    bare_keys: bool = False
    python: bool = False  # Then both quotes are allowed, and True, False and None too.
    sorts_keys: bool = False

    @property
    def quotes(self) -> tuple[str, ...]:
        return ('"', "'") if self.python else (self.quote,)

    @property
    def texts(self) -> tuple[str, ...]:
        return self.quotes

    @property
    def escapes(self) -> bool:
        return self.quote in "\"'"


@dataclass(frozen=True)
class Members:
    """Arguments one by one, as in <parameter=KEY>VALUE</parameter> or KEY=VALUE."""

    before_key: str
    before_values: tuple[str, ...]  # One for each of KINDS, since some families name the kind.
    after_value: str  # It may hold KEY.
    comma: str = ""
    values: Literal = Literal()
    bare: bool = True  # Whether a string is written as it is, with no quotes.
    cdata: bool = False  # Whether such a string may also be a CDATA section.
    item: str = ""  # If set, objects are members too, and an array's items are named so.
    sorts_keys: bool = False

    def before_value(self, kind: str) -> str:
        return self.before_values[KINDS.index(kind)]

    @property
    def texts(self) -> tuple[str, ...]:
        return self.before_key, *self.before_values, self.after_value, *self.values.texts

    @property
    def value_end(self) -> str:
        """The text at which a bare string ends, and so one that it can't hold."""
        return self.after_value.partition(KEY)[0]

    @property
    def shared_break(self) -> str:
        """A line break that may serve as both ends of an empty string."""
        return "\n" * (self.before_value("string")[-1:] == self.after_value[:1] == "\n")


Notation = Literal | Members


# Calls


@dataclass(frozen=True)
class CallSyntax:
    """A reply's calls are `first`, arguments, any number of (`next`, arguments), and `last`.

    Each is a tuple of patterns that the model may choose from, with the template's own in front.
    """

    first: tuple[str, ...]
    next: tuple[str, ...]  # Empty if the family makes one call at a time.
    last: tuple[str, ...]
    arguments: Notation = Literal()
    # More for `first`, except beside a response schema, whose answers they could be mistaken for.
    casual: tuple[str, ...] = ()

    @property
    def texts(self) -> tuple[str, ...]:
        """Every fixed text in it, and so every marker."""
        return *self.first, *self.next, *self.last, *self.arguments.texts


# The prompt


@dataclass(frozen=True)
class History:
    """The form in which a template takes a conversation."""

    no_tools: Mapping[str, Any] = field(default_factory=dict)  # Variables to set if there are none.
    blocks: bool = False  # Whether content is a list of typed blocks.
    thinking: str = "reasoning_content"  # A message's field for it, or "content" for a block.
    needs_thinking: bool = False  # Whether that field must be there even if it is empty.
    no_content: str | None = ""  # Of a message that only has calls.
    encoded: bool = False  # Whether arguments are JSON text.
    call_id: str = "call{index:05}"  # Mistral's templates take only ids of nine characters.
    shows_tools: bool = True  # What the template doesn't do itself, we write into the messages.
    writes_calls: bool = True
    shows_definitions: bool = True  # Whether a tool's `$defs` are shown with its parameters.
    repairs: tuple[Repair, ...] = ()


@dataclass(frozen=True)
class Switches:
    """The template's variables for thinking."""

    toggles: tuple[str, ...] = ("enable_thinking",)
    efforts: tuple[str, ...] = EFFORTS  # The values of `reasoning_effort` that it takes.

    def variables(self, effort: str | None) -> dict[str, Any]:
        """For a request's effort. One that the template lacks becomes the nearest that it has."""
        if effort is None:
            return {}
        toggles = dict.fromkeys(self.toggles, effort != "none")
        usable = [each for each in self.efforts if each != "none" or effort == "none"]
        if not usable:
            return toggles
        wanted = EFFORTS.index(effort)
        nearest = min(reversed(usable), key=lambda each: abs(EFFORTS.index(each) - wanted))
        return toggles | {"reasoning_effort": nearest}


@dataclass(frozen=True)
class Dialect:
    channels: Channels
    calls: CallSyntax
    openers: tuple[str, ...]  # The markers, or longer texts, that announce calls.
    generic: bool  # Whether `calls` is our own syntax, since the template showed none.
    history: History
    switches: Switches
