"""What rendering a template can't reveal. To support another model's quirk, add a row here.

A row applies if its `sign` occurs in the template's source, so it covers every model that shares
the notation.
"""

from typing import NamedTuple

from gramway.dialects.dialect import KINDS, CallSyntax, Literal, Members


class KnownThinking(NamedTuple):
    sign: str
    opener: str
    end: str


# For templates that drop earlier thinking, and so never show how it is written.
THINKING = (
    KnownThinking("</think>", "<think>", "\n</think>"),
    KnownThinking("<think>", "<think>", "\n</think>"),
    KnownThinking("[/THINK]", "[THINK]", "[/THINK]"),
    KnownThinking("Phi, an AI math expert", "<think>", "\n</think>"),  # Phi-4-mini-reasoning.
)

# For templates that take any `reasoning_effort`, though the model was trained on only these.
EFFORTS = {"<|channel|>analysis": ("low", "medium", "high")}

GENERIC = CallSyntax(
    first=('<tool_call>\n{"name": "$NAME", "arguments": ',),
    next=('}\n</tool_call>\n<tool_call>\n{"name": "$NAME", "arguments": ',),
    last=("}\n</tool_call>", "}\n</tool_call>\n"),
)
_PYTHON = CallSyntax(
    first=("<|tool_call_start|>[$NAME(",),
    next=("), $NAME(",),
    last=(")]<|tool_call_end|>",),
    arguments=Members("", ("=",) * len(KINDS), "", ", ", Literal(python=True), bare=False),
)

# By sign, the call syntax for templates that list the tools but never write a call.
CALLS = {
    "<tool_call>": GENERIC,
    "List of tools: ": _PYTHON,  # LFM2.
    "<|tool_call|>": CallSyntax(  # Granite 3.
        first=('<|tool_call|>[{"name": "$NAME", "arguments": ',),
        next=('}, {"name": "$NAME", "arguments": ',),
        last=("}]",),
    ),
}

# Each row is (what the template writes, what models also write in its place). A row adds a variant
# of every pattern that contains its first text, including the variants that earlier rows added.
HABITS = (
    # Harmony, as gpt-oss writes it.
    ("commentary json<|message|>", "commentary <|constrain|>json<|message|>"),
    ("commentary json<|message|>", "commentary<|constrain|>json<|message|>"),
    ("commentary json<|message|>", "commentary<|message|>"),
    (" to=functions.$NAME<|channel|>commentary", "<|channel|>commentary to=functions.$NAME"),
    ("<|channel|>commentary to=", "<|channel|>analysis to="),
    ("<|channel|>final<|message|>", "<|channel|>final <|constrain|>json<|message|>"),
    # Mistral's templates write ids that its models leave out.
    ("[CALL_ID]$ID", ""),
    (', "id": "$ID"', ""),
    # Llama 3.
    ('{"name": "$NAME", "parameters": ', '<|python_tag|>{"name": "$NAME", "parameters": '),
)
CASUAL_HABITS = (  # The same, but for `CallSyntax.casual`.
    ('{"name": "$NAME", "parameters": ', '{"name":"$NAME","parameters":'),
    ('{"name": "$NAME", "parameters": ', '{"type": "function", "name": "$NAME", "parameters": '),
)


def with_habits(patterns: tuple[str, ...], habits: tuple[tuple[str, str], ...]) -> tuple[str, ...]:
    for written, habit in habits:
        patterns += tuple(pattern.replace(written, habit) for pattern in patterns)
    return tuple(dict.fromkeys(patterns))


def as_written(syntax: CallSyntax) -> CallSyntax:
    """Extend a template's syntax with the variants that models really write."""
    first = with_habits(syntax.first, HABITS)
    return CallSyntax(
        first,
        with_habits(syntax.next, HABITS),
        with_habits(syntax.last, HABITS),
        syntax.arguments,
        casual=with_habits(first, CASUAL_HABITS)[len(first) :],
    )
