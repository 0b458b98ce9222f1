"""What is to be asked about one row, and the key by which its answer is kept."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from gramway import attachments
from gramway.attachments import Attachment, Detail
from gramway.errors import GramwayError


class Task(NamedTuple):
    place: str
    text: str  # What the model reads, or for a decision the whole request.
    file: str | None = None
    detail: Detail | None = None

    @staticmethod
    def of(place: str, text: str, file: Path | None, detail: Detail | None) -> "Task":
        return Task(place, text, str(file), detail) if file else Task(place, text)

    @property
    def is_empty(self) -> bool:
        return not (self.text or self.file)

    def key(self) -> bytes:
        """A hash of all that the model reads. Resume files store it, so never change the method."""
        key = hashlib.sha256(self.text.encode(errors="surrogatepass"))
        if self.file:
            key.update(b"\xff%s\xff" % (self.detail or "auto").encode())  # UTF-8 has no 0xFF.
            try:
                key.update(attachments.read(Attachment(self.file))[1])
            except GramwayError as error:  # Its request will fail in the same way.
                key.update(error.message.encode())
        return key.digest()[:16]

    def attachments(self) -> list[Attachment]:
        return [Attachment(self.file, self.detail)] if self.file else []
