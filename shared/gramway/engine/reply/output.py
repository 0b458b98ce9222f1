"""Turn tokens' bytes into text that is safe to send: no partial character or stop string."""

import codecs
from collections.abc import Sequence

from gramway.engine.grammar.matcher import Matcher


class Output:
    def __init__(self, stops: Sequence[str], matcher: Matcher | None) -> None:
        """With a matcher, a stop string counts only where the text before it is a whole answer."""
        self._stops, self._matcher = stops, matcher
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""
        self.stopped: str | None = None  # The stop string that it met.

    @property
    def withheld(self) -> int:
        """How many of the last bytes are held back, as they are or may become a stop string."""
        unfinished, _ = self._decoder.getstate()
        return len(self._held.encode()) + len(unfinished) if self._stops else 0

    def push(self, piece: bytes) -> str:
        """Take a token's bytes, and return the text that they release."""
        text = self._held + self._decoder.decode(piece)
        if not self._stops:
            return text
        found = sorted((at, stop) for stop in self._stops for at in _places(text, stop))
        for at, stop in found:
            if not self._matcher or self._matcher.completed_by(text[:at]):
                self.stopped, self._held = stop, text[at:]
                return text[:at]
        cut = min(_unfinished(text, stop) for stop in self._stops)
        released, self._held = text[:cut], text[cut:]
        if self._matcher and released:
            self._matcher = self._matcher.after(released)
            # The grammar matched this by token id, so the text can't show where the answer may end.
            if not self._matcher:
                self._stops = ()
        return released

    def flush(self) -> str:
        """Release the text that was held back. The bytes of an unfinished character are dropped."""
        if self.stopped:
            return ""
        held, self._held, self._stops = self._held, "", ()
        return held


def _places(text: str, stop: str) -> list[int]:
    return [at for at in range(len(text)) if text.startswith(stop, at)] if stop in text else []


def _unfinished(text: str, stop: str) -> int:
    """The index from which the end of `text` is the start of `stop`, or else `len(text)`."""
    at = text.find(stop[0], max(len(text) - len(stop) + 1, 0))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return len(text) if at < 0 else at
