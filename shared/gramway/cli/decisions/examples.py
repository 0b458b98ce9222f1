"""Have a model score labelled rows."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.progress import track

from gramway.attachments import Attachment, decision_image
from gramway.calibration import group, question_hash
from gramway.cli.decisions.client import Target, distribution
from gramway.cli.decisions.fitting import Example
from gramway.cli.decisions.labels import Label
from gramway.cli.decisions.measures import log
from gramway.cli.files import blaming
from gramway.errors import GramwayError

AT_ONCE = 4  # Concurrent requests, so that the worker can batch them.


@dataclass(frozen=True)
class Row:
    place: str
    request: Mapping[str, object]
    labels: Sequence[Label]
    files: Sequence[Attachment] = ()


def score_rows(
    rows: Sequence[Row], target: Target, ways: Sequence[bool], title: str
) -> tuple[list[Example], int]:
    """Score the rows. Returns the examples, and the version of the prompt format used.

    `ways` are the values of `list_options` to try, which is whether the prompt lists the options.
    """

    def ask(row: Row) -> list[Any]:
        request = {**row.request, "temperature": None, "calibration": False}
        only_nouls = all(label.question.type == "noul" for label in row.labels)
        with blaming(row.place, GramwayError):
            if row.files:
                request["images"] = list(map(decision_image, row.files))
            return [target.decide(request, list_options=w) for w in ways[: 1 if only_nouls else 2]]

    examples, pool = [], ThreadPoolExecutor(AT_ONCE)
    try:
        asked = track(pool.map(ask, rows), title, len(rows), console=Console(stderr=True))
        for number, (replies, row) in enumerate(zip(asked, rows, strict=True)):
            for label in row.labels:
                # A question with one option can't be wrong, so it shows nothing.
                if len(label.question.options) > 1:
                    answers = [_answer(label, reply["answers"][label.id]) for reply in replies]
                    examples.append(_example(number, label, answers))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return examples, replies[0]["prompt_format_version"]


def _answer(label: Label, answer: Mapping[str, Any]) -> Mapping[str, Any]:
    """The answer for a label. With `multiple`, that is the yes-or-no answer for its option."""
    if label.option is None:
        return answer
    own = next(each for each in answer["options"] if each["value"] == label.option)
    return {"type": "noul", "noul": answer["probabilities"][label.option], **own}


def _example(row: int, label: Label, answers: Sequence[Mapping[str, Any]]) -> Example:
    question, scores = label.question, {}
    keys = [str(option.key) for option in question.options]
    for answer in answers:
        found = distribution(answer)
        scores[answer["list_options"]] = [answer["temperature"] * log(found[key]) for key in keys]
    name, hash = group(question.type, len(keys)), question_hash(question)
    right, temperature = keys.index(label.key), answers[0]["temperature"]
    return Example(row, name, hash, question.id, keys, right, scores, temperature)
