"""A llama.cpp worker and an MLX worker behind one gateway, under one name."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import redis

from tests.support import processes
from tests.support.jobs import send

SHAPE = {"regex": "[a-z]{12}", "temperature": 0}
ENDLESS = {"regex": "[0-9]{9000}", "max_tokens": None}


@pytest.fixture
def weights(mixed):
    served = mixed.http.get("/v1/models/both").json()["backends"]
    return {entry["backend"]: entry["weights"] for entry in served}


def origin(response):
    return response.headers["x-gramway-backend"], response.headers["x-gramway-weights"]


def test_both_take_jobs_and_give_the_same_answer(mixed, weights):
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda _: mixed.post(**SHAPE), range(48)))
    assert set(map(origin, replies)) == set(weights.items())
    assert len({reply.json()["choices"][0]["message"]["content"] for reply in replies}) == 1
    assert all(r.json()["system_fingerprint"] == "-".join(origin(r)) for r in replies)


def test_a_streams_header_names_what_answers_it(mixed):
    for _ in range(6):
        reply = mixed.post(stream=True, **SHAPE)
        assert f'"system_fingerprint":"{"-".join(origin(reply))}"' in reply.text


@pytest.mark.parametrize("backend", ["llamacpp", "mlx"])
def test_a_request_may_pin_a_backend_or_weights(mixed, weights, backend):
    for pin in ({"backend": backend.upper()}, {"weights": weights[backend]}):
        for stream in (False, True):
            assert origin(mixed.post(stream=stream, **SHAPE, **pin)) == (backend, weights[backend])


def test_a_pin_that_no_worker_has_is_refused(mixed, weights):
    for pin, listed in (
        ({"backend": "vllm"}, "llamacpp, mlx"),
        ({"backend": "mlx", "weights": weights["llamacpp"]}, weights["mlx"]),
    ):
        reply = mixed.post(**pin)
        assert (reply.status_code, reply.json()["error"]["param"]) == (404, list(pin)[-1])
        assert listed in reply.json()["error"]["message"]


def test_jobs_pinned_to_a_busy_backend_hide_none_behind_them(mixed):
    with closing(redis.Redis.from_url(mixed.redis)) as store, ExitStack() as waiting:
        for _ in range(130):
            waiting.enter_context(send(mixed, backend="mlx", **ENDLESS))
        processes.until(lambda: store.zcard("gramway:decode:both") > 110)
        assert origin(mixed.post(backend="llamacpp", **SHAPE))[0] == "llamacpp"
        assert store.zcard("gramway:decode:both") > 100


def test_a_prompt_must_fit_every_worker_that_may_take_it(mixed):
    long = {"content": "word " * 1200, "max_tokens": 1}
    for _ in range(4):
        assert mixed.post(**long).json()["error"]["code"] == "context_length_exceeded"
    assert mixed.post(backend="llamacpp", **long).is_success


@pytest.mark.parametrize("part", ["vocabulary", "chat template"])
def test_a_worker_with_another_fingerprint_is_turned_away(
    mixed, tiny, sentencepiece, tmp_path, part
):
    folder = sentencepiece[0]
    if part == "chat template":
        folder = shutil.copytree(tiny["dense"], tmp_path / "other")
        (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    flags = "--model", folder, "--served-name", "both", "--backend", "mlx"
    with processes.worker(mixed.redis, *flags, log=tmp_path / "log") as worker:
        assert worker.wait(120) == 1
    said = (tmp_path / "log").read_text()
    assert f"whose {part} differs" in said
    assert "Traceback" not in said
    assert [entry["workers"] for entry in mixed.http.get("/v1/models/both").json()["backends"]] == [
        1,
        1,
    ]
