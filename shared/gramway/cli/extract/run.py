"""One run of `extract`: check the whole input, answer what has no answer yet, write the table."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import click

from gramway.cli.extract.asking import Model, ask
from gramway.cli.extract.layout import Layout
from gramway.cli.extract.prompts import Prompt
from gramway.cli.extract.resume import Answer, Plan, Resume, opened
from gramway.cli.extract.schemas import Schema
from gramway.cli.extract.truth import Truth
from gramway.errors import GramwayError, SetupError
from gramway.tables import Row, Table, check_writable, write_table

STOPPED, ROWS_FAILED, INTERRUPTED = 1, 3, 130  # Exit statuses. Click takes 2.

EMPTY = Answer(error="There is no text to read.")
NOT_DONE = Answer(error="Not done yet: the run was stopped before this row.")


@dataclass(frozen=True)
class Run:
    table: Table
    limit: int | None
    prompt: Prompt
    schema: Schema
    model: Model
    system: str | None
    max_tokens: int
    layout: Layout
    truth: Truth | None
    output: Path
    overwrite: bool
    restart: bool

    def go(self) -> int:
        """Returns the exit status."""
        _tell([*self.table.notes, *self.layout.notes])
        with opened(self.output.with_name(f"{self.output.name}.resume")) as resume:
            self._check_output(resume)
            plan = self._plan(resume)
            status = self._ask(resume, plan) if plan.texts else 0
            if status and not resume.has_answers:
                return status
            counts = self._write(resume)
        self._summarise(counts)
        return status or (ROWS_FAILED if counts["failed"] or counts["not done yet"] else 0)

    def _rows(self) -> Iterator[Row]:
        return islice(self.table, self.limit)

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
            "schema": self.schema.spelling,
            "prompt": self.prompt.template,
            "system message": self.system or "",
            "model": self.model.name,
        }
        for name, value in settings.items():
            if resume.has_answers and resume.setting(name) != value:
                raise self._changed(f"The {name} has changed")
            resume.set(name, value)
        is_changed = resume.has_answers and resume.setting("input") != contents
        plan = resume.plan(map(self.prompt.text, self._rows()))
        if not plan.rows:
            raise SetupError(f"{self.table.name} has no rows below its header.")
        check_writable(self.output, plan.rows)
        if is_changed and not plan.known:
            raise self._changed("Every row of the input has changed")
        resume.set("input", contents)
        if plan.known:
            changed = "The input has changed. " if is_changed else ""
            _tell([f"{changed}Rows answered in earlier runs: {plan.known:,} of {plan.rows:,}."])
        return plan

    def _check_input(self) -> str:
        """Meet every fault before the model's hours of work. Returns a hash of all the cells."""
        contents = hashlib.sha256()
        for row in self.table:
            contents.update(json.dumps(row.cells).encode())
            if self.truth:
                self.truth.known(row)
        return contents.hexdigest()

    def _changed(self, what: str) -> SetupError:
        advice = "Add --restart to discard its answers, or give another --output."
        return SetupError(f"{what} since {self.output} was begun. {advice}")

    def _ask(self, resume: Resume, plan: Plan) -> int:
        fields = {"system": self.system, "max_tokens": self.max_tokens}
        again = "again without --restart" if self.restart else "again"
        try:
            ask(self.model, self.schema, resume, plan, **fields)
        except KeyboardInterrupt:
            _tell([f"Interrupted. To go on, run the command {again}."])
            return INTERRUPTED
        except (GramwayError, ConnectionError) as error:
            _tell([f"Error: {error}"])
            if resume.has_answers:
                _tell([f"The answers so far are kept. To go on, run the command {again}."])
            return STOPPED
        return 0

    def _write(self, resume: Resume) -> Counter[str]:
        """The output is replaced whole, so it is never half written. Returns counts of rows."""
        counts: Counter[str] = Counter()

        def rows() -> Iterator[list[Any]]:
            for row in self._rows():
                text = self.prompt.text(row)
                answer = self._answer(resume, text)
                counts[kind := self._kind(answer)] += 1
                if kind == "failed" and counts[kind] <= 3:
                    _tell([f"{row.place}: {answer.error}"])
                if self.truth and not answer.error:
                    self.truth.add(row, answer)
                yield self.layout.cells(row, answer)

        part = self.output.with_name(f".{self.output.name}.part{self.output.suffix}")
        try:
            _tell(write_table(part, self.layout.columns, rows()))
            self._check_output(resume)  # It may have been edited while the model worked.
            resume.note_output(part)
            part.replace(self.output)
        except OSError as error:
            advice = "The answers are kept, so run the command again once it can be written."
            raise SetupError(f"Can't write {self.output}: {error.strerror}. {advice}") from None
        finally:
            part.unlink(missing_ok=True)
        return counts

    def _answer(self, resume: Resume, text: str) -> Answer:
        if not text:
            return EMPTY
        if not (kept := resume.answer(text)):
            return NOT_DONE
        rename = self.schema.output_pointer
        return kept._replace(confidence={rename(at): p for at, p in kept.confidence.items()})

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


def _tell(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(note, err=True)
