"""Read the files that users give."""

import difflib
import gzip
import re
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import msgspec

from gramway import malformed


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
    return _decode(path, read_text(path), kind)


def json_lines(path: Path) -> list[tuple[str, str]]:
    """Each line that isn't blank, after the name of its place. The file may instead be one JSON
    value, or an array of rows."""
    text = read_text(path)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines or (_one_on_each_line([line for _, line in lines[:2]]) and not _is_json(text)):
        for number, line in lines:
            _decode(path, line, first_line=number)
        rows = [(f"{path}, line {number}", line) for number, line in lines]
    elif text.lstrip().startswith("["):
        items = _decode(path, text, list[msgspec.Raw])
        rows = [(f"{path}, row {n}", bytes(item).decode()) for n, item in enumerate(items, 1)]
    else:
        _decode(path, text)
        rows = [(str(path), text)]
    if rows:
        return rows
    raise click.ClickException(f"{path} has no rows.")


class Keys:
    """Holds a file's rows to the keys that they may have, so that none is dropped in silence."""

    def __init__(self, known: Collection[str], vital: Mapping[str, str] = {}) -> None:
        """`vital` maps words to the key that they probably mean, where a row that lacks that key
        would give a wrong result."""
        self._meant = {key: key for key in known} | dict(vital)
        self._known, self._vital, self._warned = known, set(vital.values()), set[str]()

    def check(self, place: str, keys: Collection[str]) -> None:
        """A slip for a missing vital key is an error, and any other unknown key a warning."""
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
    """Report a fault in the user's input, with where it is."""
    faults += ValueError, RecursionError, msgspec.DecodeError, click.ClickException
    try:
        yield
    except faults as error:
        raise click.ClickException(f"{place}: {str(error).splitlines()[0]}") from None


@contextmanager
def blaming_constraint(path: Path | None) -> Iterator[None]:
    """A gateway says where in a constraint a fault is. This adds which file that came from."""
    try:
        yield
    except click.ClickException as error:
        if path and error.message.startswith("The constraint is invalid at"):
            raise click.ClickException(f"{path}: {error.message}") from None
        raise


def _one_on_each_line(opening: list[str]) -> bool:
    """By the first two lines, either of which may be the broken one."""
    first, *second = (line.strip() for line in opening)
    if not second or not first.startswith("{"):
        return False
    return _is_json(first) or opening[1].startswith("{")


def _is_json(text: str) -> bool:
    try:
        return bool(msgspec.json.decode(text, type=msgspec.Raw))
    except (msgspec.DecodeError, RecursionError):
        return False


def _decode(path: Path, text: str, kind: object = msgspec.Raw, first_line: int = 1) -> Any:
    try:
        return malformed.decode(text, kind, first_line)
    except malformed.JsonError as error:
        raise click.ClickException(f"{path}, {error}") from None
    except msgspec.ValidationError as error:
        raise click.ClickException(f"{path}: {error}.") from None
    except RecursionError:
        raise click.ClickException(f"{path}, line {first_line}: It nests too deeply.") from None
