"""Sort a batch's rows before it runs, and its results afterwards.

Both go through a temporary SQLite database on disk, so memory doesn't grow with the batch.
"""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from gramway.bus.catalog import new_id
from gramway.errors import Code, GramwayError
from gramway.limits import RequestLimits
from gramway_gateway.batches import lines
from gramway_gateway.batches.record import Problem, Result, Row
from gramway_gateway.files.record import Draft
from gramway_gateway.refusals import invalid
from gramway_gateway.storage import CHUNK, Storage, draft_name

_THREADS = ThreadPoolExecutor(2, "sorting")

T = TypeVar("T")


class Sorted(NamedTuple):
    total: int
    model: str | None  # If all rows name the same one.


class _Outcome(Struct):
    """The fields of a `Result` that decide its file and its position there."""

    line: int
    error: Problem | None


class Sorting:
    def __init__(self, storage: Storage, limits: RequestLimits) -> None:
        self._storage, self._limits = storage, limits
        self._abandoned = threading.Event()

    async def rows(self, input: str, endpoint: str, name: str) -> Sorted:
        """Write the input's rows to `name`, with those whose prompts begin alike together."""
        return await self._run(lambda database: self._sort_rows(database, input, endpoint, name))

    async def results(
        self, saved: list[str], rows: str, unfinished: Problem | None
    ) -> tuple[Draft, Draft]:
        """Write the output and the errors, in the input's order. Each row is in one of them."""
        return await self._run(lambda db: self._sort_results(db, saved, rows, unfinished))

    def pages(self, name: str) -> Iterator[list[Row]]:
        """The sorted rows. It blocks."""
        with self._storage.reading(name) as file:
            while page := file.readlines(CHUNK // 4):
                yield [msgspec.json.decode(line, type=Row) for line in page]

    def _sort_rows(
        self, database: sqlite3.Connection, input: str, endpoint: str, name: str
    ) -> Sorted:
        database.execute("CREATE TABLE rows (line INTEGER PRIMARY KEY, id UNIQUE, key, data)")
        longest, most = self._limits.max_body_bytes, self._limits.max_batch_rows
        total, models = 0, set[str | None]()
        with self._storage.reading(input) as file:
            for number, line in self._while_wanted(lines.numbered(file, longest)):
                if not line:
                    continue
                if (total := total + 1) > most:
                    message = f"The file has over {most:,} requests (--max-batch-rows)."
                    raise GramwayError(Code.LIMIT_EXCEEDED, message, "input_file_id")
                row, key = lines.checked(number, line, endpoint, longest)
                row = _unless_repeated(database, row)
                values = number, row.custom_id, key, msgspec.json.encode(row)
                database.execute("INSERT INTO rows VALUES (?, ?, ?, ?)", values)
                if not row.problem and len(models) < 2:
                    models.add(row.model)
        if not total:
            raise invalid("input_file_id", "names a file with no requests")
        self._write(name, database.execute("SELECT data FROM rows ORDER BY key, line"))
        return Sorted(total, models.pop() if len(models) == 1 else None)

    def _sort_results(
        self, database: sqlite3.Connection, saved: list[str], rows: str, unfinished: Problem | None
    ) -> tuple[Draft, Draft]:
        database.execute("CREATE TABLE results (line INTEGER PRIMARY KEY, failed, data)")
        add = "INSERT OR IGNORE INTO results VALUES (?, ?, ?)"
        for name in self._while_wanted(saved):
            with self._storage.reading(name) as file:
                for line in file:
                    outcome = msgspec.json.decode(line, type=_Outcome)
                    database.execute(add, (outcome.line, bool(outcome.error), line.rstrip()))
        if unfinished:
            for row in (row for page in self._while_wanted(self.pages(rows)) for row in page):
                error = row.problem or msgspec.structs.replace(unfinished, line=row.line)
                database.execute(add, (row.line, True, msgspec.json.encode(not_run(row, error))))

        def write(failed: bool, filename: str) -> Draft:
            query, name = "SELECT data FROM results WHERE failed = ? ORDER BY line", draft_name()
            return Draft(name, self._write(name, database.execute(query, [failed])), filename)

        return write(False, "output.jsonl"), write(True, "error.jsonl")

    def _write(self, name: str, found: Iterable[tuple[bytes]]) -> int:
        with self._storage.writing(name) as file:
            return sum(file.write(data + b"\n") for (data,) in self._while_wanted(found))

    def _while_wanted(self, items: Iterable[T]) -> Iterator[T]:
        """Yield items until the run is abandoned. A thread can't be cancelled, so it must check."""
        for item in items:
            if self._abandoned.is_set():
                raise asyncio.CancelledError
            yield item

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def run() -> T:
            with closing(sqlite3.connect("")) as database:
                return work(database)

        try:
            return await asyncio.get_running_loop().run_in_executor(_THREADS, run)
        except asyncio.CancelledError:
            self._abandoned.set()
            raise


def not_run(row: Row, error: Problem) -> Result:
    return Result(new_id("batch_req_"), row.custom_id, row.line, None, error)


def _unless_repeated(database: sqlite3.Connection, row: Row) -> Row:
    """Fail a row whose `custom_id` is a repeat, and drop the id so that it appears only once."""
    earlier = database.execute("SELECT line FROM rows WHERE id = ?", [row.custom_id]).fetchone()
    if not earlier:
        return row
    error = invalid("custom_id", f"is the same as on line {earlier[0]}")
    return Row(row.line, None, problem=lines.problem(error, row.line))
