"""--allow-origin: which web pages and desktop apps may call a gateway."""

import random

import httpx
import pytest

from gramway.errors import SetupError
from gramway_gateway.origins import Origins
from tests.support import processes

APP, STRANGER = "app://notes.example", "https://notes.example"
CHAT = "/v1/chat/completions"
BODY = {"messages": [{"role": "user", "content": "say:a"}], "colour": "red"}
PREFLIGHT = {
    "access-control-request-method": "POST",
    "access-control-request-headers": "authorization,content-type,x-stainless-os",
    "access-control-request-private-network": "true",
}


@pytest.fixture(scope="module", params=[(), ("--api-key", "k")], ids=["keyless", "with a key"])
def http(scripted, request):
    flags = "--allow-origin", "App://Notes.example/", "--allow-origin", "tauri://localhost"
    with processes.gateway(scripted.redis, *flags, *request.param) as (url, _):
        yield httpx.Client(base_url=url, timeout=120)


def sharing(reply):
    return {name for name in reply.headers if name.startswith("access-control-")}


def test_a_named_origins_preflight_needs_no_key(http):
    reply = http.options(CHAT, headers=PREFLIGHT | {"origin": APP})
    headers = reply.headers
    assert (reply.status_code, headers["access-control-allow-origin"]) == (204, APP)
    assert headers["access-control-allow-headers"] == PREFLIGHT["access-control-request-headers"]
    assert headers["access-control-allow-private-network"] == "true"
    assert "Origin" in headers["vary"]
    routes = http.get("/docs/openapi.json").json()["paths"].values()
    methods = {method.upper() for route in routes for method in route}
    assert methods == set(headers["access-control-allow-methods"].split(", "))


@pytest.mark.parametrize(
    ("path", "fields", "status"),
    [(CHAT, {}, 200), (CHAT, {"stream": True}, 200), (CHAT, {"n": 0}, 400), ("/v1/none", {}, 404)],
)
def test_a_named_origin_may_read_answers_streams_and_errors(http, path, fields, status):
    reply = http.post(path, json=BODY | fields, headers={"origin": APP, "x-api-key": "k"})
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (status, APP)
    assert reply.headers["vary"] == "Origin"
    own = {"x-gramway-ignored", "x-gramway-weights"} if status == 200 else set()
    assert own | {"x-request-id"} <= set(reply.headers["access-control-expose-headers"].split(", "))


@pytest.mark.parametrize(
    "origin", [STRANGER, f"{APP}.org", f"{APP}:1", "app://notesxexample", "null"]
)
def test_no_other_origin_gets_in(http, origin):
    headers = {"origin": origin}
    for reply in http.options(CHAT, headers=PREFLIGHT | headers), http.post(CHAT, headers=headers):
        assert reply.status_code in (401, 403)
        assert (sharing(reply), reply.headers["vary"]) == (set(), "Origin")


def test_a_named_origin_needs_a_key_when_any_caller_does(http):
    reply = http.post(CHAT, json=BODY, headers={"origin": APP})
    assert reply.status_code == http.post(CHAT, json=BODY).status_code
    assert reply.headers["access-control-allow-origin"] == APP


def test_the_default_is_closed(scripted):
    reply = scripted.http.options(CHAT, headers=PREFLIGHT | {"origin": APP})
    assert (reply.status_code, sharing(reply)) == (403, set())
    assert "--allow-origin" in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        (" HTTPS://Example.com:443/ ", "https://example.com"),
        ("http://localhost:80", "http://localhost"),
        ("http://localhost:443", "http://localhost:443"),
        ("http://[0:0:0:0:0:0:0:1]:3000", "http://[::1]:3000"),
        ("https://a.example, https://b.example,", "https://b.example"),
        ("app://.", "app://."),
        ("app://Notes", "app://Notes"),
        ("chrome-extension://abcdef/", "chrome-extension://abcdef"),
    ],
)
def test_an_origin_may_be_typed_in_any_of_its_spellings(typed, sent):
    assert sent in Origins([typed], has_keys=False)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("localhost:3000", "Write a scheme"),
        ("https://ada@example.com", "Write a scheme"),
        ("https://example.com/app", r"say https://example\.com\."),
        ("https://*.example.com", "wildcard"),
        ("https://bücher.example", "xn--"),
        ("http://localhost:99999", "at most 65535"),
        ("file:///home/page.html", "opened from a file"),
        ("*", "--api-key"),
        ("NULL", "--api-key"),
    ],
)
def test_what_would_match_nothing_or_too_much_is_refused_with_the_cause(typed, cause):
    with pytest.raises(SetupError, match=cause):
        Origins([typed], has_keys=False)


def test_with_keys_any_site_may_be_allowed():
    assert STRANGER in Origins(["*"], has_keys=True)
    files = Origins(["null"], has_keys=True)
    assert ("null" in files, STRANGER in files) == (True, False)


def test_nothing_that_is_typed_lets_a_stranger_in():
    pieces = ["http", "https", "://", ":", "/", ".", "*", "[", "]", "80", "notes", "@", ",", "\n"]
    chosen, accepted = random.Random(0), 0
    for _ in range(3000):
        typed = chosen.choice(["", "https://"]) + "".join(chosen.choices(pieces, k=3))
        try:
            origins = Origins([typed], has_keys=False)
        except SetupError:
            continue
        accepted += 1
        assert not any(each in origins for each in (STRANGER, "null", "*", ""))
    assert accepted > 50
