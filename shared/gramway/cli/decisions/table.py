"""Decide about each row of a file, and write the answers as a table."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from typing import Any

import click
import msgspec

from gramway.attachments import Detail
from gramway.cli.decisions.inputs import Case
from gramway.cli.rows.asking import Model, ask
from gramway.cli.rows.output import ROWS_FAILED, replacing, tell
from gramway.cli.rows.resume import Plan, Resume, opened
from gramway.cli.rows.tasks import Task
from gramway.client import Failure, Gramway
from gramway.errors import GramwayError
from gramway.tables import check_writable, same_name, write_table
from gramway.tables.answer import Answer

Cells = dict[str, Any]


@dataclass(frozen=True)
class Run:
    cases: Callable[[], Iterable[Case]]
    detail: Detail | None
    fields: Mapping[str, object]  # Fields added to every request.
    model: Model
    served: list[str]  # The models that may answer.
    output: Path
    restart: bool

    def go(self) -> int:
        """Returns the exit status."""
        kept, added = self._check_input()
        with opened(self.output.with_name(f"{self.output.name}.decide.resume")) as resume:
            if status := ask(self.model, self._answers, resume, self._plan(resume), self.restart):
                return status
            count, failed = self._write(resume, kept, added)
            resume.forget()  # The worker may have another calibration by the next run.
        click.echo(f"Wrote {count} row{'s' * (count != 1)} to {self.output}.")
        tell([f"{failed} of them failed. The last column says why."] if failed else [])
        return ROWS_FAILED if failed else 0

    def _check_input(self) -> tuple[list[str], dict[str, str]]:
        """Read all the input, to raise any error before the work starts.

        Returns the input's columns, and the output's name for each column that is added.
        """
        kept: dict[str, None] = {}
        added: dict[str, None] = {}
        count = 0
        for case in self.cases():
            kept |= dict.fromkeys(case.cells)
            added |= dict.fromkeys(_columns(case.questions))
            count += 1
        check_writable(self.output, count)
        return list(kept), _distinct([*added, "error"], list(kept))

    def _plan(self, resume: Resume) -> Plan:
        settings = msgspec.json.encode([self.served, self.fields]).decode()
        is_changed = resume.has_answers and resume.setting("decide") != settings
        if is_changed:
            tell(["The model or the flags have changed, so every row is asked again."])
        if is_changed or self.restart:
            resume.forget()
        resume.set("decide", settings)
        plan = resume.plan(map(self._task, self.cases()))
        if plan.known:
            tell([f"Rows answered in earlier runs: {plan.known:,} of {plan.rows:,}."])
        return plan

    def _task(self, case: Case) -> Task:
        """Each field stays as the text of its JSON, so the gateway sees it as it was written."""
        texts = {name: _as_json(value) for name, value in case.request.items()}
        return Task.of(case.place, json.dumps(texts), case.file, self.detail)

    def _answers(self, gramway: Gramway, tasks: Iterator[Task]) -> Iterator[Answer]:
        tasks, ahead = tee(tasks)
        outcomes = gramway.decide_many(map(_request, ahead), **self.fields)
        for task in tasks:
            try:
                outcome = next(outcomes)
            except GramwayError as error:  # Each row may have questions of its own.
                raise GramwayError(error.code, f"{task.place}: {error}") from None
            if isinstance(outcome, Failure):
                yield Answer.failed(outcome.error)
            else:
                yield Answer({id: [each.value, each.probabilities] for id, each in outcome.items()})

    def _write(self, resume: Resume, kept: list[str], added: dict[str, str]) -> tuple[int, int]:
        """How many rows there were, and how many of them failed."""
        columns, count, failed = [*kept, *added.values()], 0, 0

        def rows() -> Iterator[list[Any]]:
            nonlocal count, failed
            for case in self.cases():
                answer = resume.answer(self._task(case))
                count, failed = count + 1, failed + bool(answer.error)
                found = _cells(answer, case.questions)
                row = {**case.cells, **{added[name]: value for name, value in found.items()}}
                yield [row.get(column) for column in columns]

        with replacing(self.output) as part:
            tell(write_table(part, columns, rows()))
        return count, failed


def _as_json(value: object) -> str:
    return bytes(value).decode() if isinstance(value, msgspec.Raw) else json.dumps(value)


def _request(task: Task) -> dict[str, Any]:
    texts = json.loads(task.text)
    request: dict[str, Any] = {name: msgspec.Raw(text) for name, text in texts.items()}
    if task.file:
        request["state"] = [*task.attachments(), request["state"]]
    return request


def _columns(questions: Mapping[str, Any]) -> Iterator[str]:
    for id, question in questions.items():
        yield id
        yield from (f"{id}.{name}" for name in _options(question).values())


def _cells(answer: Answer, questions: Mapping[str, Any]) -> Cells:
    if answer.error:
        return {"error": answer.error}
    cells: Cells = {}
    for id, (value, probabilities) in answer.value.items():
        cells[id] = value
        for key, name in _options(questions[id]).items():
            cells[f"{id}.{name}"] = probabilities[key]
    return cells


def _options(question: object) -> dict[str, str]:
    """For each probability that gets a column, its key and the suffix of the column's name."""
    match question:
        case {"type": "noul"}:
            return {"true": "probability"}
        case {"criteria": dict(options)}:
            return {key: key for key in options}
        case {"criteria": [*levels]}:
            return {str(level): str(level) for level in range(len(levels))}
    return {}  # The gateway will say what is wrong with it.


def _distinct(added: list[str], kept: list[str]) -> dict[str, str]:
    """Rename added columns that clash with the input's, as a column of labels often does."""
    if added.count("error") > 1:
        raise click.UsageError("The output has a column called error. Rename that question.")
    names = {}
    for name in added:
        names[name] = name
        while any(same_name(names[name], column) for column in kept):
            names[name] = f"decided.{names[name]}"
    return names
