"""Put the waiting tasks to the model, in this process or at a gateway."""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import click
from rich import progress
from rich.console import Console

from gramway.cli.rows.output import INTERRUPTED, STOPPED, tell
from gramway.cli.rows.resume import Plan, Resume
from gramway.cli.rows.tasks import Task
from gramway.client import Gramway
from gramway.errors import GramwayError
from gramway.tables.answer import Answer

# Gives an answer for each task, in order. It may read ahead.
Answering = Callable[[Gramway, Iterator[Task]], Iterator[Answer]]


@dataclass(frozen=True)
class Model:
    name: str | None
    url: str | None
    settings: dict[str, Any]  # More keywords for `Gramway`.

    def open(self) -> Gramway:
        if not self.url:
            tell([f"Loading {self.name}"])
        return Gramway(self.name, url=self.url, **self.settings)


def ask(model: Model, answering: Answering, resume: Resume, plan: Plan, restarted: bool) -> int:
    """Run the waiting tasks, saving each answer as it comes. Returns the exit status."""
    again = "again without --restart" if restarted else "again"
    try:
        if plan.tasks:
            _answer_all(model, answering, resume, plan)
    except KeyboardInterrupt:
        tell([f"Interrupted. To go on, run the command {again}."])
        return INTERRUPTED
    except (GramwayError, ConnectionError) as error:
        tell([f"Error: {error}"])
        if resume.has_answers:
            tell([f"The answers so far are kept. To go on, run the command {again}."])
        return STOPPED
    return 0


def _answer_all(model: Model, answering: Answering, resume: Resume, plan: Plan) -> None:
    with model.open() as gramway, warnings.catch_warnings(), _progress_bar() as bar:
        warnings.showwarning = lambda message, *_, **__: click.echo(message, err=True)
        line = bar.add_task("", total=plan.rows, completed=plan.rows - plan.tasks)
        began = time.perf_counter()
        answers = answering(gramway, (task for _, task in resume.waiting(plan.tasks)))
        for (key, _), answer in zip(resume.waiting(plan.tasks), answers, strict=True):
            resume.keep(key, answer)
            bar.advance(line)
        seconds = time.perf_counter() - began
    rate = f"{plan.tasks / seconds:.2f} a second"
    tell([f"Texts read by the model: {plan.tasks:,} in {seconds:.1f} s, {rate}."])


def _progress_bar() -> progress.Progress:
    console = Console(stderr=True)
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    return progress.Progress(
        "Reading", *columns, console=console, transient=True, disable=not console.is_terminal
    )
