"""One run of `extract`: check the whole input, answer what has no answer yet, write the table."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import click

from gramway.attachments import Detail
from gramway.cli.extract.extracting import Extracting
from gramway.cli.extract.truth import Truth
from gramway.cli.rows.asking import Model, ask
from gramway.cli.rows.output import ROWS_FAILED, replacing, tell
from gramway.cli.rows.prompts import Prompt
from gramway.cli.rows.resume import NOT_DONE, Plan, Resume, opened
from gramway.cli.rows.tasks import Task
from gramway.errors import SetupError
from gramway.tables import Row, Table, check_writable, write_table
from gramway.tables.answer import Answer
from gramway.tables.layout import Layout

EMPTY = Answer(error="There is no text to read.")


@dataclass(frozen=True)
class Run:
    table: Table
    limit: int | None
    prompt: Prompt
    detail: Detail | None
    extracting: Extracting
    model: Model
    layout: Layout
    truth: Truth | None
    output: Path
    overwrite: bool
    restart: bool

    def go(self) -> int:
        """Returns the exit status."""
        tell([*self.table.notes, *self.prompt.notes(), *self.layout.notes])
        with opened(self.output.with_name(f"{self.output.name}.resume")) as resume:
            self._check_output(resume)
            plan = self._plan(resume)
            status = ask(self.model, self.extracting.answers, resume, plan, self.restart)
            if status and not resume.has_answers:
                return status
            counts = self._write(resume)
        self._summarise(counts)
        return status or (ROWS_FAILED if counts["failed"] or counts["not done yet"] else 0)

    def _rows(self) -> Iterator[Row]:
        return islice(self.table, self.limit)

    def _task(self, row: Row) -> Task:
        return Task.of(row.place, *self.prompt.reading(row), self.detail)

    def _check_output(self, resume: Resume) -> None:
        if self.output.exists() and not self.overwrite and not resume.wrote(self.output):
            raise SetupError(
                f"{self.output} exists, and is not as this command left it. "
                "Move it, or add --overwrite to replace it."
            )

    def _plan(self, resume: Resume) -> Plan:
        contents = self._check_input()
        if self.restart:
            resume.forget()
        settings = {
            "schema": self.extracting.schema.spelling,
            "prompt": self.prompt.template,
            "system message": self.extracting.system or "",
            "model": self.model.name or "",
        }
        for name, value in settings.items():
            if resume.has_answers and resume.setting(name) != value:
                raise self._changed(f"The {name} has changed")
            resume.set(name, value)
        is_changed = resume.has_answers and resume.setting("input") != contents
        plan = resume.plan(map(self._task, self._rows()))
        if not plan.rows:
            raise SetupError(f"{self.table.name} has no rows below its header.")
        check_writable(self.output, plan.rows)
        if is_changed and not plan.known:
            raise self._changed("Every row of the input has changed")
        resume.set("input", contents)
        if plan.known:
            changed = "The input has changed. " if is_changed else ""
            tell([f"{changed}Rows answered in earlier runs: {plan.known:,} of {plan.rows:,}."])
        return plan

    def _check_input(self) -> str:
        """Read all the input, to raise any error before the long work starts. Returns its hash."""
        contents = hashlib.sha256()
        for row in self.table:
            contents.update(json.dumps(row.cells).encode())
            if self.table.file_of and (file := self.table.file_of(row)):
                with suppress(OSError, ValueError):  # Only that row will fail, later.
                    contents.update(b"%d %d" % (file.stat().st_size, file.stat().st_mtime_ns))
            if self.truth:
                self.truth.known(row)
        return contents.hexdigest()

    def _changed(self, what: str) -> SetupError:
        advice = "Add --restart to discard its answers, or give another --output."
        return SetupError(f"{what} since {self.output} was begun. {advice}")

    def _write(self, resume: Resume) -> Counter[str]:
        """Write the table, and return the number of rows of each kind."""
        counts: Counter[str] = Counter()

        def rows() -> Iterator[list[Any]]:
            for row in self._rows():
                answer = self._answer(resume, self._task(row))
                counts[kind := self._kind(answer)] += 1
                if kind == "failed" and counts[kind] <= 3:
                    tell([f"{row.place}: {answer.error}"])
                if self.truth and not answer.error:
                    self.truth.add(row, answer)
                yield self.layout.cells(row, answer)

        with replacing(self.output) as part:
            tell(write_table(part, self.layout.columns, rows()))
            self._check_output(resume)  # It may have been edited while the model worked.
            resume.note_output(part)
        return counts

    def _answer(self, resume: Resume, task: Task) -> Answer:
        answer = EMPTY if task.is_empty else resume.answer(task)
        return answer if answer.error else self.extracting.as_output(answer)

    def _kind(self, answer: Answer) -> str:
        if not answer.error:
            return "to review" if self.layout.review(answer) else "sure"
        return "empty" if answer is EMPTY else "not done yet" if answer is NOT_DONE else "failed"

    def _summarise(self, counts: Counter[str]) -> None:
        kinds = ["sure", "to review", "failed"]
        kinds += [kind for kind in ("empty", "not done yet") if counts[kind]]
        parts = ", ".join(f"{counts[kind]:,} {kind}" for kind in kinds)
        rows = "1 row" if counts.total() == 1 else f"{counts.total():,} rows"
        click.echo(f"Wrote {rows} to {self.output}: {parts}.")
        for line in self.truth.report() if self.truth else ():
            click.echo(line)
