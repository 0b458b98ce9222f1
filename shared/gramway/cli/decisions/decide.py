"""`gramway decide`."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from gramway.cli import options
from gramway.cli.decisions.client import Target, bar, distribution, label, read_requests
from gramway.cli.options import flag
from gramway.cli.remote import Remote

_SOURCES = {
    "request": "from the request",
    "calibration": "calibrated",
    "model": "from the model",
    "default": "uncalibrated",
}


@click.command()
@click.argument(
    "file",
    required=False,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
)
@flag("--state", "The text to decide about, in place of FILE's.")
@flag("--ask", "A question, in place of FILE's. Alone, it asks for yes or no.")
@flag("--choice", "An option for --ask. Repeat it for each.", multiple=True)
@flag("--level", "A level for --ask, the lowest first. Repeat it for each.", multiple=True)
@flag("--temperature", "Overrides the worker's.", type=float)
@flag("--json", "Print the reply as JSON.", is_flag=True)
@options.several(options.CLIENT)
def decide(
    file: Path | None,
    state: str | None,
    ask: str | None,
    choice: tuple[str, ...],
    level: tuple[str, ...],
    temperature: float | None,
    url: str,
    api_key: str | None,
    **settings: Any,
) -> None:
    """Print a probability for each option of each question.

    FILE, or standard input for -, holds a request for /v1/systemone.
    """
    if not (file or (state is not None and ask)):
        raise click.UsageError("Give a FILE, or both --state and --ask.")
    if (choice and level) or ((choice or level) and not ask):
        raise click.UsageError("Give --ask with either --choice or --level.")
    if len(set(choice)) < len(choice):
        raise click.UsageError("A --choice repeats.")
    if temperature is not None and not math.isfinite(temperature):
        raise click.UsageError("--temperature is a number above 0.")
    as_json = settings.pop("json")
    request, *others = [request for _, _, request in read_requests(file)] if file else [{}]
    if others:
        raise click.UsageError(f"{file} holds several requests.")
    kind = "choice" if choice else "score" if level else "noul"
    question = {
        "type": kind,
        "instructions": ask,
        "criteria": dict.fromkeys(choice) or level or None,
    }
    reply = Target(Remote(url, api_key), **settings).decide(
        request, state=state, questions={ask: question} if ask else None, temperature=temperature
    )
    if as_json:
        click.echo(json.dumps(reply, ensure_ascii=False, indent=2))
    else:
        for id, answer in reply["answers"].items():
            _show(id, answer)


def _show(id: str, answer: Mapping[str, Any]) -> None:
    console, shares = Console(soft_wrap=True), distribution(answer)
    names = answer.get("legend") or ({"true": "yes", "false": "no"} if "noul" in answer else {})
    labels = {key: label(names.get(key, key)) for key in shares}
    best = answer.get("choice") or max(shares, key=shares.__getitem__)
    notes = [f"{name} {answer[name]:.2f}" for name in ("score", "confidence") if name in answer]
    source = _SOURCES[answer["temperature_source"]]
    notes.append(f"temperature {answer['temperature']:.3g}, {source}")
    console.print(Text.assemble(label(id), ": ", labels[best], f" ({', '.join(notes)})"))
    width = max(text.cell_len for text in labels.values())
    for key, share in shares.items():
        labels[key].align("left", width)
        console.print(Text.assemble("  ", labels[key], f"  {bar(share)} {share:6.1%}"))
