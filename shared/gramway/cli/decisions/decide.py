"""`gramway decide`."""

import json
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from gramway.attachments import decision_image
from gramway.calibration import Calibration
from gramway.cli import options
from gramway.cli.decisions.client import Target, bar, distribution, label, read_requests
from gramway.cli.decisions.inputs import FLAGS, INPUT, Inputs, is_table
from gramway.cli.files import attach, blaming_attachment, check_output
from gramway.cli.options import FILE, flag
from gramway.cli.rows import flags
from gramway.tables import is_single_file

_SOURCES = {
    "request": "from the request",
    "calibration": "calibrated",
    "model": "from the model",
    "default": "uncalibrated",
}


@click.command()
@click.argument("file", required=False, type=INPUT)
@flag("--state", "The text that the questions are about. It replaces any in FILE.")
@flags.FILES
@options.several(FLAGS)
@flag(
    "--output",
    "A CSV, XLSX or JSON Lines file to write, with a row for each of FILE's.",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
)
@flag(
    "--temperature",
    "Above 1 makes the probabilities less sure, and below 1 more sure. It overrides any "
    "calibration.",
    type=float,
)
@flag(
    "--calibration", "A file from `gramway calibrate`, to use instead of the worker's.", type=FILE
)
@flag("--json", "Print the reply as JSON.", is_flag=True)
@flags.RESTART
@click.option(
    "--local",
    is_flag=True,
    help="Run --model in this process rather than at a gateway. It needs --output.",
)
@options.several(options.CLIENT + flags.LOADING)
def decide(
    file: Path | None,
    state: str | None,
    files: tuple[Path, ...],
    output: Path | None,
    temperature: float | None,
    calibration: Path | None,
    restart: bool,
    local: bool,
    **settings: Any,
) -> None:
    """Answer questions about a text, with each option's probability.

    For one text, give --state and --ask. Or give FILE (- for standard input) with a request for
    /v1/systemone.

    With --output, FILE may hold a request on each line, or be a table or a folder of files to ask
    about row by row. If such a run stops, run the same command again to resume it. The exit status
    is 3 if some rows failed.
    """
    from gramway.client.loading import Options

    inputs = options.fill(Inputs, settings)
    questions = inputs.asked()
    loading = {name: settings[name] for name in Options.__optional_keys__}
    if not local:
        flags.refuse_loading(loading)
    elif not output or flags.was_typed("url"):
        raise click.UsageError("Give --local with --output, and with no --url.")
    if file and not output and is_single_file(file):
        files = (file, *files)
        file = None
    if not (file or ((state is not None or files) and questions)):
        raise click.UsageError("Give a FILE, or --state or --image with --ask or --questions.")
    if temperature is not None and not 0 < temperature < math.inf:
        raise click.UsageError("--temperature is a number above 0.")
    fields = {
        "temperature": temperature,
        "calibration": calibration and Calibration.read(calibration),
    }
    if output:
        from gramway.cli.decisions.models import gateways_model, local_model
        from gramway.cli.decisions.table import Run

        if not file or state is not None or files or settings["json"]:
            raise click.UsageError("Give --output with a FILE, and no --state, --image or --json.")
        check_output(output, file, inputs.questions, calibration)
        cases = inputs.cases_in(file, questions)
        model, served = local_model(settings, loading) if local else gateways_model(settings)
        pinned = ["weights"] if local else ["model", "backend", "weights"]
        fields |= {name: settings[name] for name in pinned}
        given = {name: value for name, value in fields.items() if value is not None}
        sys.exit(Run(cases, inputs.detail, given, model, served, output, restart).go())
    is_one = not file or not (is_table(file) or inputs.reads_rows)
    requests = [request for _, _, request in read_requests(file)] if file and is_one else [{}]
    if not is_one or len(requests) > 1:
        raise click.UsageError(f"Give --output, for the answers about each row of {file}.")
    request = {"state": "", **requests[0]} if files else requests[0]
    images = attach(files, inputs.detail, decision_image) or None
    target = Target.of(settings)
    with blaming_attachment(files):
        reply = target.decide(request, state=state, images=images, questions=questions, **fields)
    if settings["json"]:
        click.echo(json.dumps(reply, ensure_ascii=False, indent=2))
    else:
        for id, answer in reply["answers"].items():
            _show(id, answer)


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
