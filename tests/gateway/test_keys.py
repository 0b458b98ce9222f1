"""API keys, their limits, and what keeps a gateway with none to its own machine."""

import json
import select
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import httpx
import openai
import pytest
from click.testing import CliRunner

from gramway.cli import main
from tests.conftest import Stack
from tests.support import processes

KEYS = """\ufeff# The team's keys.\r
\r
ada-old name=ada\r
ada-new  Name=ada  # Her next one.\r
bob rate=999999999\r
hasty rate=3\r
narrow concurrency=1 flex\r
typist rate=2 concurrency=1\r
looper rate=2\r
hog rate=2 concurrency=1\r
"""


@pytest.fixture(scope="module")
def holder(thinker, tmp_path_factory):
    """Gives a client with a key, on either of two gateways."""
    (path := tmp_path_factory.mktemp("keys") / "keys").write_text(KEYS)
    flags = thinker.redis, "--api-key-file", path, "--api-key", "cy", "--api-key", "di"
    with processes.gateway(*flags) as first, processes.gateway(*flags) as second:
        yield lambda key, gateway=0: Stack(*(first, second)[gateway], key=key)


def test_every_route_but_the_probes_and_the_docs_needs_a_key(holder):
    stack = holder("bo")
    routes = stack.http.get("/docs/openapi.json").json()["paths"]
    for path, method in ((each, method) for each in routes for method in routes[each]):
        for http in (stack.http, httpx):
            reply = http.request(method, stack.url + path)
            assert reply.status_code == (200 if path in ("/health", "/ready") else 401)
    with pytest.raises(openai.AuthenticationError):
        stack.chat("hi")
    assert all(holder(key).chat("say:a").choices for key in ("bob", "cy", "di"))
    assert (
        not CliRunner()
        .invoke(main, ["generate", "say:a", "--url", stack.url, "--api-key", "cy"])
        .exit_code
    )


def test_a_command_with_no_key_is_told_which_flag_takes_one(holder):
    ended = CliRunner().invoke(main, ["status", "--url", holder("bo").url])
    assert ended.exit_code == 1
    assert "with --api-key" in ended.stderr


def test_limits_hold_across_gateways_and_for_one_key_alone(holder):
    replies = [holder("hasty", n % 2).post("say:a") for n in range(5)]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 429, 429]
    assert 1 <= int(replies[-1].headers["retry-after"]) <= 20
    with holder("narrow").chat("slow:", stream=True):
        assert "1 at once" in holder("narrow", 1).post().json()["error"]["message"]
        assert holder("bob", 1).post("say:a").is_success
    processes.until(lambda: holder("narrow", 1).post("say:a").is_success, 20)


def check(stack, **body):
    return stack.http.post("/v1/constraints/check", json=body)


def test_checks_and_a_keys_other_requests_are_counted_apart(holder):
    typist = holder("typist")
    assert all(check(typist, regex="a" * length).is_success for length in range(1, 6))
    assert typist.post("say:a").is_success
    with typist.chat("slow:", stream=True):  # Now both of the key's limits are reached.
        assert check(typist, regex="a").is_success


def test_a_keys_checks_have_a_rate_of_their_own(holder):
    looper = holder("looper")
    replies = (check(looper, regex="a") for _ in range(1000))
    allowed, refusal = next((n, reply) for n, reply in enumerate(replies) if not reply.is_success)
    assert allowed >= 120
    assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
    assert "checks are limited to 120 a minute" in refusal.text
    assert looper.post("say:a").is_success


def test_a_keys_checks_are_held_to_its_concurrency(holder):
    slow = {"properties": {f"p{n}": {"pattern": f"{n}[ab]*a[ab]{{9}}$"} for n in range(300)}}
    body, key = json.dumps({"json_schema": slow}), {"x-api-key": "hog"}
    with ExitStack() as held:  # Closing the connections ends the compile.
        sent = {}
        for gateway in (0, 1):
            connection = HTTPConnection(holder("hog", gateway).url.removeprefix("http://"))
            held.enter_context(closing(connection))
            connection.request("POST", "/v1/constraints/check", body, key)
            sent[connection.sock] = connection
        (answered,), _, _ = select.select(sent, [], [])
        assert b"checks are limited to 1 at once" in sent[answered].getresponse().read()
        assert check(holder("bob"), regex="bob's").is_success
        assert holder("hog").post("say:a").is_success


def test_a_keys_responses_are_its_own(holder):
    ada, bob = holder("ada-old").openai.responses, holder("bob", 1).openai.responses
    made = ada.create(input="say:<think>x</think>\n\na", include=["reasoning.encrypted_content"])
    for attempt in (bob.retrieve, bob.cancel, bob.delete, bob.input_items.list):
        with pytest.raises(openai.NotFoundError):
            attempt(made.id)
    for fields in ({"previous_response_id": made.id}, {"input": [{"id": made.output[1].id}]}):
        with pytest.raises(openai.NotFoundError):
            bob.create(**{"input": "hi"} | fields)
    with pytest.raises(openai.BadRequestError, match="another key"):
        bob.create(input=made.output)
    assert holder("ada-new", 1).openai.responses.retrieve(made.id).output_text == "a"


def test_a_keys_prefixes_are_its_own(holder):
    def cached(key, letter="x"):
        usage = holder(key).chat(letter * 400, max_tokens=1).usage
        return usage.prompt_tokens_details.cached_tokens

    assert max(cached("cy"), cached("di")) < 20
    assert all(cached("cy", letter) < 20 for letter in "yzw")  # These push it out of the slots.
    assert cached("ada-old") < 20 < 400 < cached("cy")
    asked = {"input": "s" * 200, "questions": [{"type": "predicate", "instructions": "Is it?"}]}
    usages = [
        holder(key).http.post("/v1/decisions", json=asked).json()["usage"]
        for key in ("cy", "cy", "di")
    ]
    assert [u["input_tokens_details"]["cached_tokens"] > 200 for u in usages] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("origin", "host", "status"),
    [
        ("https://pages.example", None, 403),
        ("null", None, 403),
        (None, "pages.example:80", 403),
        ("http://127.0.0.1:1", None, 403),
        ("http://pages.example:80", "pages.example:80", 403),
        ("http://localhost:8000", "localhost:8000", 200),
        ("http://[::1]:8000", "[::1]:8000", 200),
    ],
)
def test_with_no_key_only_the_gateways_own_pages_may_call_it(scripted, origin, host, status):
    headers = {name: value for name, value in (("origin", origin), ("host", host)) if value}
    reply = scripted.http.post("/v1/constraints/check", json={"regex": "a"}, headers=headers)
    assert reply.status_code == status


@pytest.mark.parametrize(
    ("flags", "text", "cause"),
    [
        (["--host", "0.0.0.0"], "", "--allow-keyless"),
        (["--api-key-file"], "# None yet.\n", "has no keys"),
        (["--api-key-file"], "one\nhunter2 rate=fast", "line 2"),
        (["--api-key", ""], "", "one word"),
        (["--api-key", "hunter2 rate=5"], "", "one word"),
    ],
)
def test_a_gateway_does_not_start_with_less_protection_than_it_seems_to_have(
    scripted, tmp_path, flags, text, cause
):
    (tmp_path / "keys").write_text(text)
    arguments = [
        "gateway",
        "--redis",
        scripted.redis,
        "--port",
        httpx.URL(scripted.url).port,
        *flags,
        *[tmp_path / "keys"] * bool(text),
    ]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code
    assert (cause in result.stderr, "hunter2" in result.stderr) == (True, False)
