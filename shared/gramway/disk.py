"""Say that a disk is full: in which folder, how much is needed, and which setting moves it."""

import errno
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gramway.errors import SetupError
from gramway.units import amount

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
# Child processes and native libraries report a full disk only as text, so these phrases are looked
# for. The last two are numpy's and SQLite's.
_WORDS = (*map(os.strerror, _NO_ROOM), "Not enough free space", "database or disk is full")
_TRIAL_BYTES = 1 << 18


class DiskFullError(SetupError):
    pass


@dataclass(frozen=True)
class Room:
    """The space that a piece of work takes in one folder, which need not exist yet."""

    folder: Path
    setting: str  # The flag or variable that moves the folder.
    size: int = 0  # The bytes that the work needs, or 0 if that is unknown.

    @property
    def free(self) -> int:
        return shutil.disk_usage(self.nearest).free

    @property
    def nearest(self) -> Path:
        """The folder if it exists, or else its nearest parent that does."""
        folder = self.folder.absolute()
        return next(each for each in (folder, *folder.parents) if os.path.isdir(each))  # noqa: PTH112 (it never raises)

    def is_full(self) -> bool:
        """Try a small write, since the free space shows neither a quota nor a lack of inodes."""
        try:
            with tempfile.TemporaryFile(dir=self.nearest) as file:
                file.write(bytes(_TRIAL_BYTES))
        except OSError as error:
            return error.errno in _NO_ROOM
        return False


def temporary_room() -> Room:
    try:
        return Room(Path(tempfile.gettempdir()), "TMPDIR")
    except FileNotFoundError:  # Python found none that it can write to.
        return Room(Path(os.environ.get("TMPDIR") or "/tmp"), "TMPDIR")


def require(work: str, *rooms: Room) -> None:
    """Raise `DiskFullError` if the rooms don't fit on their disks.

    `work` completes the sentence "There is no room to ...".
    """
    by_disk = defaultdict(list)
    for room in rooms:
        # Some network file systems give 0 for both their size and their free space.
        if room.size > 0 and shutil.disk_usage(room.nearest).total > 0:
            by_disk[room.nearest.stat().st_dev].append(room)
    for together in by_disk.values():
        if sum(room.size for room in together) > together[0].free:
            raise DiskFullError(_message(work, together, together[0].free))


def lack_of_room(error: Exception | str, work: str, *rooms: Room) -> str | None:
    """The message to show if a full disk caused `error`, or else None.

    Call it before deleting what was written, while the disk is still full. Pass first the room that
    is likeliest to have filled.
    """
    full = next(filter(Room.is_full, rooms), None)
    if full or any(words in str(error) for words in _WORDS):
        return _message(work, [full or rooms[0]], None)
    return None


@contextmanager
def naming_a_full_disk(work: str, *rooms: Room) -> Iterator[None]:
    """Turn an error that a full disk caused into a `DiskFullError`.

    Libraries report a full disk in their own words, such as "basic_ios::clear: iostream error".
    """
    try:
        yield
    except DiskFullError:
        raise
    except Exception as error:
        if message := lack_of_room(error, work, *rooms):
            raise DiskFullError(message) from None
        raise


@contextmanager
def scratch_folder(work: str, room: Room, inside: Path | None = None) -> Iterator[Path]:
    """A temporary folder. After an error, the disk is checked before the folder is deleted."""
    with (
        naming_a_full_disk(work, room),
        tempfile.TemporaryDirectory(prefix="tmp-gramway-", dir=inside) as folder,
        naming_a_full_disk(work, room),
    ):
        yield Path(folder)


def _message(work: str, rooms: list[Room], free_before: int | None) -> str:
    folders = " and ".join(str(room.folder.absolute()) for room in rooms)
    settings = " or ".join(room.setting for room in rooms)
    needed = sum(room.size for room in rooms)
    if free_before is None:
        state = f"the disk or quota of {folders} filled up, and has {_amount(rooms[0].free)} free"
    else:
        state = f"the disk of {folders} has {_amount(free_before)} free"
    need = f" It needs {_amount(needed)}." if needed else ""
    return f"There is no room to {work}: {state}.{need} Make room, or move it with {settings}."


def _amount(size: int) -> str:
    return amount(size) if size >= 1e7 else f"{size / 1e3:,.0f} kB"
