"""Held-out log loss of yes-or-no questions: with no fit, a temperature, and a bias as well.

    python benchmarks/calibration.py FIT TEST --scores scores.pickle

FIT and TEST are files for `gramway calibrate`, each row of which has one labelled choice. They
become "Is this about X?" in two ways. Some questions have one X for every row: the two files'
commonest labels. In another, X is the row's label on even rows and a wrong option on odd ones.
"""

import json
import pickle
import random
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import fmean

import click

from gramway.cli.decisions import fitting, measures
from gramway.cli.decisions.client import Target
from gramway.cli.decisions.examples import Row, score_rows
from gramway.cli.decisions.labels import read_labels
from gramway.cli.files import json_lines
from gramway.cli.options import DEFAULT_URL, FILE
from gramway.cli.remote import Remote


def choices(path):
    """Each row's state, label and wrong options."""
    for _, text in json_lines(path):
        row = json.loads(text)
        ((id, label),) = row["labels"].items()
        yield row["state"], label, [key for key in row["questions"][id]["criteria"] if key != label]


def recast(path, fixed):
    chance = random.Random(0)
    for number, (state, label, wrong) in enumerate(choices(path)):
        topics = {"varying": chance.choice(wrong) if number % 2 else label}
        topics |= {topic: topic for topic in fixed}
        questions = {
            id: {"type": "noul", "instructions": f"Is this about {topic.replace('_', ' ')}?"}
            for id, topic in topics.items()
        }
        labels = read_labels(questions, {id: topic == label for id, topic in topics.items()})
        yield Row(f"{path}, row {number + 1}", {"state": state, "questions": questions}, labels)


def ranked_rightly(examples):
    """The area under the ROC curve, which no temperature or bias changes."""
    margins = [(each.label, each.scores[False][0] - each.scores[False][1]) for each in examples]
    yes, no = ([margin for label, margin in margins if label == wanted] for wanted in (0, 1))
    return fmean(one > other for one in yes for other in no)


@click.command(help=__doc__)
@click.argument("files", nargs=2, type=FILE)
@click.option("--url", default=DEFAULT_URL)
@click.option("--fixed", default=2, help="How many questions have one X for every row.")
@click.option("--scores", type=Path, help="Keeps the model's scores, for a later run.")
def main(files, url, fixed, scores):
    if scores and scores.exists():
        fit, test = pickle.loads(scores.read_bytes())
    else:
        counts = Counter(label for path in files for _, label, _ in choices(path))
        topics, target = [topic for topic, _ in counts.most_common(fixed)], Target(Remote(url))
        fit, test = (
            score_rows(list(recast(path, topics)), target, [False], path.name)[0] for path in files
        )
        if scores:
            scores.write_bytes(pickle.dumps((fit, test)))
    tests = fitting.split(test, lambda each: each.name)
    print(f"{'':40} Yes in fit, test  Accuracy  Log loss")
    for name, own in fitting.split(fit, lambda each: each.name).items():
        yes = [sum(each.label == 0 for each in part) for part in (own, tests[name])]
        verdicts = fitting.judge(own)
        # The test rows play no part in any but the last, which shows the most that a fit can gain.
        fits = {
            "default": None,
            "temperature": fitting.fit(own, listed=False, biased=False),
            "and bias": fitting.fit(own, listed=False, biased=True),
            "as chosen": verdicts.questions.get(own[0].question, verdicts.groups["noul.2"]).fit,
            "fit to test": fitting.fit(tests[name], listed=False, biased=True),
        }
        found = {
            kind: list(map(partial(fitting.predict, fit=fitted), tests[name]))
            for kind, fitted in fits.items()
        }
        share = yes[0] / len(own)
        found["rate alone"] = [
            measures.Prediction([share, 1 - share], e.label) for e in tests[name]
        ]
        print(f"{name}: a yes scores above a no in {ranked_rightly(tests[name]):.0%} of pairs")
        for kind, each in found.items():
            print(
                f"{name:26} {kind:13} {yes[0]:10}, {yes[1]:4} "
                f"{measures.accuracy(each):9.1%} {measures.log_loss(each):9.3f}"
            )


if __name__ == "__main__":
    main()
