"""Say what `calibrate` chose, and how it did on held-out rows."""

from collections.abc import Sequence
from statistics import fmean

import click

from gramway.cli.decisions import fitting, measures
from gramway.cli.decisions.client import BAR, bar, label
from gramway.cli.decisions.fitting import FEWEST, Example, Verdict, Verdicts
from gramway.cli.decisions.measures import BINS, Prediction


def show_verdicts(verdicts: Verdicts) -> None:
    for title, own in (("Questions", verdicts.questions), ("Groups", verdicts.groups)):
        click.echo(f"\n{title}\n" * bool(own), nl=False)
        width = max([12, *(label(verdict.name).cell_len for verdict in own.values())])
        for verdict in own.values():
            name = _padded(verdict.name, width)
            click.echo(f"{name} {len(verdict.examples):6} examples: {_describe(verdict)}")


def show_measures(verdicts: Verdicts, examples: Sequence[Example]) -> None:
    groups = fitting.split(examples, lambda each: each.group)
    questions = fitting.split(examples, lambda each: each.question)
    parts: list[tuple[str, Sequence[Example]]] = sorted(groups.items())
    parts += [("all", examples)] * (len(groups) > 1)
    parts[:0] = [
        (verdicts.questions[hash].name, own)
        for hash, own in questions.items()
        if hash in verdicts.questions and own != groups[own[0].group]
    ]
    width = max([12, *(label(name).cell_len for name, _ in parts)])
    click.echo(f"{'':{width + 8}} Examples  Accuracy  Log loss     Brier  Calibration error")
    for name, own in parts:
        for stage, found in _stages(verdicts, own).items():
            click.echo(
                f"{_padded(name * (stage == 'before'), width)} {stage:7} {len(found):8} "
                f"{measures.accuracy(found):9.1%} {measures.log_loss(found):9.3f} "
                f"{fmean(p.brier for p in found):9.3f} {measures.calibration_error(found):18.3f}"
            )
    for stage, found in _stages(verdicts, examples).items():
        _draw_reliability(stage, found)


def _stages(verdicts: Verdicts, examples: Sequence[Example]) -> dict[str, list[Prediction]]:
    before = [fitting.predict(each, None) for each in examples]
    return {"before": before, "after": [verdicts.held_out(each) for each in examples]}


def _describe(verdict: Verdict) -> str:
    if fit := verdict.fit:
        way = "listed" if fit.list_options else "unlisted"
        return f"temperature {fit.temperature:g}, {'with a bias, ' * bool(fit.bias)}options {way}"
    if fitting.can_fit(verdict.examples):
        return "kept the default, since no fit was better on held-out rows"
    return f"left uncalibrated, since a fit needs {FEWEST} whose options score differently"


def _padded(name: str, width: int) -> str:
    shown = label(name)
    shown.align("left", width)
    return shown.plain


def _draw_reliability(title: str, predictions: Sequence[Prediction]) -> None:
    click.echo(f"\nReliability {title}: bars show how often it was right, and │ how sure it was")
    for index, bin in measures.reliability(predictions).items():
        drawn, at = bar(bin.accuracy), min(int(bin.confidence * BAR), BAR - 1)
        click.echo(
            f"  {index / BINS:4.0%} to {(index + 1) / BINS:4.0%}  "
            f"{drawn[:at]}│{drawn[at + 1 :]} {bin.accuracy:4.0%} of {bin.count}"
        )
