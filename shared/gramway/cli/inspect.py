"""`gramway inspect`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TextIO

import click

from gramway import backends
from gramway.cli import backend_flags, options
from gramway.cli.report import dialect_report, labelled, spelled
from gramway.errors import NO_TEMPLATE, SetupError
from gramway.names import served_name
from gramway.protocol import SamplingDefaults

if TYPE_CHECKING:
    from gramway.engine.preview import Preview


@click.command()
@click.argument("model")
@options.several([options.BACKEND, options.CHAT_TEMPLATE, *options.SIZES])
@click.option(
    "--replies",
    type=click.File(encoding="utf-8-sig", errors="replace"),
    help="Instead, show how a worker would parse the model output in this file (- for standard "
    "input). Each line is JSON with `request`, a Chat Completions body, and `reply`, the "
    "raw text.",
)
def inspect(model: str, backend: str, replies: TextIO | None, **given: Any) -> None:
    """Show how MODEL would be served. Its weights are not downloaded."""
    with preview(model, backend, **given) as found:
        if replies:
            _read(replies, found, model)
        else:
            lines = [("Model", served_name(model)), ("Backend", backend), *_report(found)]
            click.echo(labelled(lines), nl=False)


def preview(model: str, backend: str, **flags: Any) -> "AbstractContextManager[Preview]":
    """`flags` are a worker's, such as the path of a `chat_template`."""
    return backends.package(backend).preview(model, backend_flags.options_from(flags))


def _read(lines: TextIO, model: "Preview", name: str) -> None:
    from gramway.cli import replies
    from gramway.engine.prompt.template import ChatTemplate

    if not model.chat_template:
        raise SetupError(f"{name} has no chat template. Give one with --chat-template.")
    template = ChatTemplate(model.chat_template, model.vocabulary)
    for result in replies.read(lines, template, model.vocabulary):
        click.echo(result)


def _report(model: "Preview") -> Iterator[tuple[str, str]]:
    from gramway.engine.embedding.model import EmbedderPreview
    from gramway.engine.prompt.template import ChatTemplate
    from gramway.engine.sizing import summary

    yield "File", model.file
    if model.chat_template:
        yield from dialect_report(ChatTemplate(model.chat_template, model.vocabulary).dialect)
    if isinstance(model, EmbedderPreview):
        yield "Vectors", str(model.shape)
    else:
        yield "Sampling", spelled(SamplingDefaults())
    if model.sampling != SamplingDefaults():
        yield "", f"with --sampling model: {spelled(model.sampling)}"
    try:
        needs = model.needs()
    except SetupError as error:
        yield "Problem", str(error)
        return
    if needs.size and not (model.chat_template or isinstance(model, EmbedderPreview)):
        yield "Warning", NO_TEMPLATE
    if needs.size:
        yield "Slots", str(needs.size)
    yield from (("Memory", device) for device in summary(needs.memory))
