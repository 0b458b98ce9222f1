"""`gramway extract`: turn a file of records into a table."""

import os
import sys
from pathlib import Path
from typing import Any, get_args

import click

from gramway.attachments import Detail
from gramway.backends import DEFAULT_MODEL
from gramway.cli import options
from gramway.cli.files import check_output
from gramway.cli.options import flag
from gramway.cli.rows import flags
from gramway.protocol import Effort

_POSITIVE = click.IntRange(1)
_JOB = [
    flag("--schema", "A JSON Schema file, or a Pydantic model as module.py:Class.", required=True),
    flag(
        "--output",
        "The table to write: .csv, .tsv, .xlsx or .jsonl. Optional if INPUT is one image or PDF.",
        type=click.Path(dir_okay=False, path_type=Path),
    ),
    click.option(
        "--column", multiple=True, help="A column for the model to read. Repeat it for several."
    ),
    flag(
        "--prompt",
        "A template for what the model reads, as in 'Ticket: {text}'. Each {column} is "
        "replaced by the row's cell.",
    ),
    flags.FILE_COLUMN,
    flags.DETAIL,
    flag("--system", "A system message. Gramway adds the list of the schema's fields after it."),
    flag(
        "--max-tokens",
        "The most tokens in an answer. A row that needs more fails.",
        default=1024,
        type=_POSITIVE,
    ),
    flag(
        "--reasoning-effort",
        "How hard a model that can think does so before each answer.  [default: the model's own]",
        type=click.Choice(get_args(Effort), case_sensitive=False),
    ),
    flag(
        "--review-below",
        "A field whose confidence is below this is listed in the output's `review` column.",
        default=0.8,
        type=click.FloatRange(0, 1),
    ),
    click.option(
        "--truth",
        multiple=True,
        is_flag=False,
        flag_value="*",
        metavar="[FIELD=COLUMN]",
        help="Score the answers against a column of known values. With no FIELD=COLUMN, it uses "
        "the columns that are named like the fields.",
    ),
    flag("--sheet", "The sheet of an XLSX input.  [default: the one with the table]"),
    flag("--encoding", "The input's encoding, such as cp1252.  [default: detected]"),
    # These three apply to a single run, so they have no environment variables.
    click.option("--limit", type=_POSITIVE, help="Do only this many rows, as a trial."),
    flags.RESTART,
    click.option(
        "--overwrite",
        is_flag=True,
        help="Replace the output even if this command didn't write it, or it has been edited.",
    ),
    flag("--url", "A gateway to use.  [default: run the model in this process]"),
    options.API_KEY,
    click.option(
        "--model", help=f"The model to load or, with --url, to ask for.  [default: {DEFAULT_MODEL}]"
    ),
    options.BACKEND,
]


@click.command()
@click.argument("input", type=click.Path(exists=True, allow_dash=True, path_type=Path))
@options.several(_JOB + flags.LOADING)
def extract(
    input: Path,
    schema: str,
    output: Path | None,
    column: tuple[str, ...],
    prompt: str | None,
    file_column: str | None,
    detail: Detail | None,
    system: str | None,
    max_tokens: int,
    reasoning_effort: Effort | None,
    review_below: float,
    truth: tuple[str, ...],
    sheet: str | None,
    encoding: str | None,
    limit: int | None,
    restart: bool,
    overwrite: bool,
    url: str | None,
    api_key: str | None,
    model: str | None,
    backend: str,
    **loading: Any,
) -> None:
    """Fill a schema from each row of INPUT, and write a table.

    INPUT is a CSV, XLSX or JSON Lines file, or a folder of text files, images and PDFs. If a run
    stops, run the same command again to resume it. The exit status is 3 if some rows failed.

    INPUT may also be one image or PDF. With no --output, its answer is printed as JSON.
    """
    from gramway.cli.extract.extracting import Extracting, find_model
    from gramway.cli.extract.run import Run
    from gramway.cli.extract.schemas import load_schema
    from gramway.cli.extract.single import print_answer
    from gramway.cli.extract.truth import Truth
    from gramway.cli.rows.prompts import Prompt, names_in, template_for
    from gramway.cli.rows.tasks import Task
    from gramway.tables import check_writable, is_single_file, read_table
    from gramway.tables.layout import Layout

    if column and prompt:
        raise click.UsageError("Give --column or --prompt, not both.")
    if output:
        check_writable(output)
        check_output(output, input)
    elif truth or not is_single_file(input):
        raise click.UsageError("Give --output, the table to write.")
    if url:
        flags.refuse_loading(loading)
        # Only a typed --backend picks a worker. The default and GRAMWAY_BACKEND are for loading a
        # model.
        settings = {"api_key": api_key, "backend": backend if flags.was_typed("backend") else None}
    else:
        settings = loading | {"backend": backend}
    model = model or os.environ.get("GRAMWAY_SERVED_NAME" if url else "GRAMWAY_MODEL")

    loaded = load_schema(schema)
    template = template_for(column) if column else prompt
    needs = names_in(template or "")
    table = read_table(input, needs=needs, sheet=sheet, encoding=encoding, file_column=file_column)
    reads = Prompt(template, table)
    extracting = Extracting(loaded, system, max_tokens, reasoning_effort)
    if not output:
        (row,) = table
        task = Task.of(row.place, *reads.reading(row), detail)
        layout = Layout([], loaded.fields, review_below)
        print_answer(find_model(model, url, settings), extracting, task, layout)
        return
    run = Run(
        table=table,
        limit=limit,
        prompt=reads,
        detail=detail,
        extracting=extracting,
        layout=Layout(table.columns, loaded.fields, review_below),
        truth=Truth(truth, table, loaded.fields, reads) if truth else None,
        model=find_model(model, url, settings),
        output=output,
        overwrite=overwrite,
        restart=restart,
    )
    sys.exit(run.go())
