"""The flags that say what to ask, and the requests that they make of a file's rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from gramway.attachments import Detail
from gramway.cli.decisions.client import read_requests
from gramway.cli.files import blaming, read_json, warn
from gramway.cli.options import FILE, flag
from gramway.cli.rows import flags
from gramway.cli.rows.output import tell
from gramway.cli.rows.prompts import Prompt, names_in, template_for
from gramway.tables import Table, as_text, is_single_file, read_table, same_name

INPUT = click.Path(exists=True, allow_dash=True, path_type=Path)
FLAGS = [
    flag("--questions", "A JSON file of questions to ask. They replace any in FILE.", type=FILE),
    flag("--ask", "One question to ask. With no --choice or --level, its answer is yes or no."),
    flag("--choice", "An option for --ask. Repeat it for each.", multiple=True),
    flag(
        "--multiple",
        "Let any number of the --choice options apply, rather than exactly one.",
        is_flag=True,
    ),
    flag(
        "--level",
        "A level of the scale on which --ask rates the text. Repeat it for each, from the lowest.",
        multiple=True,
    ),
    flag(
        "--column",
        "The column with the text that the questions are about. Repeat it for several.  "
        "[default: the column called state or text]",
        multiple=True,
    ),
    flag(
        "--prompt",
        "A template for that text, as in 'Ticket: {text}'. Each {column} is replaced by the "
        "row's cell.",
    ),
    flag("--sheet", "A workbook's sheet.  [default: the one with the table]"),
    flag("--encoding", "A table's encoding, such as cp1252.  [default: guessed]"),
    flags.FILE_COLUMN,
    flags.DETAIL,
]

_STATE_COLUMNS = ("state", "text")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls")


class Case(NamedTuple):
    """One row of a file."""

    place: str
    request: Mapping[str, object]
    questions: Mapping[str, Any]
    labels: Mapping[str, object]
    cells: Mapping[str, Any]
    file: Path | None = None  # An image or a PDF that the questions are about.


@dataclass(frozen=True)
class Inputs:
    """The values of `FLAGS`."""

    questions: Path | None
    ask: str | None
    choice: Sequence[str]
    multiple: bool
    level: Sequence[str]
    column: Sequence[str]
    prompt: str | None
    sheet: str | None
    encoding: str | None
    file_column: str | None = None
    detail: Detail | None = None

    def __post_init__(self) -> None:
        if (self.choice and self.level) or ((self.choice or self.level) and not self.ask):
            raise click.UsageError("Give --ask with either --choice or --level.")
        if len(set(self.choice)) < len(self.choice):
            raise click.UsageError("A --choice repeats.")
        if self.multiple and not self.choice:
            raise click.UsageError("Give --multiple with --ask and --choice.")
        if self.questions and self.ask:
            raise click.UsageError("Give --questions or --ask, not both.")
        if self.column and self.prompt:
            raise click.UsageError("Give --column or --prompt, not both.")
        if self.reads_rows and not (self.questions or self.ask):
            raise click.UsageError("Say what to ask about each row, with --questions or --ask.")

    @property
    def reads_rows(self) -> bool:
        """Whether the flags say how to read a table."""
        return bool(self._template or self.file_column)

    def asked(self) -> dict[str, Any] | None:
        """The questions that the flags give."""
        if self.questions:
            return _read_questions(self.questions)
        if not self.ask:
            return None
        question = {
            "type": "choice" if self.choice else "score" if self.level else "noul",
            "instructions": self.ask,
            "criteria": dict.fromkeys(self.choice) or self.level or None,
        }
        return {self.ask: question | ({"multiple": True} if self.multiple else {})}

    def table(self, path: Path, labels: Sequence[str] = ()) -> Table:
        needs = [*(names_in(self._template) if self._template else _STATE_COLUMNS), *labels]
        table = read_table(
            path,
            needs=needs,
            sheet=self.sheet,
            encoding=self.encoding,
            file_column=self.file_column,
        )
        tell(table.notes)
        return table

    def cases(
        self, table: Table, questions: Mapping[str, Any], labels: Mapping[str, str]
    ) -> Callable[[], Iterator[Case]]:
        """A case for each row, with the same questions. `labels` maps questions to columns."""
        template = self._template
        if not template and not table.file_of:
            template = template_for([_usual_column(table, labels)])
        prompt = Prompt(template, table)
        if shown := [column for column in prompt.columns.values() if column in labels.values()]:
            raise click.UsageError(f"The column {shown[0]!r} holds labels, so not the state.")
        tell(prompt.notes())

        def cases() -> Iterator[Case]:
            for row in table:
                state, file = prompt.reading(row)
                request = {"state": state, "questions": questions}
                known = {id: as_text(row.cells[column]) for id, column in labels.items()}
                yield Case(row.place, request, questions, known, row.cells, file)

        return cases

    def cases_in(
        self, path: Path, questions: Mapping[str, Any] | None
    ) -> Callable[[], Iterable[Case]]:
        """A function that gives the file's rows, without labels. It may be called repeatedly."""
        if questions:
            return self.cases(self.table(path), questions, {})
        return list(requests_in(path)).copy

    @property
    def _template(self) -> str | None:
        return template_for(self.column) if self.column else self.prompt


class _Line(msgspec.Struct):
    questions: dict[str, Any]
    labels: dict[str, Any] | None = None


def is_table(path: Path) -> bool:
    """Whether it is certainly a table, a folder or an image or PDF, and not a file of requests."""
    is_sheet = path.name.lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES)
    return is_sheet or path.is_dir() or is_single_file(path)


def requests_in(path: Path, labelled: bool = False) -> Iterator[Case]:
    """From a file whose rows each have their own questions."""
    if is_table(path):
        raise click.UsageError(f"Say what to ask about {path}, with --questions or --ask.")
    for place, text, request in read_requests(path, labelled):
        with blaming(place):
            cells = msgspec.json.decode(text)
            if "questions" not in cells:
                raise ValueError("There are no questions. Add some, or give --questions or --ask.")
            line = msgspec.convert(cells, _Line)
        yield Case(place, request, line.questions, line.labels or {}, cells)


def _usual_column(table: Table, labels: Mapping[str, str]) -> str:
    others = [column for column in table.columns if column not in labels.values()]
    usual = [column for column in others if any(same_name(column, n) for n in _STATE_COLUMNS)]
    if len(found := usual or others) != 1:
        raise click.UsageError(
            f"Say with --column or --prompt what the model is to read. {table.name} has "
            f"{', '.join(map(repr, table.columns))}."
        )
    return found[0]


def _read_questions(path: Path) -> dict[str, Any]:
    """Either the `questions` of a request, or a whole request."""
    questions: dict[str, Any] = read_json(path, dict[str, Any])
    inner = questions.get("questions")
    if isinstance(inner, dict) and not isinstance(inner.get("type"), str):
        if unused := sorted(questions.keys() - {"questions", "state", "labels"}):
            warn(f"{path}: The key {unused[0]!r} is not used.")
        questions = inner
    if not questions or not all(isinstance(each, dict) for each in questions.values()):
        raise click.ClickException(
            f'{path} must give each question a name, as in {{"spam": {{"type": "noul", ...}}}}.'
        )
    return questions
