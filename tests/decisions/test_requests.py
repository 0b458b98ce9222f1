"""A request that carries a calibration, and a choice that takes several options."""

import math

import pytest
import typesafe_sdk

from gramway import Gramway
from gramway.calibration import question_hash
from gramway.probabilities import softmax
from tests.support.deciding import REFUND, TEAM, TICKET, decision

TOPICS = {
    "type": "choice",
    "multiple": True,
    "instructions": "What is it about?",
    "criteria": {"lost_card": None, "billing": "Charges", "other": None},
}
FIT = {"temperature": 2, "list_options": False, "examples": 50}


def post(stack, **fields):
    return stack.http.post("/v1/systemone", json=TICKET | fields)


def answers(stack, **fields):
    return post(stack, **fields).json()["answers"]


def calibration(*fits, **changes):
    hashed = {question_hash(decision(questions={"q": q}).questions[0]): fit for q, fit in fits}
    stamp = {"version": 2, "model": "m", "weights": "0123456789abcdef", "prompt_format_version": 1}
    return stamp | {"groups": {}, "questions": hashed} | changes


def test_a_carried_bias_is_added_after_the_temperature(scripted):
    carried = calibration((TEAM, FIT | {"bias": {"other": 30, "technical": -1}}))
    plain, found = answers(scripted), answers(scripted, calibration=carried)
    scores = [math.log(p) for p in plain["team"]["probabilities"].values()]
    expected = softmax([s / 2 + bias for s, bias in zip(scores, (0, -1, 30), strict=True)], 1)
    assert list(found["team"]["probabilities"].values()) == pytest.approx(expected)
    assert (found["team"]["choice"], found["team"]["bias"]) == ("other", [0, -1, 30])
    assert found["refund"] == plain["refund"]


def test_a_bias_is_left_out_for_another_temperature_or_way_of_asking(scripted):
    carried = calibration((TEAM, FIT | {"bias": {"other": 30}}))
    for fields in ({"temperature": 2}, {"list_options": True}):
        assert answers(scripted, calibration=carried, **fields) == answers(scripted, **fields)


def test_a_questions_own_entry_comes_before_its_groups(scripted):
    others = {name: REFUND | {"instructions": name} for name in ("kept", "new")}
    groups = {"noul.2": FIT | {"temperature": 7}}
    carried = calibration((REFUND, FIT), (others["kept"], None), groups=groups)
    found = answers(scripted, questions={"own": REFUND} | others, calibration=carried)
    assert [answer["temperature"] for answer in found.values()] == [2, 1, 7]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"calibration": calibration(weights="f" * 16)}, "is for the weights ffff"),
        ({"calibration": calibration(prompt_format_version=2)}, "version 1, not 2"),
        ({"calibration": calibration(), "prompt_format_version": 2}, "format 1, not 2"),
        ({"calibration": calibration(version=3)}, "Upgrade"),
        ({"calibration": {}}, "`version`"),
        ({"calibration": "calibration.json"}, "$.calibration"),
        ({"calibration": calibration((TEAM, FIT | {"biases": {}}))}, "`biases`"),
        ({"calibration": calibration((TEAM, FIT | {"bias": {"sales": 1}}))}, "'sales'"),
        ({"calibration": calibration((TEAM, FIT | {"bias": {"other": 1e308}}))}, "bias"),
        ({"questions": {"q": REFUND | {"multiple": True}}}, "only for a choice"),
        ({"questions": dict.fromkeys(map(str, range(134)), TOPICS)}, "each option counts"),
    ],
)
def test_a_refusal_names_its_cause(scripted, fields, cause):
    reply = post(scripted, **fields)
    assert (reply.status_code, cause in reply.json()["error"]["message"]) == (400, True)


def noul(option):
    return {"type": "noul", "instructions": f'What is it about?\nDoes "{option}" apply?'}


def leaning(yes):
    return FIT | {"bias": {"true": 99 if yes else -99}}


NOULS = {
    "lost_card": noul("lost card"),
    "billing": noul("billing: Charges"),
    "other": noul("other"),
}
TWO_APPLY = calibration(*((each, leaning(key != "billing")) for key, each in NOULS.items()))


def test_each_of_several_options_is_a_noul_of_its_own(scripted):
    found = answers(scripted, questions={"before": TEAM, "topics": TOPICS} | NOULS)
    shares = {key: found[key]["noul"] for key in NOULS}
    assert list(found["topics"]["probabilities"].items()) == list(shares.items())
    assert found["topics"]["selected"] == [key for key in shares if shares[key] >= 0.5]
    assert found["topics"]["choice"] == max(shares, key=shares.get)
    least = min(abs(2 * share - 1) for share in shares.values())
    assert found["topics"]["confidence"] == pytest.approx(least)


def test_both_sdks_and_the_python_api_read_several_options(scripted):
    extra, questions = {"calibration": TWO_APPLY}, {"topics": TOPICS}
    client = typesafe_sdk.TypeSafeClient(api_key="unused", base_url=scripted.url, timeout=120)
    theirs = client.system_one("s", questions, extra_body=extra).choices["topics"]
    choices = [{"value": key, "description": text} for key, text in TOPICS["criteria"].items()]
    question = {key: TOPICS[key] for key in ("type", "multiple", "instructions")}
    strict = scripted.openai.copy(_extra_kwargs={"_strict_response_validation": True})
    (ours,) = strict.decisions.create(
        model="m", input="s", questions=[question | {"choices": choices}], extra_body=extra
    ).answers
    with Gramway(url=scripted.url) as model:
        decided = model.decide("s", questions, **extra)["topics"]
    assert decided.value == ours.selected == ["lost_card", "other"]
    assert [option["bias"][0] for option in ours.options] == [99, -99, 99]
    found = {p.value: p.probability for p in ours.probabilities}
    assert found == theirs.probabilities == decided.probabilities
