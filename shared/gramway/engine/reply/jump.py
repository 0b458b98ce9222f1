"""Jump-forward decoding: write the text that the grammar forces, without sampling it."""

from collections.abc import Callable
from typing import Protocol

from gramway.engine.choosing.mask import Mask
from gramway.engine.vocabulary import Vocabulary


class Guide(Protocol):
    """What `jump` needs to know about the current place in the grammar."""

    @property
    def has_tokens(self) -> bool: ...

    def forced_text(self) -> str: ...

    def mask(self) -> Mask | None: ...


def jump(
    guide: Guide, vocabulary: Vocabulary, room: int, write: Callable[[int], bool]
) -> int | None:
    """Write the forced text, tokenized as the tokenizer would.

    `write` moves the guide past a token, and returns whether to go on. If the last token could be
    the start of a longer allowed one, as `"` is of `"}`, then the model must choose between them.
    That token is not written, and is returned.
    """
    while True:
        if text := guide.forced_text():
            tokens = vocabulary.encode_exactly(text[: (room + 1) * vocabulary.longest_piece])
        else:
            tokens = _forced_marker(guide, vocabulary)
        if not tokens or not all(map(write, tokens[:-1])):
            return None
        longer = vocabulary.extensions(tokens[-1])
        if len(longer) and (mask := guide.mask()) and mask.holds_any(longer):
            return tokens[-1]
        if not write(tokens[-1]):
            return None


def _forced_marker(guide: Guide, vocabulary: Vocabulary) -> tuple[int, ...]:
    mask = guide.mask() if guide.has_tokens else None
    tokens = mask.first(2) if mask else []
    return (tokens[0],) if len(tokens) == 1 and tokens[0] not in vocabulary.ends else ()
