"""`gramway calibrate`."""

import shlex
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from gramway.calibration import Calibration
from gramway.cli import options
from gramway.cli.decisions.client import Target
from gramway.cli.decisions.inputs import FLAGS, INPUT, Inputs
from gramway.cli.files import blaming, check_output
from gramway.cli.options import flag


@click.command()
@click.argument("file", type=INPUT)
@flag(
    "--output",
    "The calibration file to write.",
    default="calibration.json",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
)
@flag(
    "--test",
    "A second labelled file, not used for fitting, on which to measure the result.  "
    "[default: cross-validate FILE]",
    type=INPUT,
)
@flag(
    "--label",
    "A table's column of labels, as COLUMN or QUESTION=COLUMN.  [default: the question's name]",
    multiple=True,
)
@options.several(FLAGS + options.CLIENT)
def calibrate(
    file: Path, output: Path, test: Path | None, label: tuple[str, ...], **settings: Any
) -> None:
    """Calibrate a model's decisions on the labelled examples in FILE.

    FILE is CSV, XLSX or JSON Lines, with a column for the state (the text to judge) and a column of
    right answers for each question. Give the questions with --questions or --ask. Without those,
    each line of FILE is {"state": ..., "questions": ..., "labels": {question: option}}.
    """
    from gramway.cli.decisions import fitting, report
    from gramway.cli.decisions.examples import score_rows
    from gramway.cli.decisions.rows import read_rows

    inputs = options.fill(Inputs, settings)
    check_output(output, file, test, inputs.questions)
    rows = read_rows(file, inputs, label)
    held_out = read_rows(test, inputs, label) if test else None
    target, listing = _only_candidate(Target.of(settings))
    ways = (False, True) if "chat" in listing["capabilities"] else (True,)
    examples, version = score_rows(rows, target, ways, "Scoring")
    tests = score_rows(held_out, target, ways, "Testing")[0] if held_out else None
    verdicts = fitting.judge(examples, tests)
    click.echo(f"\n{target}, prompt format {version}")
    report.show_verdicts(verdicts)
    if not any(fitting.can_fit(verdict.examples) for verdict in verdicts.groups.values()):
        raise click.ClickException("There is nothing to fit. Add examples.")
    fitted = Calibration(
        model=str(target.model),
        weights=str(target.weights),
        prompt_format_version=version,
        groups={name: each.fit for name, each in verdicts.groups.items() if each.fit},
        questions={
            hash: each.fit and replace(each.fit, name=each.name)
            for hash, each in verdicts.questions.items()
        },
    )
    with blaming(str(output), OSError):
        fitted.write(output)
    if judged := examples if tests is None else tests:
        click.echo(f"\nHeld out: {test or f'each row, in {fitting.FOLDS}-fold cross-validation'}\n")
        report.show_measures(verdicts, judged)
    if fitted.groups or any(fitted.questions.values()):
        click.echo(
            f"\nTo use it, start the worker with --calibration {shlex.quote(str(output))}\n"
            "With no restart, give that flag to `gramway decide`, or send the file's content as a "
            "request's `calibration`."
        )
    else:
        click.echo(f"\nNo fit was better than the default, so {output} changes nothing.")


def _only_candidate(target: Target) -> tuple[Target, Any]:
    candidates = target.candidates()
    if len(candidates) > 1:
        raise click.UsageError(
            "A calibration is for one set of weights. Choose with --model, --backend or --weights: "
            f"{'; '.join(map(str, candidates))}."
        )
    return candidates.popitem()
