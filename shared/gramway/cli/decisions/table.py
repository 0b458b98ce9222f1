"""Decide about each row of a file, and write the answers as a table."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from rich.console import Console
from rich.progress import track

from gramway.cli.decisions.inputs import Case
from gramway.client import Decision, Gramway
from gramway.errors import Code, GramwayError
from gramway.tables import check_writable, same_name, write_table

AT_ONCE = 8  # Requests, so that a worker's passes are full.

Cells = dict[str, Any]

# The faults that one row can cause. Any other would be the same for every row.
_OF_ONE_ROW = {Code.CONTEXT_LENGTH_EXCEEDED, Code.REQUEST_TOO_LARGE, Code.DEADLINE_EXCEEDED}


def decide_rows(
    model: Gramway, cases: Callable[[], Iterable[Case]], fields: Mapping[str, object], output: Path
) -> tuple[int, int]:
    """How many rows there were, and how many of them failed."""
    # This first pass also finds a fault in the file before any work is done.
    kept: dict[str, None] = {}
    added: dict[str, None] = {}
    count = failed = 0
    for case in cases():
        kept |= dict.fromkeys(case.cells)
        added |= dict.fromkeys(_columns(case.questions))
        count += 1
    check_writable(output, count)
    names = _distinct([*added, "error"], list(kept))
    columns = [*kept, *names.values()]

    def ask(case: Case) -> Cells:
        request: Any = {"state": None, "service_tier": "flex", **case.request, **fields}
        try:
            found = _cells(model.decide(**request), case.questions)
        except GramwayError as error:
            if error.code not in _OF_ONE_ROW and error.param != "state":
                raise click.ClickException(f"{case.place}: {error}") from None
            found = {"error": error.message}
        return {**case.cells, **{names[name]: value for name, value in found.items()}}

    def rows() -> Iterator[list[Any]]:
        nonlocal failed
        for row in track(_in_order(ask, cases()), "Deciding", count, console=Console(stderr=True)):
            failed += names["error"] in row
            yield [row.get(column) for column in columns]

    # The output is replaced whole, so a run that stops leaves no table that looks finished.
    with TemporaryDirectory(dir=output.parent, prefix=".") as folder:
        for note in write_table(unfinished := Path(folder, output.name), columns, rows()):
            click.echo(note, err=True)
        unfinished.replace(output)
    return count, failed


def _columns(questions: Mapping[str, Any]) -> Iterator[str]:
    for id, question in questions.items():
        yield id
        yield from (f"{id}.{name}" for name in _options(question).values())


def _cells(decisions: Mapping[str, Decision], questions: Mapping[str, Any]) -> Cells:
    cells: Cells = {}
    for id, decision in decisions.items():
        cells[id] = decision.value
        for key, name in _options(questions[id]).items():
            cells[f"{id}.{name}"] = decision.probabilities[key]
    return cells


def _options(question: object) -> dict[str, str]:
    """The keys of the probabilities that get a column, with the names of those."""
    match question:
        case {"type": "noul"}:
            return {"true": "probability"}
        case {"criteria": dict(options)}:
            return {key: key for key in options}
        case {"criteria": [*levels]}:
            return {str(level): str(level) for level in range(len(levels))}
    return {}  # The gateway will say what is wrong with it.


def _distinct(added: list[str], kept: list[str]) -> dict[str, str]:
    """The input may have a column of labels that is named as its question is."""
    if added.count("error") > 1:
        raise click.UsageError("The output has a column called error. Rename that question.")
    names = {}
    for name in added:
        names[name] = name
        while any(same_name(names[name], column) for column in kept):
            names[name] = f"decided.{names[name]}"
    return names


def _in_order(ask: Callable[[Case], Cells], cases: Iterable[Case]) -> Iterator[Cells]:
    """Unlike a pool's `map`, it reads only a few rows ahead."""
    pool, started = ThreadPoolExecutor(AT_ONCE), deque[Future[Cells]]()
    try:
        for case in cases:
            started.append(pool.submit(ask, case))
            if len(started) > 2 * AT_ONCE:
                yield started.popleft().result()
        yield from (future.result() for future in started)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
