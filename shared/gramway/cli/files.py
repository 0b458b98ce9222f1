"""Check and read the files that users name."""

import difflib
import gzip
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import msgspec

from gramway import malformed
from gramway.attachments import Attachment, Detail, with_names
from gramway.cli.remote import ServerError
from gramway.errors import Code, GramwayError
from gramway.tables.json_lines import json_rows
from gramway.tables.source import Source, Text


def read_text(path: Path) -> str:
    """A file's text, or standard input's for "-". A name that ends in .gz is decompressed."""
    try:
        if path.suffix.lower() == ".gz":
            with gzip.open(path, "rt", encoding="utf-8-sig") as compressed:
                return compressed.read()
        with click.open_file(path, encoding="utf-8-sig") as file:
            return str(file.read())
    except UnicodeDecodeError:
        raise click.ClickException(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise click.ClickException(f"Can't read {path}: {error}") from None


def read_json(path: Path, kind: object = Any) -> Any:
    return decode_json(path, read_text(path), kind)


def decode_json(path: Path, text: str, kind: object) -> Any:
    try:
        return malformed.decode(text, kind)
    except malformed.JsonError as error:
        raise click.ClickException(f"{path}, {error}") from None
    except msgspec.ValidationError as error:
        raise click.ClickException(f"{path}: {error}.") from None
    except RecursionError:
        raise click.ClickException(f"{path}: It nests too deeply.") from None


def json_lines(path: Path) -> list[tuple[str, str]]:
    """The place and the text of each row of a file that `gramway.tables` would read as JSON."""
    text = Text(Source(path), None)
    for note in text.notes:
        warn(note)
    if rows := [(row.place, row.text) for row in json_rows(text)]:
        return rows
    raise click.ClickException(f"{path} has no rows.")


def attach(
    paths: Iterable[Path], detail: Detail | None, spell: Callable[[Attachment], dict[str, Any]]
) -> list[dict[str, Any]]:
    """Images and PDFs, as a request carries them."""
    try:
        return [spell(Attachment(path, detail)) for path in paths]
    except GramwayError as error:
        raise click.ClickException(error.message) from None


def check_output(output: Path, *inputs: Path | None) -> None:
    """Refuse an --output that would replace an input, become one, or fail once the work is done."""
    for path in filter(None, inputs):
        if output.exists() and path.exists() and output.samefile(path):
            raise click.UsageError(f"{output} is the input. Give another --output.")
        if path.is_dir() and output.resolve().is_relative_to(path.resolve()):
            raise click.UsageError(f"Put --output outside {path}, or it would be read as a row.")
    if not os.access(output.parent, os.W_OK):
        raise click.UsageError(f"Can't write in {output.parent}. Give another --output.")


class Keys:
    """Checks the keys of a file's rows, so that none is silently ignored."""

    def __init__(self, known: Collection[str], vital: Mapping[str, str] = {}) -> None:
        """`vital` is for the keys without which a row would give a wrong result.

        It maps each word that a user might write for such a key to the key itself.
        """
        self._meant = {key: key for key in known} | dict(vital)
        self._known, self._vital, self._warned = known, set(vital.values()), set[str]()

    def check(self, place: str, keys: Collection[str]) -> None:
        """Warn of each unknown key, or raise if it looks like a typo for a missing vital key."""
        for key in keys:
            if key in self._known:
                continue
            plain, hint = re.sub(r"\W+", "_", key.strip().lower()), ""
            close = difflib.get_close_matches(plain, self._meant, n=1, cutoff=0.8)
            if close and (meant := self._meant[close[0]]) not in keys:
                hint = f" Did you mean {meant!r}?"
                if meant in self._vital:
                    raise click.ClickException(f"{place}: There is no key {key!r}.{hint}")
            if key not in self._warned:
                self._warned.add(key)
                warn(f"{place}: The key {key!r} is not used, here or in later rows.{hint}")


def warn(message: str) -> None:
    click.echo(f"Warning: {message}", err=True)


@contextmanager
def blaming(place: str, *faults: type[Exception]) -> Iterator[None]:
    """Turn an error caused by the user's input into a message that starts with `place`."""
    faults += ValueError, RecursionError, msgspec.DecodeError, click.ClickException
    try:
        yield
    except faults as error:
        raise click.ClickException(f"{place}: {str(error).splitlines()[0]}") from None


@contextmanager
def blaming_constraint(path: Path | None) -> Iterator[None]:
    """Add the file's name to a gateway's error about the constraint that came from it."""
    try:
        yield
    except ServerError as error:
        if path and error.code == Code.INVALID_CONSTRAINT:
            raise click.ClickException(f"{path}: {error.message}") from None
        raise


@contextmanager
def blaming_attachment(paths: Sequence[Path]) -> Iterator[None]:
    try:
        yield
    except ServerError as error:
        named = ServerError(with_names(error.message, paths))
        named.code = error.code
        raise named from None
