"""A *strand* is one part of a reply, such as its thinking, its answer or its tool calls.

It has a header, a body and perhaps a closer: `<think>`, the thinking, `</think>`. Before the header
there may be a *gap* of optional whitespace.

A strand sees each token twice. `take` is called at once, since it decides what may come next.
`read` is called later, during the next pass, to make the text.
"""

from abc import ABC, abstractmethod

from gramway.engine.choosing.mask import Mask
from gramway.engine.grammar.matcher import Compiled, Matcher, Piece
from gramway.engine.reply.form import Opening
from gramway.engine.vocabulary import Vocabulary


class Strand(ABC):
    def __init__(
        self, vocabulary: Vocabulary, opening: Opening, body: Compiled | None, closer: str = ""
    ) -> None:
        """With no grammar for its body, a strand is masked only while it is in its header."""
        self._vocabulary, self._opening, self._body = vocabulary, opening, body
        self.in_header = opening.compiled is not None
        grammar = opening.compiled or body
        self.matcher = grammar.start() if grammar else None
        self.has_tokens = bool(grammar and grammar.lowered.has_tokens)
        self._gap_left, self._header_left = len(opening.header.gap), opening.header.text.encode()
        self._closer = vocabulary.markers.get(closer)
        # A closer that is not a single token is searched for in the text. A body with a grammar
        # needs no search, since the grammar says where it ends.
        self._spelled_closer = closer if self._closer is None and not body else ""
        self._recent = b""  # The last bytes, in which a spelled closer may have begun.
        # For each token that is not yet in the transcript, the part of it that belongs to the body.
        self.pieces: list[bytes | None] = []
        # None until the strand is closed. Then, any text after the closer in the same token.
        self.beyond: str | None = None

    # The methods from here to `_extra_tokens` are only for a strand that has a matcher.

    def mask(self, *, exact: bool = False) -> Mask:
        assert self.matcher
        mask = self.matcher.exact_mask() if exact else self.matcher.mask()
        return mask.including(others) if (others := self._extra_tokens(self.matcher)) else mask

    def allows(self, token: int) -> bool:
        assert self.matcher
        return bool(self.matcher.after(token)) or token in self._extra_tokens(self.matcher)

    def forced_text(self) -> str:
        assert self.matcher
        return "" if self._gap_left and not self.in_header else self.matcher.forced_text()

    def must_end(self, *, exact: bool) -> bool:
        assert self.matcher
        return self.matcher.must_end(exact=exact)

    def _extra_tokens(self, matcher: Matcher) -> list[int]:
        """Tokens that the grammar lacks but may come next: the gap's blanks and the closer."""
        if self.in_header:
            return []
        blanks = self._vocabulary.blanks.items() if self._gap_left else ()
        tokens = [token for token, piece in blanks if self._fits_gap(piece)]
        return (
            [*tokens, self._closer]
            if self._closer is not None and matcher.is_complete()
            else tokens
        )

    @property
    def in_body(self) -> bool:
        return not self.in_header and not (self._gap_left and self.matcher)

    def take(self, token: Piece) -> bool:
        """Advance by a token.

        False if the strand refuses it, after which the strand is unusable.
        """
        vocabulary, matcher = self._vocabulary, self.matcher
        piece = token.encode() if isinstance(token, str) else vocabulary.pieces[token]
        text: bytes | None = None
        if matcher and self.in_header:
            self.matcher = matcher.after(token)
            if not self.matcher:
                return self._straddles(piece)
            text = self._after_header(piece) or None
        elif token == self._closer and (not matcher or matcher.is_complete()):
            self.beyond = ""
        elif not matcher:  # A control token is text only where a grammar asks for it.
            text = None if token in vocabulary.controls else self._after_gap(piece) or None
        elif self._gap_left and self._fits_gap(piece):
            self._after_gap(piece)
        elif following := matcher.after(token):
            self.matcher, self._gap_left, text = following, 0, piece
        else:
            return self._straddles(piece)
        if text and self._spelled_closer:
            self._look_for_closer(text)
        self.pieces.append(text)
        return True

    def claims(self) -> bool:
        """Whether the tokens so far can only belong to this strand."""
        return self._opening.compiled is not None and not self.in_header

    @abstractmethod
    def read(self, piece: bytes) -> None:
        """Add a token's text, and emit whatever no longer has to be held back."""

    @abstractmethod
    def end(self, *, whole: bool) -> None:
        """No more will come, so release what is held back."""

    def _straddles(self, piece: bytes) -> bool:
        """Take a token that spans the end of the header and the start of a masked body.

        This strand's own mask lacks such a token, but another strand's mask may have allowed it.
        """
        if self.in_header and not piece.startswith(self._header_left):
            return False
        rest = self._after_header(piece) if self.in_header else self._after_gap(piece)
        return rest not in (piece, b"") and self.take(rest.decode(errors="replace"))

    def _fits_gap(self, piece: bytes) -> bool:
        return len(piece) <= self._gap_left and not piece.strip(self._opening.header.gap.encode())

    def _after_gap(self, piece: bytes) -> bytes:
        if not (left := self._gap_left):
            return piece
        rest = piece[:left].lstrip(self._opening.header.gap.encode()) + piece[left:]
        self._gap_left = 0 if rest else left - len(piece)
        return rest

    def _after_header(self, piece: bytes) -> bytes:
        piece, left = self._after_gap(piece), self._header_left
        self._header_left = left[len(piece) :]
        if not self._header_left:
            self.in_header, self.matcher = False, self._body.start() if self._body else None
            self.has_tokens = bool(self._body and self._body.lowered.has_tokens)
        return piece[len(left) :]

    def _look_for_closer(self, text: bytes) -> None:
        closer = self._spelled_closer.encode()
        self._recent = self._recent[-len(closer) :] + text
        if closer in self._recent:
            self.beyond = self._recent.partition(closer)[2].decode(errors="ignore")
