"""Follow one reply: perhaps some thinking, and then an answer, tool calls, or text and calls.

The first tokens may not show which of these the model is writing. So the reply keeps a list of
candidate *strands* (see `strand`), masks with the union of their masks, and holds the text back
until one strand is left.

One grammar with alternatives would not work. Llama 3's calls are bare JSON, which a response schema
may also allow, so their arguments would escape their mask.
"""

from functools import reduce
from operator import or_
from os.path import commonprefix

from gramway.engine.choosing.mask import Mask
from gramway.engine.confidence.rater import Rater
from gramway.engine.reply.form import Form, Opening, Openings
from gramway.engine.reply.strand import Strand
from gramway.engine.reply.strands import Answer, Calling, Thought, TurnEnd
from gramway.engine.reply.transcript import Evidence, Transcript
from gramway.errors import Code, GramwayError
from gramway.protocol import FinishReason


class Reply:
    def __init__(self, form: Form, rater: Rater | None = None) -> None:
        self._form, self.vocabulary = form, form.vocabulary
        self.transcript = Transcript(rater, reports_end=form.raw)
        self._emit = self.transcript.deltas.append
        self.length = self.thinking_tokens = 0
        # One for each token whose strand is not yet known.
        self._unclaimed: list[Evidence | None] = []
        self._last_evidence: Evidence | None = None  # The end token's evidence.
        self._mask: Mask | None = None
        self._set_strands(self._begin(form.start))

    @property
    def ending(self) -> FinishReason:
        return "tool_calls" if isinstance(self._strands[-1], Calling) else "stop"

    @property
    def has_tokens(self) -> bool:
        """Whether a grammar may force a token that no text stands for."""
        return any(strand.has_tokens for strand in self._strands)

    def mask(self) -> Mask | None:
        """Every token that may come next, and perhaps some that `allows` would refuse."""
        if self._mask is None and self.masked:
            self._mask = reduce(or_, [strand.mask() for strand in self._strands])
        elif self._mask is None and self.thought:
            return self.vocabulary.endless  # Only an answer or a call can end a reply.
        return self._mask

    def exact_mask(self) -> Mask | None:
        if self.masked:
            return reduce(or_, [strand.mask(exact=True) for strand in self._strands])
        return self.mask()

    def allows(self, token: int) -> bool:
        """Whether a token within `mask` may come next."""
        return not self.masked or any(strand.allows(token) for strand in self._strands)

    def forced_text(self) -> str:
        texts = [strand.forced_text() for strand in self._strands] if self.masked else [""]
        return texts[0] if len(texts) == 1 else commonprefix(texts)  # noqa: RUF071

    def must_end(self, *, exact: bool) -> bool:
        """Whether the reply is complete, so that nothing but its fixed ending can follow."""
        return self.masked and all(strand.must_end(exact=exact) for strand in self._strands)

    def accept(self, token: int, evidence: Evidence | None = None) -> None:
        self.length += 1
        self._set_strands(self._follow(token, evidence))

    def end(self, *, whole: bool) -> None:
        self._assign_tokens(last := self._strands[-1], last)
        self.transcript.note_end(self.length, last, whole=whole, evidence=self._last_evidence)

    def _begin(self, openings: Openings) -> list[Strand]:
        form, calls, emit = self._form, self._form.calls, self._emit
        return [
            *(Thought(form, each, emit) for each in openings.thought),
            *(Calling(calls, each, emit) for each in openings.calls if calls),
            *(Answer(form, each, emit) for each in openings.answer),
        ]

    def _set_strands(self, strands: list[Strand]) -> None:
        self._strands = strands  # In order of priority.
        # The strand whose body the model is writing, once that is known.
        self.strand = strands[0] if len(strands) == 1 and strands[0].in_body else None
        self.thought = self.strand if type(self.strand) is Thought else None
        self.masked = all([strand.matcher for strand in strands])  # noqa: C419 (a list is quicker)
        self._mask = None

    def _follow(self, token: int, evidence: Evidence | None) -> list[Strand]:
        """Returns the strands that the reply may be after the token."""
        if token in self.vocabulary.ends:
            self._last_evidence = evidence
            return _require_any(
                [each for each in self._strands if not each.matcher or each.allows(token)]
            )
        calls, last = self._form.calls, self._strands[-1]
        in_text = calls and type(last) is Answer and not last.matcher
        if calls and in_text and self._opens_calls(token):
            self._assign_tokens(last, last)
            self.transcript.note_end(self.length, last, whole=False)
            self._strands = [Calling(calls, Opening(), self._emit)]
            return self._follow(token, evidence)
        strands = _require_any([strand for strand in self._strands if strand.take(token)])
        self._unclaimed.append(evidence)
        first = strands[0] if len(strands) == 1 else _winner(strands)
        if not first:
            return strands
        self._assign_tokens(first, strands[-1])
        if first.beyond is not None:
            return self._after(first, first.beyond)
        ends_line = in_text and first is last and self.vocabulary.pieces[token].endswith(b"\n")
        if calls and ends_line and None in calls.openers.values():
            return [Calling(calls, Opening(), self._emit, after_text=True), first]
        return [first]

    def _opens_calls(self, token: int) -> bool:
        """Whether a token such as <tool_call> ends an unconstrained answer and begins calls.

        It doesn't if a strand with a grammar would take the token itself.
        """
        calls = self._form.calls
        if not calls or token not in calls.openers.values():
            return False
        return not any(each.matcher and each.allows(token) for each in self._strands)

    def _after(self, closed: Strand, beyond: str) -> list[Strand]:
        """The strands that may follow a closed one.

        `beyond` is any text after the closer in the same token. It is dropped if no strand takes
        it.
        """
        self.transcript.note_end(self.length, closed, whole=False)

        def following() -> list[Strand]:
            if type(closed) is Thought:
                return self._begin(self._form.after_thought)
            return [*self._begin(self._form.after_answer), TurnEnd(self._form)]

        if beyond and (strands := [strand for strand in following() if strand.take(beyond)]):
            self._unclaimed.append(None)
            return strands
        return following()

    def _assign_tokens(self, strand: Strand, last: Strand) -> None:
        """Give the unclaimed tokens to `strand`. `last` is the candidate of lowest priority."""
        if last is not strand:
            # That was free text before a call.
            self.transcript.note_end(self.length, last, whole=False)
        if type(strand) is Thought:
            self.thinking_tokens += len(self._unclaimed)
        for piece, evidence in zip(strand.pieces, self._unclaimed, strict=True):
            if piece is not None or self._form.raw:
                self.transcript.note(self.length, strand, piece or b"", evidence)
        strand.pieces.clear()
        self._unclaimed.clear()


def _winner(strands: list[Strand]) -> Strand | None:
    """The strand that the tokens so far belong to, or None if that is still open.

    A strand that has closed wins. Otherwise the first does, if it `claims` them and no candidate is
    still in its header.
    """
    if closed := next((each for each in strands if each.beyond is not None), None):
        return closed
    undecided = any(each.in_header for each in strands) or not strands[0].claims()
    return None if undecided else strands[0]


def _require_any(strands: list[Strand]) -> list[Strand]:
    if not strands:
        raise GramwayError(Code.INTERNAL_ERROR, "The matcher refused a token that it offered.")
    return strands
