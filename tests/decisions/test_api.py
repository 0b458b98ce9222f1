"""Both routes, through both official SDKs."""

import json
import math
from contextlib import closing

import pytest
import redis
import typesafe_sdk
from backports import zstd

from gramway import probabilities
from tests.conftest import Stack
from tests.support import clef, processes
from tests.support.deciding import REFUND, TEAM, TICKET, URGENCY
from tests.support.jobs import decoding, job_keys, send

LEVELS = [{"label": label} for label in URGENCY["criteria"]]
OPENAI_TICKET = {
    "input": [{"role": "user", "content": [{"type": "input_json", "data": TICKET["state"]}]}],
    "questions": [
        {
            "type": "choice",
            "name": "team",
            "instructions": TEAM["instructions"],
            "choices": [{"value": key} for key in TEAM["criteria"]],
        },
        {"type": "predicate", "name": "refund", "instructions": REFUND["instructions"]},
        {
            "type": "score",
            "name": "urgency",
            "instructions": URGENCY["instructions"],
            "levels": LEVELS,
        },
    ],
}


def post(stack, **fields):
    return stack.http.post("/v1/systemone", json=TICKET | fields)


def openai_choice(*values):
    choices = [{"value": value} for value in values]
    return {"questions": [{"type": "choice", "instructions": "?", "choices": choices}]}


def typesafe(stack, **options):
    return typesafe_sdk.TypeSafeClient(api_key="unused", base_url=stack.url, timeout=120, **options)


@pytest.fixture(scope="module")
def joint(tiny_clef):
    """The tiny Clef model, on a worker of each backend."""
    with processes.both_backends(tiny_clef, "clef") as (url, gateway, address):
        yield Stack(url, gateway, address)


@pytest.mark.parametrize("backend", ["llamacpp", "mlx"])
@pytest.mark.parametrize("model", ["mixed", "joint"])
def test_both_sdks_get_the_same_answers_from_either_worker(request, model, backend):
    stack, pin = request.getfixturevalue(model), {"backend": backend}
    theirs = typesafe(stack).system_one(**TICKET, extra_body=pin)
    client = stack.openai.copy(_extra_kwargs={"_strict_response_validation": True})
    ours = client.decisions.create(model=theirs.model, **OPENAI_TICKET, extra_body=pin)
    team, refund, urgency = ours.answers
    choice, score = theirs.choices["team"], theirs.scores["urgency"]
    assert ours.backend == theirs.raw_http_response.headers["x-gramway-backend"] == backend
    assert {p.value: p.probability for p in team.probabilities} == choice.probabilities
    assert (team.name, team.choice) == ("team", choice.choice)
    assert refund.probability == theirs.nouls["refund"].noul
    assert (urgency.score, urgency.confidence) == (score.score, score.confidence)
    assert score.legend == dict(enumerate(URGENCY["criteria"]))
    assert ours.usage.input_tokens == theirs.usage.input_tokens > 0


@pytest.mark.parametrize("backend", ["llamacpp", "mlx"])
def test_a_joint_head_answers_as_llama_server_does(joint, backend):
    def alike(ours, theirs):
        if isinstance(theirs, dict):
            return all(alike(ours[key], value) for key, value in theirs.items())
        return ours == (pytest.approx(theirs, abs=0.002) if isinstance(theirs, float) else theirs)

    for case in clef.recorded():
        reply = joint.http.post("/v1/systemone", json=case["request"] | {"backend": backend}).json()
        assert alike(reply, case["response"]), (reply, case["response"])
        assert reply["prompt_format_version"] == 3


def test_a_joint_head_says_that_it_cannot_chat(joint, scripted):
    assert joint.http.get("/v1/models/clef").json()["capabilities"] == ["decisions"]
    assert scripted.http.get("/v1/models/m").json()["capabilities"][:2] == ["chat", "decisions"]
    assert "no chat" in typesafe(joint).models.list().models[0].description
    check = joint.http.post("/v1/constraints/check", json={"regex": "a"})
    for reply in (joint.post(), joint.post(stream=True), check, post(joint, list_options=False)):
        assert (reply.status_code, reply.json()["error"]["code"]) == (400, "unsupported_by_model")


@pytest.mark.parametrize("backend", ["llamacpp", "mlx"])
def test_a_prompt_too_long_for_one_pass_is_refused(joint, backend):
    reply = post(joint, state="word " * 2000, backend=backend)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "context_length_exceeded")


@pytest.mark.parametrize("model", ["scripted", "joint"])
def test_true_and_the_string_true_are_two_options(request, model):
    values = ["true", True, False]
    create = request.getfixturevalue(model).openai.decisions.create
    (answer,) = create(model="", input="hi", **openai_choice(*values)).answers
    assert [repr(p.value) for p in answer.probabilities] == list(map(repr, values))
    assert answer.name is None


def test_the_answer_follows_the_state(scripted):
    for key in TEAM["criteria"]:
        assert post(scripted, state=f"say:Answer: {key}").json()["answers"]["team"]["choice"] == key


@pytest.mark.parametrize("listed", [False, True])
def test_reordering_options_changes_no_probability(scripted, listed):
    def ask(keys):
        question = TEAM | {"criteria": dict.fromkeys(keys)}
        return post(scripted, questions={"q": question}, list_options=listed).json()["answers"]["q"]

    first, second = ask("cadb"), ask("bdca")
    assert first == second
    assert [list(answer["probabilities"]) for answer in (first, second)] == [[*"cadb"], [*"bdca"]]


def test_a_temperature_divides_the_scores(scripted):
    plain, warm = (post(scripted, **t).json()["answers"]["team"] for t in ({}, {"temperature": 4}))
    logs = [math.log(p) for p in plain["probabilities"].values()]
    assert list(warm["probabilities"].values()) == pytest.approx(probabilities.softmax(logs, 4))
    assert [answer["temperature_source"] for answer in (plain, warm)] == ["default", "request"]
    assert post(scripted, temperature=5e-324).json()["answers"]["team"]["confidence"] == 1


def test_the_arithmetic_is_as_documented():
    levels = [0.0023, 0.116, 0.6753, 0.2064]
    assert probabilities.expected_level(levels) == pytest.approx(2.0858)
    assert probabilities.score_confidence(levels) == pytest.approx(0.673)
    assert probabilities.score_confidence([0.5, 0, 0.5]) == 0
    assert probabilities.choice_confidence([0.6, 0.2, 0.2]) == pytest.approx(0.4)
    assert probabilities.choice_confidence([1.0]) == 1


def test_loose_but_clear_requests_are_answered(scripted):
    described = {"type": "noul", "criteria": {"true": "Spam", "false": None}}
    questions = {
        "plain": described,
        "shouted": {
            "type": "noul",
            "instructions": " ",
            "criteria": {" TRUE": "Spam", "False": ""},
        },
        "lone": {"type": "choice", "criteria": {"only": None}},
    }
    answers = post(scripted, state={"id": 10**30}, questions=questions).json()["answers"]
    assert answers["plain"] == answers["shouted"]
    assert (answers["lone"]["probabilities"], answers["lone"]["confidence"]) == ({"only": 1.0}, 1)


def test_a_conversation_with_tool_calls_is_a_state(scripted):
    def ask(output):
        items = [
            {"role": "user", "content": "Weather?"},
            {"type": "function_call", "call_id": "c", "name": "weather", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": output},
            {"role": "assistant", "content": [{"type": "output_text", "text": "Rain."}]},
        ]
        request = OPENAI_TICKET | {"input": items}
        return scripted.openai.decisions.create(model="m", **request).answers

    assert ask("rain") == ask([{"type": "input_text", "text": "rain"}]) != ask("sun")


def choice(*keys):
    return {"questions": {"q": TEAM | {"criteria": dict.fromkeys(keys)}}}


def asking(question, **changes):
    return {"questions": {"q": question | changes}}


def nested(depth):
    return [nested(depth - 1)] if depth else "x"


INVALID, LIMIT, UNSUPPORTED = "invalid_request", "limit_exceeded", "unsupported_field"


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        *(({"state": state}, INVALID, "blank") for state in ("", " \r\n", "\ufeff", {}, [], None)),
        ({"state": 7}, INVALID, "state"),
        ({"state": nested(70)}, LIMIT, "levels deep"),
        ({"questions": {}}, INVALID, "at least one question"),
        ({"questions": dict.fromkeys(map(str, range(401)), REFUND)}, LIMIT, "--max-questions"),
        (choice("a", ""), INVALID, "blank key"),
        (choice("a", "  "), INVALID, "blank key"),
        *((choice("a", f"b{c}c"), INVALID, "control character") for c in "\n\t\x00\x7f\x85"),
        (choice("Yes", " yes "), INVALID, "repeats"),
        (choice(), INVALID, "at least 1 option"),
        (choice(*map(str, range(256))), LIMIT, "--max-options"),
        (asking(TEAM, criteria=["a", "b"]), INVALID, "must be an object"),
        (asking(TEAM, options=["a"]), INVALID, "options"),
        (asking(REFUND, criteria={"yes": "a"}), INVALID, '"true" and "false"'),
        (asking(REFUND, criteria={"true": "a", "TRUE": "b"}), INVALID, "repeats"),
        (asking(REFUND, instructions=""), INVALID, "asks nothing"),
        (asking(REFUND, type="box"), UNSUPPORTED, "images"),
        (asking(URGENCY, criteria=["only"]), INVALID, "at least 2 levels"),
        (asking(URGENCY, criteria=["a", " "]), INVALID, "blank level"),
        (asking(URGENCY, criteria=list(map(str, range(27)))), LIMIT, "--max-levels"),
        (asking(URGENCY, criteria={"a": None}), INVALID, "must be a list"),
        ({"assets": {"a": {}}}, INVALID, "assets.a needs data_base64"),
        ({"temperature": 0}, INVALID, "temperature"),
        ({"prompt_format_version": 3}, INVALID, "is version 1, not 3"),
        ({"state": "s" * 5000}, "context_length_exceeded", "--context"),
    ],
)
def test_a_refusal_names_its_cause(scripted, fields, code, cause):
    reply = post(scripted, **fields)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, code)
    assert cause in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        *(({"input": v}, "blank") for v in (" ", [], [{"role": "system", "content": []}])),
        ({"input": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "input_audio"),
        ({"input": [{"content": "hi"}]}, "needs role"),
        ({"questions": []}, "at least one question"),
        (openai_choice("a"), "at least 2 options"),
        (openai_choice(True, True), "repeats"),
        (openai_choice("a", "A "), "repeats"),
        (openai_choice("a", ""), "blank key"),
        ({"questions": [{"type": "score", "instructions": "?", "levels": LEVELS * 2}]}, "repeats"),
    ],
)
def test_openais_spelling_is_refused_alike(scripted, fields, cause):
    reply = scripted.http.post("/v1/decisions", json=OPENAI_TICKET | fields)
    assert (reply.status_code, cause in reply.json()["error"]["message"]) == (400, True)


@pytest.mark.parametrize(
    ("old", "new"), [("other", "billing"), ("other", r"\u0062illing"), ("urgency", "team")]
)
def test_a_key_that_repeats_in_the_json_is_refused(scripted, old, new):
    reply = scripted.http.post("/v1/systemone", content=json.dumps(TICKET).replace(old, new))
    assert (reply.status_code, "repeats" in reply.json()["error"]["message"]) == (400, True)


def test_the_limits_themselves_are_allowed(scripted):
    for fields in (
        {"questions": dict.fromkeys(map(str, range(400)), REFUND)},
        choice(*map(str, range(255))),
        asking(URGENCY, criteria=list(map(str, range(26)))),
        {"state": nested(63), "prompt_format_version": 1},
    ):
        assert post(scripted, **fields).is_success


def test_typesafes_client_compresses_and_sees_errors(scripted):
    request = TICKET | {"state": "A long ticket. " * 100}
    packed, plain = (
        typesafe(scripted, compression=c).system_one(**request) for c in ("zstd", False)
    )
    assert packed.raw_http_response.request.headers["content-encoding"] == "zstd"
    assert packed.answers == plain.answers
    with pytest.raises(typesafe_sdk.TypeSafeError, match="is a damaged PNG"):
        typesafe(scripted).system_one(typesafe_sdk.Image(b"\x89PNG\r\n\x1a\n"), {"q": REFUND})


def test_a_compressed_body_is_bounded_and_checked(scripted):
    def status(content, encoding="zstd"):
        headers = {"content-encoding": encoding}
        return scripted.http.post("/v1/systemone", content=content, headers=headers).status_code

    whole = zstd.compress(json.dumps(TICKET).encode())
    assert (status(whole, "ZSTD"), status(zstd.compress(b" " * 50_000_000))) == (200, 413)
    assert status(whole[:-5]) == status(b"{}") == status(whole, "br") == 400


def test_a_decision_stops_when_its_client_leaves(scripted):
    many = TEAM | {"criteria": dict.fromkeys(f"{n}." for n in range(255))}
    questions = {str(n): many | {"instructions": str(n)} for n in range(60)}
    with closing(redis.Redis.from_url(scripted.redis)) as store:
        with send(scripted, "/v1/systemone", {"state": "slow:", "questions": questions}):
            processes.until(lambda: decoding(store))
            assert scripted.chat("say:by", timeout=60).choices[0].message.content == "by"
        processes.until(lambda: not job_keys(store), 20)
        # Had it gone on, it would be one of the two jobs that the worker has room for.
        with send(scripted), send(scripted):
            processes.until(lambda: decoding(store) == 2, 30)
