"""A draft: guesses at what the model will write, each followed by the text that it forces."""

from typing import NamedTuple

from gramway.engine.choosing.mask import Mask
from gramway.engine.grammar.matcher import Matcher
from gramway.engine.reply.form import Form
from gramway.engine.reply.jump import jump

Kind = str | int  # Where a guess came from. A number is a lookup that matched so many bytes.


class Proposal(NamedTuple):
    rate: float  # The probability that this guess is right.
    kind: Kind
    token: int


class Guess(NamedTuple):
    kind: Kind
    tokens: list[int]  # The guess, and then the tokens that it forces.
    chance: float  # The probability that this guess and all before it are right.
    matcher: Matcher | None  # The grammar's state after `tokens`.


class Draft:
    def __init__(
        self, form: Form, matcher: Matcher | None, pending: int | None, chosen: int, room: int
    ) -> None:
        self._form = form
        # `matcher`, `pending` and `chosen` are as they would be if all the guesses were right.
        self.matcher = matcher
        self.pending = pending  # The last token of forced text, if it was left unwritten.
        self.chosen = chosen  # Tokens since the last forced one.
        self.room = room  # How many more tokens the draft may hold.
        self.guesses: list[Guess] = []
        self.tokens: list[int] = []
        self.chance = 1.0  # The probability that all the guesses are right.

    def allows(self, token: int) -> bool:
        vocabulary = self._form.vocabulary
        if self.matcher:
            return token not in vocabulary.ends and self.matcher.after(token) is not None
        # A marker may change what is being written, and with it the mask.
        return token not in vocabulary.ends and token not in vocabulary.marker_ids

    def add(self, proposal: Proposal) -> bool:
        """Add a guess that `allows` accepted. False if it would not fit, or would save no pass."""
        tokens, matcher, pending = [proposal.token], self.matcher, None
        if matcher:
            ahead = _Ahead(matcher, self.room, self._form.has_tokens)
            ahead.write(proposal.token)
            pending = jump(ahead, self._form.vocabulary, self.room, ahead.write)
            tokens, matcher = ahead.tokens, ahead.matcher
            # Nothing is drawn after the end, so a guess that leads there saves no pass.
            if len(tokens) > self.room or matcher.must_end():
                return False
        self.matcher, self.pending = matcher, pending
        self.chosen = 0 if len(tokens) > 1 else self.chosen + 1
        self.room -= len(tokens)
        self.chance *= proposal.rate
        self.tokens += tokens
        self.guesses.append(Guess(proposal.kind, tokens, self.chance, matcher))
        return True


class _Ahead:
    """Lets `jump` run ahead of the reply, collecting the forced tokens without writing them."""

    def __init__(self, matcher: Matcher, room: int, has_tokens: bool) -> None:
        self.matcher, self._room, self.has_tokens = matcher, room, has_tokens
        self.tokens: list[int] = []

    def forced_text(self) -> str:
        return self.matcher.forced_text()

    def mask(self) -> Mask:
        return self.matcher.mask()

    def write(self, token: int) -> bool:
        if not (following := self.matcher.after(token)):
            return False
        self.matcher = following
        self.tokens.append(token)
        return len(self.tokens) <= self._room
