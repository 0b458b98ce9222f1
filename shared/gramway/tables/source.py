"""A file that can be read more than once, as bytes or as text."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, cast

import chardet

from gramway.errors import SetupError

# The encodings that Excel and Notepad save in. Keeping the list short improves the guesses.
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"),
    *("cp874", "cp932", "cp949", "gb18030", "big5", *(f"cp{page}" for page in range(1250, 1258))),
]


class NotTextError(SetupError):
    pass


class Source:
    """The path "-" is standard input. A name that ends in .gz is decompressed.

    With `content`, no file is opened: the path is only a name for messages.
    """

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.name = str(path)
        self._path = path
        self._compressed = path.suffix.lower() == ".gz"
        self.suffix = (path.with_suffix("") if self._compressed else path).suffix.lower()
        self._piped = None  # A pipe's content, which is kept since a pipe can be read only once.
        if content is not None:
            self._piped, self._compressed = content, False
        elif self.name == "-":
            self._piped = sys.stdin.buffer.read()
        elif not path.is_file():
            with self.open() as pipe:
                self._piped, self._compressed = pipe.read(), False

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self._path.open("rb") if self._piped is None else io.BytesIO(self._piped) as file:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if self._compressed else file
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise SetupError(f"Can't read {self.name}: {cause}.") from None


class Text:
    """A source's lines. Each ends in \\n, whatever the file has."""

    def __init__(self, source: Source, encoding: str | None) -> None:
        self.name = source.name
        self._source = source
        try:
            self._encoding = codecs.lookup(encoding or guess_encoding(source)).name
            "".encode(self._encoding)  # This refuses a codec that isn't for text, such as hex.
        except LookupError:
            raise SetupError(f"There is no encoding called {encoding}.") from None
        self.notes = []
        if not encoding and not self._encoding.startswith("utf"):
            self.notes.append(
                f"{self.name} is not UTF-8, so it was read as {self._encoding}. "
                "If letters look wrong, save it as UTF-8 or give --encoding."
            )

    def __iter__(self) -> Iterator[str]:
        with self._source.open() as file:
            lines = io.TextIOWrapper(file, self._encoding, errors="surrogateescape")
            try:
                for number, line in enumerate(lines, 1):
                    yield self._checked(line.removeprefix("\ufeff"), number)
            except UnicodeError:
                raise SetupError(f"{self.name} is not {self._encoding} throughout.") from None

    def _checked(self, line: str, number: int) -> str:
        """Refuse a line with bad bytes. The decoder could too, but wouldn't say which line."""
        try:
            line.encode()
        except UnicodeEncodeError:
            raise SetupError(
                f"{self.name}, line {number}: this is not {self._encoding}. Save the file as UTF-8."
            ) from None
        return line


def guess_encoding(source: Source) -> str:
    """Plain ASCII says nothing about an encoding, so the guess is made from the other lines."""
    with source.open() as file:
        sample = file.read(4096)
        if b"\0" not in sample:  # A NUL suggests UTF-16, which can't be split into lines as bytes.
            file.seek(0)
            sample = b"".join(islice((line for line in file if not line.isascii()), 1000))
    guess = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] if sample else "utf-8"
    if guess is None:
        raise NotTextError(f"{source.name} is not text: it holds binary data.")
    return guess
