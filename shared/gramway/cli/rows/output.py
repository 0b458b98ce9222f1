"""What a run leaves: its table, its notes and its exit status."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from gramway.disk import DiskFullError, Room, naming_a_full_disk, temporary_room
from gramway.errors import SetupError

STOPPED, ROWS_FAILED, INTERRUPTED = 1, 3, 130  # Exit statuses. Click uses 2 for usage errors.


def output_room(output: Path) -> Room:
    return Room(output.parent, "--output")


@contextmanager
def replacing(output: Path) -> Iterator[Path]:
    """Yield a temporary file that then replaces `output`, so that it is never half written."""
    part = output.with_name(f".{output.name}.part{output.suffix}")
    advice = "The answers are kept, so run the command again once it can be written."
    try:
        # A workbook's rows go to a temporary file first.
        with naming_a_full_disk(f"write {output}", output_room(output), temporary_room()):
            yield part
        part.replace(output)
    except DiskFullError as error:
        raise DiskFullError(f"{error} {advice}") from None
    except OSError as error:
        raise SetupError(f"Can't write {output}: {error.strerror}. {advice}") from None
    finally:
        part.unlink(missing_ok=True)


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(note, err=True)
