"""The kinds of strand: thinking, an answer, tool calls, and the fixed end of a turn."""

from collections.abc import Callable

from gramway.dialects.grammar import LoweredCalls
from gramway.dialects.reader.calls import Reader, first_head
from gramway.engine.grammar.matcher import Piece
from gramway.engine.reply.form import CallsForm, Form, Opening
from gramway.engine.reply.output import Output
from gramway.engine.reply.strand import Strand
from gramway.protocol import Delta

Emit = Callable[[Delta], None]


class Thought(Strand):
    def __init__(self, form: Form, opening: Opening, emit: Emit) -> None:
        super().__init__(form.vocabulary, opening, None, form.thought_end.lstrip())
        self._form, self._emit = form, emit
        self._output = Output([*filter(None, [self._spelled_closer])], None)
        self._length = 0
        # Trailing newlines are held back, since those around the thinking belong to the template.
        # None until there is text.
        self._newlines: str | None = None
        # The tokens that are forced next, to close the thinking once its budget is spent.
        self.due: list[int] = []
        self._keep_to_budget()

    def take(self, token: Piece) -> bool:
        self._length += not self.in_header
        del self.due[:1]
        taken = super().take(token)
        self._keep_to_budget()
        return taken

    def read(self, piece: bytes) -> None:
        self._write(self._output.push(piece))

    def end(self, *, whole: bool) -> None:
        self._write(self._output.flush())

    def _keep_to_budget(self) -> None:
        budget = self._form.budget
        if budget is not None and self._length >= budget and not self.in_header and not self.due:
            self.due = self._vocabulary.encode_markers(self._form.thought_end)

    def _write(self, text: str) -> None:
        text = text.lstrip("\n") if self._newlines is None else self._newlines + text
        if text:
            kept = text.rstrip("\n")
            self._newlines = text[len(kept) :]
            self._emit(Delta("thinking", kept))


class Answer(Strand):
    def __init__(self, form: Form, opening: Opening, emit: Emit) -> None:
        compiled, stops = form.constraint, form.stops
        super().__init__(form.vocabulary, opening, compiled, form.answer_end)
        self._emit = emit
        self._unclosed = Output([self._spelled_closer], None) if self._spelled_closer else None
        self._output = Output(stops, compiled.start() if compiled and stops else None)
        begins_with_space = form.vocabulary.adds_space and not (compiled or form.mid_text)
        self._space = b" " * begins_with_space

    @property
    def stopped(self) -> str | None:
        return self._output.stopped

    @property
    def withheld(self) -> int:
        return self._output.withheld

    def read(self, piece: bytes) -> None:
        piece, self._space = piece.removeprefix(self._space), b""
        if self._unclosed:
            piece = self._unclosed.push(piece).encode()
        self._emit(Delta("answer", self._output.push(piece)))

    def end(self, *, whole: bool) -> None:
        held = self._output.push(self._unclosed.flush().encode()) if self._unclosed else ""
        self._emit(Delta("answer", held + self._output.flush()))


class Calling(Strand):
    def __init__(
        self, form: CallsForm, opening: Opening, emit: Emit, *, after_text: bool = False
    ) -> None:
        super().__init__(form.compiled.vocabulary, opening, form.compiled)
        lowered = form.compiled.lowered
        assert isinstance(lowered, LoweredCalls)
        self._calls = form.calls
        # Free text may only mention a marker. So after text, a call counts only once it names a
        # tool.
        self._openers = () if after_text else tuple(form.openers)
        self._reader = Reader(form.calls, lowered.kinds, emit, form.validate)
        self._output = Output([], None)

    @property
    def calls_read(self) -> int:
        return self._reader.calls_read

    def claims(self) -> bool:
        text = b"".join(filter(None, self.pieces)).decode(errors="ignore")
        # Add the space after the tool's name: it usually comes in the arguments' first token, and
        # that token must already be masked as a call's.
        return text.lstrip().startswith(self._openers) or bool(first_head(self._calls, text + " "))

    def read(self, piece: bytes) -> None:
        self._reader.push(self._output.push(piece))

    def end(self, *, whole: bool) -> None:
        if whole:
            self._reader.end()


class TurnEnd(Strand):
    """The fixed text between a closed answer and the end token. The reply may stop before it."""

    def __init__(self, form: Form) -> None:
        super().__init__(form.vocabulary, Opening(), form.turn_end)

    def must_end(self, *, exact: bool) -> bool:
        return True

    def read(self, piece: bytes) -> None:
        """None of this text is sent to the caller."""

    def end(self, *, whole: bool) -> None:
        """It holds nothing back."""
