"""`gramway decide`."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from gramway.calibration import Calibration
from gramway.cli import options
from gramway.cli.decisions.client import Target, bar, distribution, label, read_requests
from gramway.cli.decisions.inputs import FLAGS, INPUT, Case, Inputs, is_table
from gramway.cli.files import check_output
from gramway.cli.options import FILE, flag

ROWS_FAILED = 3  # The exit status, as for `extract`.

_SOURCES = {
    "request": "from the request",
    "calibration": "calibrated",
    "model": "from the model",
    "default": "uncalibrated",
}


@click.command()
@click.argument("file", required=False, type=INPUT)
@flag("--state", "The text to decide about, in place of FILE's.")
@options.several(FLAGS)
@flag(
    "--output",
    "A CSV, XLSX or JSON Lines file to write, with a row for each of FILE's.",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
)
@flag("--temperature", "Overrides the worker's, and any calibration.", type=float)
@flag("--calibration", "A file from `gramway calibrate`, in place of the worker's.", type=FILE)
@flag("--json", "Print the reply as JSON.", is_flag=True)
@options.several(options.CLIENT)
def decide(
    file: Path | None,
    state: str | None,
    output: Path | None,
    temperature: float | None,
    calibration: Path | None,
    **settings: Any,
) -> None:
    """Give a probability to each option of each question.

    FILE, or standard input for -, holds a request for /v1/systemone. With --output, it may hold one
    on each line, or be a table or a folder of text files to ask about, row by row.

    The exit status is 3 if some rows failed.
    """
    inputs = options.fill(Inputs, settings)
    questions = inputs.asked()
    if not (file or (state is not None and questions)):
        raise click.UsageError("Give a FILE, or --state with --ask or --questions.")
    if temperature is not None and not 0 < temperature < math.inf:
        raise click.UsageError("--temperature is a number above 0.")
    fields = {
        "temperature": temperature,
        "calibration": calibration and Calibration.read(calibration),
    }
    if output:
        if not file or state is not None or settings["json"]:
            raise click.UsageError("Give --output with a FILE, and with no --state or --json.")
        check_output(output, file, inputs.questions, calibration)
        _write(inputs.cases_in(file, questions), output, fields, settings)
        return
    is_one = not file or not (is_table(file) or inputs.column or inputs.prompt)
    requests = [request for _, _, request in read_requests(file)] if file and is_one else [{}]
    if not is_one or len(requests) > 1:
        raise click.UsageError(f"Give --output, for the answers about each row of {file}.")
    reply = Target.of(settings).decide(requests[0], state=state, questions=questions, **fields)
    if settings["json"]:
        click.echo(json.dumps(reply, ensure_ascii=False, indent=2))
    else:
        for id, answer in reply["answers"].items():
            _show(id, answer)


def _write(
    cases: Callable[[], Iterable[Case]],
    output: Path,
    fields: Mapping[str, object],
    settings: Mapping[str, Any],
) -> None:
    from gramway.cli.decisions.table import decide_rows
    from gramway.client import Gramway

    pins = {name: settings[name] for name in ("model", "backend", "weights")}
    given = {name: value for name, value in {**fields, **pins}.items() if value is not None}
    try:
        with Gramway(url=settings["url"], api_key=settings["api_key"]) as model:
            count, failed = decide_rows(model, cases, given, output)
    except ConnectionError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Wrote {count} row{'s' * (count != 1)} to {output}.")
    if failed:
        click.echo(f"{failed} of them failed. The last column says why.", err=True)
        sys.exit(ROWS_FAILED)


def _show(id: str, answer: Mapping[str, Any]) -> None:
    console, shares = Console(soft_wrap=True), distribution(answer)
    names = answer.get("legend") or ({"true": "yes", "false": "no"} if "noul" in answer else {})
    labels = {key: label(names.get(key, key)) for key in shares}
    chosen = answer.get("selected", [answer.get("choice") or max(shares, key=shares.__getitem__)])
    notes = [f"{name} {answer[name]:.2f}" for name in ("score", "confidence") if name in answer]
    if "temperature" in answer:
        notes.append(f"temperature {answer['temperature']:.3g}{' and a bias' * ('bias' in answer)}")
    parts = answer.get("options", [answer])
    notes += dict.fromkeys(_SOURCES[part["temperature_source"]] for part in parts)
    best = Text(", ").join(labels[key] for key in chosen) or "none"
    console.print(Text.assemble(label(id), ": ", best, f" ({', '.join(notes)})"))
    width = max(text.cell_len for text in labels.values())
    for key, share in shares.items():
        labels[key].align("left", width)
        console.print(Text.assemble("  ", labels[key], f"  {bar(share)} {share:6.1%}"))
