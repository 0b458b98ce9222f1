"""Flags that more than one of `extract`, `decide` and `generate` take."""

from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource

from gramway.attachments import Detail
from gramway.cli import options
from gramway.cli.options import flag

DETAIL = flag(
    "--detail",
    "With low, an image is shrunk to 512 pixels, which is far quicker to read.  [default: auto]",
    type=click.Choice(get_args(Detail), case_sensitive=False),
)
FILE_COLUMN = flag("--file-column", "A column with the path of each row's image or PDF.")
# These two apply to a single run, so they have no environment variables.
FILES = click.option(
    "--image",
    "--file",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A PNG, JPEG, WebP or PDF file to show the model before the text. Repeat it for several.",
)
RESTART = click.option("--restart", is_flag=True, help="Discard the answers of earlier runs.")
LOADING = [
    flag("--threads", "CPU threads.  [default: one for each core]", type=click.IntRange(1)),
    *options.SIZES,
]


def refuse_loading(loading: dict[str, Any]) -> None:
    """Refuse `LOADING` flags typed beside --url. Their variables may be set for a worker."""
    if typed := [name for name in loading if was_typed(name)]:
        name = min(typed).replace("_", "-")
        raise click.UsageError(f"--{name} is for a model in this process, not one at --url.")


def was_typed(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE
