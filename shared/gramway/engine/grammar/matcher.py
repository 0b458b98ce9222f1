"""Follow a text through its grammar, with XGrammar.

Counted repetition, such as `maxLength`, makes XGrammar's masks slow. So a grammar with counts is
compiled twice. The *wide* form leaves the counts out and gives quick masks. The *exact* form then
checks the one token that was sampled. If the constraint has a *guard* (`constraints.guard`), which
forbids repeated keys and items, that checks the token too.
"""

import time
from dataclasses import dataclass, field

import numpy as np
import xgrammar

from gramway.constraints import Lowered
from gramway.constraints.guard import Guard
from gramway.engine.choosing.mask import Mask
from gramway.engine.logits import BLOCK
from gramway.engine.vocabulary import Vocabulary

Piece = int | str  # A token or a text.


@dataclass(frozen=True)
class Compiled:
    lowered: Lowered
    vocabulary: Vocabulary
    exact: xgrammar.CompiledGrammar
    wide: xgrammar.CompiledGrammar | None
    digest: str  # A hash of the grammar, which is the same in every process.
    made: float = field(default_factory=time.monotonic)
    # The start of the answer, if the caller wrote it. The grammar must accept it.
    given: tuple[Piece, ...] = ()

    def start(self) -> "Matcher":
        """A matcher at the grammar's beginning, or after what is given."""
        path = _Path(None, "", 0)
        exact = _Parser(self.exact, path)
        wide = _Parser(self.wide, path) if self.wide else exact
        guard = Guard.start(self.lowered.guard) if self.lowered.guard else None
        matcher = Matcher(self.vocabulary, exact, wide, path, guard)
        for piece in self.given:
            following = matcher.after(piece)
            assert following
            matcher = following
        return matcher


class Matcher:
    """One place in a grammar. It is immutable: `after` returns the matcher for the next place.

    So a draft can look ahead without disturbing its reply. Results are cached, so if the guess was
    right, the reply finds the work done. The matchers that come from one `start` share a native
    parser, so only one thread at a time may use them.
    """

    __slots__ = (
        "_complete",
        "_exact",
        "_forced",
        "_guard",
        "_mask",
        "_next",
        "_path",
        "_vocabulary",
        "_wide",
    )

    def __init__(
        self,
        vocabulary: Vocabulary,
        exact: "_Parser",
        wide: "_Parser",
        path: "_Path",
        guard: Guard | None,
    ) -> None:
        self._guard = guard
        self._vocabulary, self._exact, self._wide, self._path = vocabulary, exact, wide, path
        self._next: dict[Piece, Matcher | None] = {}
        self._mask: Mask | None = None
        self._forced: str | None = None
        self._complete: bool | None = None

    def after(self, piece: Piece) -> "Matcher | None":
        """None if the grammar or the guard refuses the piece."""
        if piece not in self._next:
            self._next[piece] = self._follow(piece)
        return self._next[piece]

    def mask(self) -> Mask:
        """Every token that may come next, and perhaps some that `after` would refuse."""
        if self._mask is None:
            self._mask = self._fill(self._wide)
        return self._mask

    def exact_mask(self) -> Mask:
        """Exactly the tokens that the grammar allows.

        It can be a thousand times slower than `mask`.
        """
        return self.mask() if self._wide is self._exact else self._fill(self._exact)

    def forced_text(self) -> str:
        if self._forced is None and self._guard:
            self._forced = self._guard.forced_text()
        if self._forced is None:
            self._forced = self._exact.at(self._path).find_jump_forward_string()
        return self._forced

    def is_complete(self) -> bool:
        """Whether the text may end here."""
        if self._complete is None:
            allowed = not self._guard or self._guard.is_complete()
            self._complete = allowed and self._exact.at(self._path).is_completed()
        return self._complete

    def completed_by(self, text: str) -> bool:
        """Whether the text may end after `text` is added to it."""
        matcher = self.after(text) if text else self
        return matcher is not None and matcher.is_complete()

    def must_end(self, *, exact: bool = False) -> bool:
        """Whether nothing but an end token can follow."""
        if not self.is_complete():
            return False
        return (self.exact_mask() if exact else self.mask()).holds_only(self._vocabulary.ends)

    def _follow(self, piece: Piece) -> "Matcher | None":
        if not (path := self._exact.extend(self._path, piece)):
            return None
        if guard := self._guard:
            if isinstance(piece, str):
                guard = guard.after(piece.encode())
            elif piece not in self._vocabulary.ends or not guard.is_complete():
                guard = guard.after(self._vocabulary.pieces[piece], piece)
            if not guard:
                return None
        following = Matcher(self._vocabulary, self._exact, self._wide, path, guard)
        following._forced = self._forced_after(piece)
        return following

    def _forced_after(self, piece: Piece) -> str | None:
        """The forced text that is left after `piece`, if known.

        A long one is slow to find again.
        """
        if not self._forced:
            return None
        text = piece if isinstance(piece, str) else self._vocabulary.spelling(piece)
        is_within = self._forced.startswith(text) and "\ufffd" not in text
        return (self._forced[len(text) :] or None) if is_within else None

    def _fill(self, parser: "_Parser") -> Mask:
        size = len(self._vocabulary.pieces)
        words = np.empty(-(-size // BLOCK), np.uint64)
        parser.at(self._path).fill_next_token_bitmask(words.view(np.int32)[: -(-size // 32)])
        return Mask(words, size)


@dataclass(slots=True, eq=False)
class _Path:
    """The pieces that lead to a place, as a list that is linked backwards."""

    before: "_Path | None"
    piece: Piece
    length: int


class _Parser:
    """XGrammar's mutable matcher, which is rolled back and forward to whichever place needs it."""

    def __init__(self, grammar: xgrammar.CompiledGrammar, path: _Path) -> None:
        self._native, self._path = xgrammar.GrammarMatcher(grammar), path

    def extend(self, path: _Path, piece: Piece) -> _Path | None:
        self.at(path)
        if not self._accept(piece):
            return None
        self._path = _Path(path, piece, path.length + 1)
        return self._path

    def at(self, path: _Path) -> xgrammar.GrammarMatcher:
        """Go back to where the two paths part, and then forward along the new one."""
        if path is self._path:
            return self._native
        here, there, ahead = self._path, path, []
        while here is not there:
            if there.before and there.length >= here.length:
                ahead.append(there.piece)
                there = there.before
            elif here.before:
                here = here.before
        if back := self._path.length - here.length:
            self._native.rollback(back)
        for piece in reversed(ahead):
            accepted = self._accept(piece)
            assert accepted, "the wide grammar must hold the exact one"
        self._path = path
        return self._native

    def _accept(self, piece: Piece) -> bool:
        native = self._native
        return native.accept_string(piece) if isinstance(piece, str) else native.accept_token(piece)
