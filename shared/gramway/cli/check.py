"""`gramway check`: try a constraint on samples, at a running gateway."""

import sys
from pathlib import Path
from typing import Any

import click
from rich.cells import cell_len

from gramway.cli import options
from gramway.cli.files import blaming_constraint, read_text
from gramway.cli.options import FILE, flag
from gramway.cli.remote import Remote

# How many characters of a sample to show on each side of the place where it stops matching.
SHOWN = 40

_KINDS = {"schema": "json_schema", "grammar": "grammar", "regex": "regex"}
_SUFFIXES = {
    ".json": "schema",
    ".gbnf": "grammar",
    ".ebnf": "grammar",
    ".regex": "regex",
    ".re": "regex",
}


@click.command(context_settings={"ignore_unknown_options": True})  # A sample may be -5.
@click.argument("file", type=FILE)
@click.argument("samples", nargs=-1)
@flag(
    "--kind",
    "The kind of constraint in FILE.  [default: by its suffix]",
    type=click.Choice(list(_KINDS), case_sensitive=False),
)
@flag(
    "--sample-file",
    "A file that holds one sample. Its final line break is ignored. Repeat it for several.",
    type=FILE,
    multiple=True,
)
@flag("--show-grammar", "Print the grammar that the constraint becomes.", is_flag=True)
@options.several(options.CLIENT + options.SCHEMA_READING)
def check(
    file: Path,
    samples: tuple[str, ...],
    sample_file: tuple[Path, ...],
    kind: str | None,
    show_grammar: bool,
    url: str,
    api_key: str | None,
    **settings: Any,
) -> None:
    """Try SAMPLES against the schema, grammar or regex in FILE.

    It compiles the constraint at a gateway, and shows where each sample stops matching.
    The exit status is 1 if the constraint is refused or a sample is not accepted.
    """
    kind = kind or _SUFFIXES.get(file.suffix.lower())
    if not kind:
        message = f"Give --kind, since {file.name} ends in none of {', '.join(_SUFFIXES)}."
        raise click.UsageError(message)
    source = read_text(file).strip("\n") if kind == "regex" else read_text(file)
    texts = [*samples, *(read_text(path).removesuffix("\n") for path in sample_file)]
    request = {**settings, _KINDS[kind]: source or " ", "samples": texts}
    with blaming_constraint(file):
        reply = Remote(url, api_key).post("/v1/constraints/check", request)
    click.echo(reply["grammar"] if show_grammar else f"{file} compiles.")
    for pointer in reply["checked_at_end"]:
        click.echo(f"Not in the mask, and checked at the end: {pointer}")
    for pointer in reply["unknown"]:
        click.echo(f"Unknown, and so ignored: {pointer}")
    for text, result in zip(texts, reply["results"], strict=True):
        click.echo(_verdict(text, result["stopped_at"]))
    if not all(result["accepted"] for result in reply["results"]):
        sys.exit(1)


def _verdict(text: str, offset: int | None) -> str:
    def shown(part: str) -> str:
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in part)

    if offset is None:
        return f"accepted: {shown(text[: 2 * SHOWN])}{'...' * (len(text) > 2 * SHOWN)}"
    before = "..." * (offset > SHOWN) + shown(text[max(offset - SHOWN, 0) : offset])
    reason = "ends too soon" if offset == len(text) else f"stops at character {offset}"
    lead = f"rejected: {before}"
    return f"{lead}{shown(text[offset : offset + SHOWN])}\n{' ' * cell_len(lead)}^ {reason}"
