"""Read the labelled rows of a file."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from gramway.attachments import Attachment
from gramway.cli.decisions.examples import Row
from gramway.cli.decisions.inputs import Case, Inputs, requests_in
from gramway.cli.decisions.labels import numbered_levels, read_labels
from gramway.cli.files import blaming, warn

_LABEL_COLUMNS = ("label", "labels")


def read_rows(path: Path, inputs: Inputs, label_flags: Sequence[str]) -> list[Row]:
    rows, unlabelled = [], defaultdict(list)
    for case in _cases(path, inputs, label_flags):
        with blaming(case.place):
            labels = read_labels(case.questions, case.labels)
        for id in case.questions:
            if all(label.id != id for label in labels):
                unlabelled[id].append(case.place)
        if labels:
            files = [Attachment(case.file, inputs.detail)] if case.file else []
            rows.append(Row(case.place, case.request, labels, files))
    if not rows:
        raise click.ClickException(f"{path} has no labels.")
    for id, places in unlabelled.items():
        count = f"{len(places)} rows have" if len(places) > 1 else "1 row has"
        warn(f"{count} no label for {id!r}. The first is {places[0]}.")
    return rows


def _cases(path: Path, inputs: Inputs, label_flags: Sequence[str]) -> Iterator[Case]:
    if not (questions := inputs.asked()):
        if label_flags:
            raise click.UsageError("Give --label with --questions or --ask.")
        return _with_numbered_levels(requests_in(path, labelled=True))
    given = dict(_question_and_column(text, questions) for text in label_flags)
    usual = _LABEL_COLUMNS if len(questions) == 1 else ()
    names = {id: [given[id]] if id in given else [id, *usual] for id in questions}
    table = inputs.table(path, [name for own in names.values() for name in own])
    columns = {id: table.column(name) for id, name in given.items()}
    for id, own in names.items():
        if column := next(filter(None, map(table.find, own)), None):
            columns[id] = column
    if not columns:
        raise click.UsageError(
            f"Say with --label where the labels are. {table.name} has "
            f"{', '.join(map(repr, table.columns))}."
        )
    return inputs.cases(table, questions, columns)()


def _with_numbered_levels(cases: Iterator[Case]) -> Iterator[Case]:
    """Let a file of requests give a level's index as text, with a warning. A table may not."""
    warned = set()
    for case in cases:
        numbered = numbered_levels(case.questions, case.labels)
        for id in [id for id in numbered if id not in warned]:
            warned.add(id)
            warn(
                f"{case.place}: No level of {id!r} is called {case.labels[id]!r}, so that label is "
                "read as a level's number, counted from 0. A label that is a level's name still "
                "means that level. Give every label as a name."
            )
        yield case._replace(labels={**case.labels, **numbered})


def _question_and_column(text: str, questions: Mapping[str, Any]) -> tuple[str, str]:
    for id in questions:
        if text.startswith(f"{id}="):
            return id, text.removeprefix(f"{id}=")
    if len(questions) == 1:
        return next(iter(questions)), text
    names = ", ".join(map(repr, questions))
    raise click.UsageError(f"Write --label as QUESTION=COLUMN. The questions are {names}.")
