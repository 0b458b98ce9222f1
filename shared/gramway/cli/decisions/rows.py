"""Read the labelled rows of a file."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import click
import msgspec

from gramway.cli.decisions.client import read_requests
from gramway.cli.decisions.examples import Row
from gramway.cli.decisions.labels import read_labels
from gramway.cli.files import blaming, warn


class _Line(msgspec.Struct):
    questions: dict[str, Any]
    labels: dict[str, Any] | None = None


def read_rows(path: Path) -> list[Row]:
    rows, unlabelled = [], defaultdict(list)
    for place, text, request in read_requests(path):
        with blaming(place):
            line = msgspec.json.decode(text, type=_Line)
            labels = read_labels(line.questions, line.labels or {})
        for id in line.questions:
            if all(label.id != id for label in labels):
                unlabelled[id].append(place)
        if labels:
            rows.append(Row(place, request, labels))
    if not rows:
        raise click.ClickException(f"{path} has no labels.")
    for id, places in unlabelled.items():
        count = f"{len(places)} rows have" if len(places) > 1 else "1 row has"
        warn(f"{count} no label for {id!r}. The first is {places[0]}.")
    return rows
