"""Turn a reply's tokens into text, some time after they were chosen.

Choosing the next token doesn't need the text. So between two passes a token is only noted, and it
is read during the next pass. A stop string is therefore found late, and the tokens that were noted
after it are dropped.
"""

from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from gramway.engine.confidence.rater import Rater
from gramway.engine.reply.strand import Strand
from gramway.engine.reply.strands import Answer, Calling
from gramway.protocol import Delta, Logprob, Odds


class Evidence(NamedTuple):
    """What is known of a token's probability."""

    logprob: Logprob | None = None
    odds: Odds | None = None


_NOTHING = Evidence()


class Transcript:
    def __init__(self, rater: Rater | None, *, reports_end: bool = False) -> None:
        """With `reports_end`, the end token has a log-probability too."""
        self.deltas: list[Delta] = []  # The strands append to it.
        self.stopped_at: int | None = None  # The reply's length when it met a stop string.
        self.stop_string: str | None = None
        # The log-probabilities of the answer's last tokens, whose text may yet become a stop
        # string.
        self.withheld: list[Logprob] = []
        self._rater, self._reports_end = rater, reports_end
        self._logprobs: list[Logprob] = []
        # Each entry has the reply's length at the time, a strand, and either a token's text or, at
        # the strand's end, whether it was complete.
        self._noted: list[tuple[int, Strand, bytes | bool, Evidence | None]] = []

    def note(self, length: int, strand: Strand, piece: bytes, evidence: Evidence | None) -> None:
        self._noted.append((length, strand, piece, evidence))

    def note_end(
        self, length: int, strand: Strand, *, whole: bool, evidence: Evidence | None = None
    ) -> None:
        """Note that a strand has ended. `evidence` is for the token that ended it."""
        self._noted.append((length, strand, whole, evidence))

    def read(self) -> None:
        noted, self._noted = self._noted, []
        for length, strand, piece, evidence in noted:
            if self.stopped_at is not None:
                return
            (logprob, odds), earlier = evidence or _NOTHING, len(self.deltas)
            if logprob and (isinstance(piece, bytes) or self._reports_end):
                if isinstance(strand, Calling):
                    self._logprobs.append(replace(logprob, call=strand.calls_read))
                elif isinstance(strand, Answer):
                    self.withheld.append(logprob)
            if isinstance(piece, bool):
                strand.end(whole=piece)
            else:
                strand.read(piece)
            if isinstance(strand, Answer):
                self.stopped_at = length if strand.stopped else None
                self.stop_string = strand.stopped
                if self.withheld:
                    self._release(strand)
            if self._rater and isinstance(strand, Answer | Calling):
                text = piece if isinstance(piece, bytes) else b""
                self._rater.read(text, odds, self.deltas[earlier:])

    def _release(self, answer: Answer) -> None:
        """Release the log-probabilities of the text that was sent.

        A stop string may cut a token.
        """
        out = sum(len(logprob.piece) for logprob in self.withheld) - answer.withheld
        while self.withheld and len(self.withheld[0].piece) <= out:
            self._logprobs.append(self.withheld.pop(0))
            out -= len(self._logprobs[-1].piece)
        if answer.stopped:
            cut, self.withheld = self.withheld[: out > 0], []
            self._logprobs += [replace(each, piece=each.piece[:out]) for each in cut]

    def take(self) -> tuple[tuple[Delta, ...], tuple[Logprob, ...]]:
        """What has been read since the last time, and its tokens' log-probabilities."""
        deltas: list[Delta] = []
        for kind, run in groupby(self.deltas, lambda delta: delta.kind):
            if kind == "call":
                deltas += run
            elif text := "".join([delta.text for delta in run]):
                deltas.append(Delta(kind, text))
        self.deltas.clear()
        logprobs, self._logprobs = self._logprobs, []
        return tuple(deltas), tuple(logprobs)
