"""Which workers get a request, by its kind and by whether it has images."""

import asyncio
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from gramway.errors import Code, GramwayError
from gramway.protocol import (
    Count,
    Decide,
    Fingerprint,
    Generate,
    Image,
    Origin,
    Sampling,
    Turn,
    WorkerInfo,
)
from gramway_gateway.exchange import Exchange
from gramway_gateway.routing import Routed

CHAT = WorkerInfo(
    "1", "talker", Origin("llamacpp", "a"), Fingerprint("", ""), "", "", 99, 1, 0, ("chat",), ()
)
SEEING = replace(CHAT, id="2", sees=True, context=200, proposers=("lookup",))
EMBEDDING = replace(CHAT, id="3", model="embedder", kinds=("embeddings",))
BASE = replace(CHAT, id="4", model="base", kinds=("completions",))
IMAGE = Image(b"", 1, 1)
SHOWN = Generate((Turn("user", ("Look.", IMAGE)),), Sampling(0))


class Chat(Routed):
    kind = "chat"


class Embedding(Routed):
    kind = "embeddings"


def test_a_request_without_a_model_goes_to_the_only_one_of_its_kind():
    assert Chat().route([CHAT, EMBEDDING]).model == "talker"
    assert Embedding().route([CHAT, EMBEDDING]).model == "embedder"
    with pytest.raises(GramwayError, match=r"These are served: other, talker\.$"):
        Chat().route([CHAT, EMBEDDING, replace(CHAT, model="other")])


def test_tokens_come_from_the_model_that_a_completion_would_go_to():
    assert Routed().route([BASE, EMBEDDING]).model == "base"
    with pytest.raises(GramwayError, match="Name a model"):
        Routed().route([BASE, replace(CHAT, kinds=("chat", "completions"))])


@pytest.mark.parametrize(
    ("body", "workers", "advice"),
    [
        (Chat(model="embedder"), [CHAT, EMBEDDING], "/v1/embeddings, and not for chat. Use talker"),
        (Embedding(), [CHAT], "Start a model for embeddings"),
    ],
)
def test_a_model_of_another_kind_is_refused_with_what_to_use(body, workers, advice):
    with pytest.raises(GramwayError, match=advice) as refusal:
        body.route(workers)
    assert (refusal.value.code, refusal.value.param) == (Code.UNSUPPORTED_BY_MODEL, "model")


@pytest.mark.parametrize("job", [SHOWN, Count(SHOWN), Decide(b"1", (), images=(IMAGE,))])
@pytest.mark.parametrize("body", [Chat(), Chat(backend="llamacpp")])
def test_only_a_worker_that_can_see_takes_a_job_with_images(body, job):
    route = body.route([CHAT, SEEING]).for_job(job)
    assert (route.workers, route.context) == ([SEEING], 200)
    assert route.pin in set(SEEING.pins) - set(CHAT.pins)
    assert body.route([CHAT, SEEING], "lookup").for_job(job).pin in SEEING.pins


def test_any_worker_takes_text_or_refuses_images_that_none_can_see():
    text = replace(SHOWN, turns=(Turn("user", "Hello."),))
    assert Chat().route([CHAT, SEEING]).for_job(text).pin in set(CHAT.pins) & set(SEEING.pins)
    assert Chat().route([CHAT]).for_job(SHOWN).pin in CHAT.pins


def test_a_request_that_waits_for_a_worker_does_not_name_the_last_ones_weights():
    async def nobody():
        return []

    def origin(live):
        dispatcher = SimpleNamespace(live=live, recent=[SEEING], workers=nobody)
        route = asyncio.run(Exchange(dispatcher, AsyncExitStack()).route(Chat()))
        return route.for_job(SHOWN).origin

    assert (origin([SEEING]), origin([])) == (SEEING.origin, None)
