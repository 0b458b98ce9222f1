"""The file beside the output that saves each answer as it comes, so that a run can resume.

It is an SQLite database. An answer's key is a hash of everything that the model read, so it can't
be given to the wrong row, however the input has been sorted or edited.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from gramway.cli.rows.output import output_room
from gramway.cli.rows.tasks import Task
from gramway.disk import DiskFullError, lack_of_room, temporary_room
from gramway.errors import SetupError
from gramway.tables.answer import Answer

VERSION = 1
_APPLICATION = int.from_bytes(b"Grmw")
_TABLES = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE answers (key BLOB PRIMARY KEY, failed INTEGER, answer TEXT);
CREATE TABLE outputs (hash TEXT PRIMARY KEY);
COMMIT;
"""

NOT_DONE = Answer(error="Not done yet: the run was stopped before this row, or its file changed.")


class Plan(NamedTuple):
    rows: int
    known: int  # Rows that have an answer from an earlier run.
    tasks: int  # Distinct tasks that still need an answer.


class Resume:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute

    @property
    def has_answers(self) -> bool:
        return bool(self._run("SELECT 1 FROM answers WHERE NOT failed").fetchone())

    def forget(self) -> None:
        self._run("DELETE FROM answers")

    def setting(self, name: str) -> str | None:
        found = self._run("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
        return found[0] if found else None

    def set(self, name: str, value: str) -> None:
        self._run("REPLACE INTO settings VALUES (?, ?)", (name, value))

    def plan(self, tasks: Iterable[Task]) -> Plan:
        """Queue the tasks that have no answer yet, including those that failed before."""
        self._run("CREATE TEMP TABLE waiting (key BLOB UNIQUE, task TEXT)")
        rows = known = waiting = 0
        self._run("BEGIN")
        for task in tasks:
            rows += 1
            key = task.key()
            if self._run("SELECT 1 FROM answers WHERE key = ? AND NOT failed", (key,)).fetchone():
                known += 1
            elif not task.is_empty:
                insert = "INSERT OR IGNORE INTO waiting VALUES (?, ?)"
                waiting += self._run(insert, (key, json.dumps(task))).rowcount
        self._run("COMMIT")
        return Plan(rows, known, waiting)

    def waiting(self, count: int) -> Iterator[tuple[bytes, Task]]:
        """The queued tasks, as (key, task)."""
        for number in range(1, count + 1):
            key, task = self._run("SELECT * FROM waiting WHERE rowid = ?", (number,)).fetchone()
            yield key, Task(*json.loads(task))

    def keep(self, key: bytes, answer: Answer) -> None:
        row = key, bool(answer.error), json.dumps(answer._asdict())
        self._run("REPLACE INTO answers VALUES (?, ?, ?)", row)

    def answer(self, task: Task) -> Answer:
        found = self._run("SELECT answer FROM answers WHERE key = ?", (task.key(),)).fetchone()
        return Answer(**json.loads(found[0])) if found else NOT_DONE

    def note_output(self, path: Path) -> None:
        self._run("REPLACE INTO outputs VALUES (?)", (_file_hash(path),))

    def wrote(self, path: Path) -> bool:
        """Whether the file is just as an earlier run left it."""
        found = self._run("SELECT 1 FROM outputs WHERE hash = ?", (_file_hash(path),))
        return bool(found.fetchone())

    @property
    def is_empty(self) -> bool:
        return not self._run("SELECT 1 FROM answers UNION ALL SELECT 1 FROM outputs").fetchone()


@contextmanager
def opened(path: Path) -> Iterator[Resume]:
    """Open a resume file and lock it against other runs. It is deleted if nothing was saved."""
    is_empty = False
    try:
        with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as database:
            _prepare(database, path)
            resume = Resume(database)
            try:
                yield resume
            finally:
                is_empty = resume.is_empty
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise SetupError(f"Another run is using {path}. Wait for it, or stop it.") from None
        work = f"keep answers in {path}"
        if lack := lack_of_room(error, work, output_room(path), temporary_room()):
            raise DiskFullError(f"{lack} The same command then goes on from there.") from None
        raise SetupError(f"Can't keep answers in {path}: {error}.") from None
    finally:
        if is_empty:
            path.unlink()


def _prepare(database: sqlite3.Connection, path: Path) -> None:
    def pragma(text: str) -> Any:
        return (database.execute(f"PRAGMA {text}").fetchone() or [None])[0]

    pragma("locking_mode = EXCLUSIVE")
    if not pragma("page_count"):
        database.executescript(_TABLES)
    if pragma("application_id") != _APPLICATION:
        raise SetupError(f"{path} is not Gramway's. Move it, or give another --output.")
    if (version := pragma("user_version")) != VERSION:
        raise SetupError(f"{path} has format {version}, which needs a newer Gramway.")
    # With these, a saved answer survives a crash of this process, yet no row waits for an fsync.
    pragma("journal_mode = WAL")
    pragma("synchronous = NORMAL")


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
