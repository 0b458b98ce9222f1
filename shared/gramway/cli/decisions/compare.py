"""`gramway compare`."""

import sys
from pathlib import Path

import click
from rich.console import Console
from rich.progress import track

from gramway.cli import options
from gramway.cli.decisions.client import Target, distribution, label, read_requests
from gramway.cli.files import blaming
from gramway.cli.options import FILE, flag
from gramway.cli.remote import Remote


@click.command()
@click.argument("file", type=FILE)
@flag("--url", "A gateway's URL.", multiple=True, default=[options.DEFAULT_URL])
@options.API_KEY
@click.option("--model", multiple=True, help="The name of a served model.")
@click.option("--backend", multiple=True, help="A backend: llamacpp or mlx.")
@flag("--weights", "The hash of a model's weights, as `gramway status` shows it.", multiple=True)
@flag(
    "--temperature",
    "The temperature for both sides, so that their calibrations are ignored.",
    type=float,
)
@flag(
    "--tolerance",
    "The largest difference between two probabilities that still passes.",
    default=0.005,
    type=click.FloatRange(0),
)
def compare(
    file: Path,
    temperature: float | None,
    tolerance: float,
    api_key: str | None,
    **sides: tuple[str, ...],
) -> None:
    """Show where the decisions of two models or backends differ most.

    FILE holds a request for /v1/systemone, or one on each line. To choose the two sides, give
    --url, --model, --backend or --weights twice. You needn't if only two are being served.

    The exit status is 1 if a probability differs by more than the tolerance.
    """
    first, second = _targets(sides, api_key)
    click.echo(f"A  {first}\nB  {second}\n")
    worst: dict[str, tuple[float, str]] = {}  # By question.
    flips = count = 0
    lines = list(read_requests(file))
    for place, _, request in track(
        lines, "Comparing", console=Console(stderr=True), transient=True
    ):
        with blaming(place):
            ours, theirs = (t.decide(request, temperature=temperature) for t in (first, second))
        for id, answer in ours["answers"].items():
            a, b = distribution(answer), distribution(theirs["answers"][id])
            gap, key = max((abs(a[key] - b[key]), key) for key in a)
            where = f"{label(id)}, option {label(key)}: A {a[key]:.4f}, B {b[key]:.4f} ({place})"
            worst[id] = max(worst.get(id, (gap, where)), (gap, where))
            flips += max(a, key=a.__getitem__) != max(b, key=b.__getitem__)
            count += 1
    ranked = sorted(worst.values(), reverse=True)
    for gap, where in ranked[:10]:
        click.echo(f"{gap:.6f}  {where}")
    passes = ranked[0][0] <= tolerance
    click.echo(
        f"\nThe largest difference is {ranked[0][0]:.6f}, {'within' if passes else 'past'} the "
        f"tolerance of {tolerance:g}. The likeliest option differs in {flips} of {count} answers."
    )
    if not passes:
        sys.exit(1)


def _targets(sides: dict[str, tuple[str, ...]], api_key: str | None) -> list[Target]:
    if any(len(values) > 2 for values in sides.values()):
        raise click.UsageError("There are two sides, so give no flag more than twice.")
    found: list[Target] = []
    for side in (0, -1)[: max(map(len, sides.values()))]:
        chosen = {name: values[side] for name, values in sides.items() if values}
        found += Target(Remote(chosen.pop("url"), api_key), **chosen).candidates()
    if len(found) != 2:
        raise click.UsageError(
            "Choose two sets of weights, by giving --url, --model, --backend or --weights twice. "
            f"These match: {'; '.join(dict.fromkeys(map(str, found)))}."
        )
    return found
