"""A dialect, as data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from gramway.dialects.markers import squeezed
from gramway.protocol import Effort

# Placeholders ("holes") in the patterns of calls, for the parts that vary: the tool's name, the
# call's id, its index in the reply, and an argument's name.
NAME, ID, INDEX, KEY = "$NAME", "$ID", "$INDEX", "$KEY"
HOLES = r"(\$NAME|\$ID|\$INDEX)"

KINDS = ("string", "number", "boolean", "null", "array", "object")
EFFORTS: tuple[str, ...] = get_args(Effort)  # From the least to the most.

Message = dict[str, Any]  # A message in the form that chat templates take.
Repair = Callable[[list[Message]], list[Message]]


# Channels: the three parts of a reply, which are the thinking, the answer and the tool calls.


@dataclass(frozen=True)
class Header:
    """What the model writes to begin a channel, such as <think>. The caller never sees it."""

    text: str = ""
    # Optional whitespace before `text`: up to `len(gap)` characters, each one of those in `gap`.
    gap: str = ""


@dataclass(frozen=True)
class Headers:
    """The channels that may begin at one point in a reply, each with the headers that begin it."""

    thought: tuple[Header, ...] = ()
    answer: tuple[Header, ...] = ()
    calls: tuple[Header, ...] = ()


@dataclass(frozen=True)
class Channels:
    # How a reply may begin, by the prompt's ending with whitespace removed. The longest ending that
    # matches is used.
    starts: Mapping[str, Headers]
    # The marker that ends thinking, with the whitespace before it. Empty if the model can't think.
    thought_end: str
    after_thought: Headers
    answer_end: str  # The marker that closes an answer, if there is one.
    answer_tail: str  # What the template writes between an answer and the end token.
    after_answer: Headers

    def start(self, prompt: str) -> Headers:
        return self.starts[max(filter(squeezed(prompt).endswith, self.starts), key=len)]


# Arguments


@dataclass(frozen=True)
class Literal:
    """Arguments written as one JSON object, or in a similar notation such as a Python dict."""

    quote: str = '"'  # A string has escapes only if this is " or '.
    comma: str = ", "
    colon: str = ": "
    bare_keys: bool = False  # Whether keys are written without quotes.
    python: bool = False  # If so, either kind of quote is allowed, and so are True, False and None.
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
    after_value: str  # It may contain `KEY`, as in </$KEY>.
    comma: str = ""
    values: Literal = Literal()
    bare: bool = True  # Whether strings are written with no quotes or escapes.
    cdata: bool = False  # Whether a bare string may also be written as a CDATA section.
    # If set, nested values are written as members too, and this is the key of an array's items.
    item: str = ""
    sorts_keys: bool = False

    def before_value(self, kind: str) -> str:
        return self.before_values[KINDS.index(kind)]

    @property
    def texts(self) -> tuple[str, ...]:
        return self.before_key, *self.before_values, self.after_value, *self.values.texts

    @property
    def value_end(self) -> str:
        """The text that ends a bare string, which the string therefore can't contain."""
        return self.after_value.partition(KEY)[0]

    @property
    def shared_break(self) -> str:
        """A line break, if one both opens and closes a value. An empty string may have just one."""
        return "\n" * (self.before_value("string")[-1:] == self.after_value[:1] == "\n")


Notation = Literal | Members


# Calls


@dataclass(frozen=True)
class CallSyntax:
    """How a reply's tool calls are written: `first`, arguments, (`next`, arguments)..., `last`.

    Each of the three is a tuple of patterns that the model may choose from, and the template's own
    comes first. `known.GENERIC` is an example.
    """

    first: tuple[str, ...]
    next: tuple[str, ...]  # Empty if the family makes one call at a time.
    last: tuple[str, ...]
    arguments: Notation = Literal()
    # More patterns for `first`. They are not offered when the request also has a response schema,
    # since they could be mistaken for its answer.
    casual: tuple[str, ...] = ()

    @property
    def texts(self) -> tuple[str, ...]:
        """All the fixed texts, which between them contain every marker."""
        return *self.first, *self.next, *self.last, *self.arguments.texts


# The prompt


@dataclass(frozen=True)
class History:
    """The form in which a chat template expects a conversation."""

    # Variables to set when there are no tools.
    no_tools: Mapping[str, Any] = field(default_factory=dict)
    blocks: bool = False  # Whether content is a list of typed blocks.
    # The message's field for thinking, or "content" if thinking is a content block.
    thinking: str = "reasoning_content"
    needs_thinking: bool = False  # Whether that field must be there even if it is empty.
    no_content: str | None = ""  # The content of a message that has only tool calls.
    encoded: bool = False  # Whether a call's arguments are a JSON string, rather than an object.
    call_id: str = "call{index:05}"  # Mistral's templates take only ids of nine characters.
    # Whether the template itself lists the tools, and writes earlier calls. If not, `conversation`
    # writes them into the messages' text.
    shows_tools: bool = True
    writes_calls: bool = True
    shows_definitions: bool = True  # Whether a tool's `$defs` are shown with its parameters.
    repairs: tuple[Repair, ...] = ()


@dataclass(frozen=True)
class Switches:
    """The template's variables that turn thinking on or off, and set its effort."""

    toggles: tuple[str, ...] = ("enable_thinking",)
    efforts: tuple[str, ...] = EFFORTS  # The values of `reasoning_effort` that it takes.

    def variables(self, effort: str | None) -> dict[str, Any]:
        """The variables for a request's effort, or for the nearest one that the template takes."""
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
    openers: tuple[str, ...]  # The markers, or longer texts, with which tool calls begin.
    generic: bool  # Whether `calls` is Gramway's own syntax, because the template has none.
    history: History
    switches: Switches
