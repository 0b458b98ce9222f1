"""Put texts to the model, in this process or at a gateway."""

import time
import warnings
from dataclasses import dataclass
from typing import Any

import click
from rich import progress
from rich.console import Console

from gramway.backends import DEFAULT_MODEL
from gramway.cli.extract.resume import Answer, Plan, Resume
from gramway.cli.extract.schemas import Schema
from gramway.cli.remote import Remote
from gramway.client import Failure, Gramway, Result
from gramway.errors import SetupError
from gramway.names import full_name


@dataclass(frozen=True)
class Model:
    name: str
    url: str | None
    settings: dict[str, Any]  # More keywords for `Gramway`.

    @staticmethod
    def find(name: str | None, url: str | None, settings: dict[str, Any]) -> "Model":
        """A gateway's model is named now, so that a later run can tell if it has changed."""
        if not url:
            return Model(full_name(name or DEFAULT_MODEL), None, settings)
        if not name:
            listing = Remote(url, settings["api_key"]).get("/v1/models")["data"]
            if len(served := [model["id"] for model in listing]) != 1:
                advice = "Name one with --model." if served else "Start a worker."
                raise SetupError(f"{url} serves {', '.join(served) or 'no model'}. {advice}")
            name = served[0]
        return Model(name, url, settings)


def ask(model: Model, schema: Schema, resume: Resume, plan: Plan, **fields: Any) -> None:
    """Answer the texts that are waiting, and keep each answer."""
    if not model.url:
        click.echo(f"Loading {model.name}", err=True)
    with (
        Gramway(model.name, url=model.url, **model.settings) as gramway,
        warnings.catch_warnings(),
        _progress_bar() as bar,
    ):
        warnings.showwarning = lambda message, *_, **__: click.echo(message, err=True)
        task = bar.add_task("", total=plan.rows, completed=plan.rows - plan.texts)
        began = time.perf_counter()
        results = gramway.extract_many(resume.waiting(plan.texts), schema.given, **fields)
        for text, result in zip(resume.waiting(plan.texts), results, strict=True):
            resume.keep(text, _answer(result, schema))
            bar.advance(task)
        seconds = time.perf_counter() - began
    rate = f"{plan.texts / seconds:.2f} a second"
    click.echo(f"Texts read by the model: {plan.texts:,} in {seconds:.1f} s, {rate}.", err=True)


def _answer(result: Result[Any] | Failure, schema: Schema) -> Answer:
    if isinstance(result, Failure):
        return Answer(error=str(result.error))
    confidence = {pointer: round(chance, 3) for pointer, chance in result.confidence.items()}
    try:
        return Answer(schema.to_json(result), confidence)
    except Exception as error:  # The class's serializers and computed fields are the user's code.
        return Answer(error=f"The answer can't be written. {type(error).__name__}: {error}")


def _progress_bar() -> progress.Progress:
    console = Console(stderr=True)
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    return progress.Progress(
        "Extracting", *columns, console=console, transient=True, disable=not console.is_terminal
    )
