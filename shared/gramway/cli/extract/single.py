"""`extract` with no --output: print the answer about one image or PDF."""

import json

import click

from gramway.cli.extract.extracting import Extracting
from gramway.cli.rows.asking import Model
from gramway.cli.rows.output import tell
from gramway.cli.rows.tasks import Task
from gramway.errors import GramwayError
from gramway.tables.layout import Layout


def print_answer(model: Model, extracting: Extracting, task: Task, layout: Layout) -> None:
    try:
        with model.open() as gramway:
            (answer,) = extracting.answers(gramway, iter([task]))
    except (GramwayError, ConnectionError) as error:
        raise click.ClickException(str(error)) from None
    if answer.error:
        raise click.ClickException(answer.error)
    click.echo(json.dumps(answer.value, ensure_ascii=False))
    if doubts := layout.review(extracting.as_output(answer)):
        tell([f"To review, since the model was not sure: {', '.join(doubts)}"])
