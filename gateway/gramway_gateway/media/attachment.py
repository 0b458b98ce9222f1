"""An image or a PDF as a request gives it, whatever the API, and the turn that holds it."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from gramway.protocol import Image, Turn


class FileId(Struct, frozen=True):
    """Names an uploaded file."""

    id: str


class Attachment(Struct, frozen=True):
    """An image or a PDF. Which of the two is found from its bytes."""

    source: bytes | str | FileId  # A string is a data URL, plain base64, or an http(s) URL.
    place: str  # The field that holds it, as in "messages[0].content[1]".
    low_detail: bool = False


class Unread(Turn, frozen=True):
    """A turn whose attachments aren't decoded yet. `Reader.job` turns it into a plain `Turn`."""

    given: tuple[str | Attachment, ...] = ()
    separator: str = ""

    @property
    def attachments(self) -> list[Attachment]:
        return [part for part in self.given if isinstance(part, Attachment)]

    def read(self, parts: Iterable[str | Image]) -> Turn:
        fields = {name: getattr(self, name) for name in Turn.__struct_fields__}
        return replace(Turn(**fields), content=_joined(parts, self.separator))


def with_parts(turn: Turn, parts: Sequence[str | Attachment], separator: str = "\n") -> Turn:
    """The turn with this content. The separator goes between texts, and not beside an image."""
    texts = [part for part in parts if isinstance(part, str)]
    turn = replace(turn, content=separator.join(texts))
    if len(texts) == len(parts):
        return turn
    return Unread(**asdict(turn), given=tuple(parts), separator=separator)


def _joined(parts: Iterable[str | Image], separator: str) -> str | tuple[str | Image, ...]:
    joined: list[str | Image] = []
    texts: list[str] = []
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
        else:
            joined += separator.join(texts), part
            texts = []
    last = separator.join(texts)
    return tuple(part for part in (*joined, last) if part != "") if joined else last
