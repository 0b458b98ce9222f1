"""`gramway extract`: turn a file of records into a table."""

import os
import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gramway.backends import DEFAULT_MODEL
from gramway.cli import options
from gramway.cli.files import check_output
from gramway.cli.options import flag

_POSITIVE = click.IntRange(1)
_JOB = [
    flag("--schema", "A JSON Schema file, or a Pydantic model as module.py:Class.", required=True),
    flag(
        "--output",
        "The table to write: .csv, .tsv, .xlsx or .jsonl.",
        required=True,
        type=click.Path(dir_okay=False, path_type=Path),
    ),
    click.option("--column", multiple=True, help="The column that the model reads. May repeat."),
    flag("--prompt", "What the model reads, with {column} for each cell."),
    flag("--system", "A system message, which comes before the list of fields."),
    flag("--max-tokens", "A row whose answer is longer fails.", default=1024, type=_POSITIVE),
    flag(
        "--review-below",
        "A field with less confidence is named in the column `review`.",
        default=0.8,
        type=click.FloatRange(0, 1),
    ),
    click.option(
        "--truth",
        multiple=True,
        is_flag=False,
        flag_value="*",
        metavar="[FIELD=COLUMN]",
        help="Score the answers against known values. Alone, it uses columns named as the fields.",
    ),
    flag("--sheet", "The sheet of an XLSX input.  [default: the one with the table]"),
    flag("--encoding", "The input's encoding, such as cp1252.  [default: detected]"),
    # These three are for one run, so no variable sets them.
    click.option("--limit", type=_POSITIVE, help="Do only this many rows, as a trial."),
    click.option("--restart", is_flag=True, help="Discard the answers of earlier runs."),
    click.option("--overwrite", is_flag=True, help="Replace an output that is another's work."),
    flag("--url", "A gateway to use.  [default: run the model in this process]"),
    options.API_KEY,
    click.option(
        "--model", help=f"The model to run, or the gateway's to use.  [default: {DEFAULT_MODEL}]"
    ),
]
_IN_THIS_PROCESS = [
    options.BACKEND,
    flag("--threads", "CPU threads.  [default: one for each core]", type=_POSITIVE),
    *options.SIZES,
]


@click.command()
@click.argument("input", type=click.Path(exists=True, allow_dash=True, path_type=Path))
@options.several(_JOB + _IN_THIS_PROCESS)
def extract(
    input: Path,
    schema: str,
    output: Path,
    column: tuple[str, ...],
    prompt: str | None,
    system: str | None,
    max_tokens: int,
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
    **loading: Any,
) -> None:
    """Fill a schema from each row of INPUT, and write a table.

    INPUT is a CSV, XLSX or JSON Lines file, or a folder of text files. If a run stops, run the
    same command again and it goes on. The exit status is 3 if some rows failed.
    """
    from gramway.cli.extract.asking import Model
    from gramway.cli.extract.layout import Layout
    from gramway.cli.extract.prompts import Prompt, names_in, template_for
    from gramway.cli.extract.run import Run
    from gramway.cli.extract.schemas import load_schema
    from gramway.cli.extract.truth import Truth
    from gramway.tables import check_writable, read_table

    if column and prompt:
        raise click.UsageError("Give --column or --prompt, not both.")
    check_writable(output)
    check_output(output, input)
    settings = _gateway_settings(loading) | {"api_key": api_key} if url else loading
    model = model or os.environ.get("GRAMWAY_SERVED_NAME" if url else "GRAMWAY_MODEL")

    loaded = load_schema(schema)
    template = template_for(column) if column else prompt
    table = read_table(input, needs=names_in(template or ""), sheet=sheet, encoding=encoding)
    reads = Prompt(template, table)
    run = Run(
        table=table,
        limit=limit,
        prompt=reads,
        schema=loaded,
        system=system,
        max_tokens=max_tokens,
        layout=Layout(table.columns, loaded.fields, review_below),
        truth=Truth(truth, table, loaded.fields, reads) if truth else None,
        model=Model.find(model, url, settings),
        output=output,
        overwrite=overwrite,
        restart=restart,
    )
    sys.exit(run.go())


def _gateway_settings(loading: dict[str, Any]) -> dict[str, Any]:
    """Of the flags for loading a model, only --backend means something to a gateway."""
    source = click.get_current_context().get_parameter_source
    typed = {name: loading[name] for name in loading if source(name) is ParameterSource.COMMANDLINE}
    if unusable := typed.keys() - {"backend"}:
        name = min(unusable).replace("_", "-")
        raise click.UsageError(f"--{name} is for a model in this process, not one at --url.")
    return typed
