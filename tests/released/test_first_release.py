"""What a release stored opens whole. Commit 5ef102f wrote the files beside this one."""

import json
from contextlib import closing
from pathlib import Path

import redis

from gramway.calibration import Calibration, Fit
from tests.conftest import Stack
from tests.support import processes
from tests.support.calling import FLAT
from tests.support.deciding import TICKET

HERE = Path(__file__).parent
REPLAY_KEY = "a" * 16  # The one that its reasoning was sealed under.


def test_a_calibration_file_of_version_1():
    calibration = Calibration.read(HERE / "calibration-1.json")
    assert (calibration.model, calibration.weights) == ("m", "0123456789abcdef")
    fits = {"choice.3_5": Fit(70.18, False, 24), "score.3_5": Fit(2.284, False, 24)}
    assert (calibration.groups, calibration.questions) == (fits, {})


def test_a_calibration_file_of_version_1_gives_its_temperatures_and_no_bias(scripted):
    def answers(**fields):
        return scripted.http.post("/v1/systemone", json=TICKET | fields).json()["answers"]

    found = answers(calibration=json.loads((HERE / "calibration-1.json").read_text()))
    for id, temperature in (("team", 70.18), ("urgency", 2.284)):
        alone = answers(temperature=temperature)[id]
        assert found[id] == alone | {"temperature_source": "calibration"}
    assert found["refund"] == answers()["refund"]


def test_a_stored_response_of_format_1_and_its_sealed_reasoning(thinker):
    stored = json.loads((HERE / "response-1.json").read_text())
    response, asked = (json.loads(stored["record"][field]) for field in ("response", "input"))
    id = response["id"]
    with closing(redis.Redis.from_url(thinker.redis)) as keys:
        keys.hset(f"gramway:response::{id}", mapping=stored["record"])
        keys.rpush(f"gramway:response-events::{id}", *stored["events"])
    with processes.gateway(thinker.redis, "--replay-key", REPLAY_KEY) as (url, gateway):
        api = Stack(url, gateway).openai.responses
        assert api.retrieve(id).to_dict() == response
        assert [item.to_dict() for item in api.input_items.list(id)] == asked
        events = [event.to_dict(warnings=False) for event in api.retrieve(id, stream=True)]
        assert events == list(map(json.loads, stored["events"]))

        thought, *calls = response["output"]
        results = [
            {"type": "function_call_output", "call_id": call["call_id"], "output": "say:Ok"}
            for call in calls
        ]
        following = api.create(model="", previous_response_id=id, input=results, tools=FLAT)

        def count(reasoning):
            items = [*asked, {"type": "reasoning", "summary": [], **reasoning}, *calls, *results]
            return api.input_tokens.count(input=items, tools=FLAT).input_tokens

        sealed = count({"encrypted_content": thought["encrypted_content"]})
        assert following.usage.input_tokens == sealed > count({})
        api.delete(id), api.delete(following.id)
