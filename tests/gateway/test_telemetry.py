import json
import os
import secrets
import subprocess
import time
from types import SimpleNamespace

import pytest

from gramway.bus.client import WATCH
from tests.support import processes
from tests.support.calling import DOUBLED
from tests.support.collector import Scrape, collecting
from tests.support.deciding import TICKET
from tests.support.fleet import Fleet, begun
from tests.support.processes import HTTP, until

CALLER = "00f067aa0ba902b7"
CHAT = "/v1/chat/completions"
SCHEMA = {"type": "object", "properties": {"name": {"enum": ["alpha", "b"]}}, "required": ["name"]}


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A fleet that exports to a collector, and logs JSON to files."""
    logs = tmp_path_factory.mktemp("logs")
    with collecting() as collector, Fleet() as fleet:
        flags = "--log-format", "JSON", "--log-level", "info"
        stack = fleet.gateway(*flags, env=collector.env, log=logs / "gateway")
        fleet.worker(env=collector.env, log=logs / "worker")
        yield SimpleNamespace(stack=stack, collector=collector, logs=logs)


def traced(flags="01"):
    trace_id = secrets.token_hex(16)
    return trace_id, {"traceparent": f"00-{trace_id}-{CALLER}-{flags}"}


def asking(content, **fields):
    return {"messages": [{"role": "user", "content": content}], **fields}


def spans_of(collector, trace_id, count):
    until(lambda: len(collector.spans(trace_id)) >= count, 20)
    return collector.spans(trace_id)


def lines(watched, part, request_id):
    def read():
        found = map(json.loads, (watched.logs / part).read_text().splitlines())
        return [line for line in found if line.get("request_id") == request_id]

    return until(read, 20)


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_is_one_trace_under_the_callers_span(watched, stream):
    trace_id, headers = traced()
    body = asking('slow:say:{"name": "alpha"}', json_schema=SCHEMA, stream=stream, temperature=0)
    reply = watched.stack.http.post(CHAT, json=body, headers=headers)
    server, job, *parts = spans_of(watched.collector, trace_id, 7)
    assert (server.name, server.parent) == (f"POST {CHAT}", CALLER)
    assert server.attributes["gramway.request.id"] == reply.headers["x-request-id"]
    assert server.attributes["http.response.status_code"] == 200
    assert (job.name, job.parent) == ("chat m", server.id)
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "m",
        "gen_ai.request.temperature": 0,
        "gen_ai.output.type": "json",
        "gramway.outcome": "completed",
    }.items() <= job.attributes.items()
    assert job.attributes["gen_ai.usage.output_tokens"] > 3
    assert job.attributes["gen_ai.usage.reasoning.output_tokens"] == 0
    assert [(span.service, span.name, span.parent) for span in parts] == [
        ("gramway-gateway", "wait", job.id),
        *(
            ("gramway-worker", name, job.id)
            for name in ("preflight", "compile", "prefill", "decode")
        ),
    ]


def test_both_logs_name_the_request_and_its_trace(watched):
    trace_id, headers = traced()
    reply = watched.stack.http.post(CHAT, json=asking("say:ab"), headers=headers)
    request_id = reply.headers["x-request-id"]
    assert reply.json()["id"] == f"chatcmpl-{request_id}"
    (ended,), (started,) = (lines(watched, part, request_id) for part in ("gateway", "worker"))
    assert ended["trace_id"] == started["trace_id"] == trace_id
    assert (ended["route"], ended["status"], ended["outcome"]) == (CHAT, 200, "completed")
    assert ended["output_tokens"] == reply.json()["usage"]["completion_tokens"]

    crashed = watched.stack.post("crash:").headers["x-request-id"]
    assert "scripted failure" in lines(watched, "worker", crashed)[-1]["exception"]


@pytest.mark.parametrize("parent", ["nonsense", "00-" + "0" * 32 + f"-{CALLER}-01"])
def test_a_bad_traceparent_starts_a_new_trace(watched, parent):
    reply = watched.stack.http.post(CHAT, json=asking("say:a"), headers={"traceparent": parent})
    (line,) = lines(watched, "gateway", reply.headers["x-request-id"])
    assert spans_of(watched.collector, line["trace_id"], 6)[0].parent == ""


def test_a_trace_that_the_caller_did_not_sample_is_not_sent(watched):
    (unsampled, first), (sampled, second) = traced("00"), traced()
    for headers in (first, second):
        watched.stack.http.post(CHAT, json=asking("say:a"), headers=headers)
    spans_of(watched.collector, sampled, 6)
    assert watched.collector.spans(unsampled) == []


def test_no_text_of_a_caller_reaches_a_span_a_metric_or_a_log(watched):
    secret, http = "zqsecretqz", watched.stack.http
    tool = {"type": "function", "function": {"name": secret, "parameters": {"type": "object"}}}
    malformed = traced()[1] | {"tracestate": secret, "baggage": secret}
    replies = [
        http.post(CHAT, json=asking(f"say:{secret}", stop=[secret + "!"], user=secret)),
        http.post(CHAT, json=asking(f"crash:{secret}"), headers=malformed),
        http.post(CHAT, json=asking("hi", model=secret)),
        http.post(CHAT, json=asking("hi", grammar=f"root ::= {secret}")),
        http.post(CHAT, json=asking(f'say:"{secret}"', json_schema=DOUBLED)),
        http.post(CHAT, json=asking("say:a", tools=[tool])),
        http.post("/v1/systemone", json=TICKET | {"state": secret}),
        http.get(f"/v1/responses/{secret}?after={secret}"),
        http.get(f"{watched.stack.url}//v1/{secret}"),
        http.request(secret.upper(), CHAT),
    ]
    assert [r.status_code for r in replies[:9]] == [200, 500, 404, 400, 422, 200, 200, 404, 404]
    for reply in replies[:9]:
        (line,) = lines(watched, "gateway", reply.headers["x-request-id"])
        spans_of(watched.collector, line["trace_id"], 1)
    written = [body for _, body in watched.collector.received]
    written += [path.read_bytes() for path in watched.logs.iterdir()]
    assert secret.encode() not in b"".join([*written, Scrape(watched.stack).text.encode()]).lower()


def test_each_request_is_counted_once_by_constraint_and_outcome(watched):
    stack, before = watched.stack, Scrape(watched.stack)
    stack.post("say:ab", regex="ab|c")
    stack.post("slow:", regex="[a-z]{50}", max_tokens=2, stream=True)
    stack.post(grammar="root ::= missing")
    stack.post("crash:", choice=["a", "b"], stream=True)
    stack.post(temperature=9)
    stack.http.post("/v1/responses", json={"input": "crash:", "stream": True})
    stack.http.post("/v1/responses", json={"input": "slow:say:abab", "background": True})
    stack.http.post("/v1/decisions/", json={})
    stack.http.post("/v1/systemone", json=TICKET)
    stack.http.post("/v1/constraints/check", json={"json_schema": SCHEMA})
    with begun(stack):
        pass
    expected = [
        ("chat", "regex", "completed"),
        ("chat", "regex", "length"),
        ("chat", "gbnf", "invalid_constraint"),
        ("chat", "choice", "internal_error"),
        ("chat", "", "invalid_request"),
        ("chat", "none", "internal_error"),
        ("chat", "none", "completed"),
        ("decide", "", "invalid_request"),
        ("decide", "decision", "completed"),
        ("check", "json_schema", "completed"),
        ("chat", "regex", "cancelled"),
    ]
    name, keys = "gramway_requests_total", ("gen_ai_operation_name", "gramway_constraint")
    until(lambda: Scrape(stack)(name) - before(name) == len(expected), 20)
    after = Scrape(stack)
    for case in expected:
        labels = dict(zip((*keys, "gramway_outcome"), case, strict=True))
        assert after(name, **labels) - before(name, **labels) == 1, case


def test_the_metrics_agree_with_the_replies(watched):
    stack, before = watched.stack, Scrape(watched.stack)
    text = '{"name": "alpha"}'
    schema = SCHEMA | {"title": "new to the cache"}
    usages = [stack.chat(f"slow:say:{text}", extra={"json_schema": schema}).usage for _ in "ab"]
    name = "gen_ai_server_request_duration_seconds"
    until(lambda: Scrape(stack)(f"{name}_count") - before(f"{name}_count") == 2, 20)
    after = Scrape(stack)

    def gained(name, **labels):
        return after(name, **labels) - before(name, **labels)

    for kind, read in {
        "prompt": lambda usage: usage.prompt_tokens,
        "cached": lambda usage: usage.prompt_tokens_details.cached_tokens,
        "completion": lambda usage: usage.completion_tokens,
        "forced": lambda usage: usage.completion_tokens_details.forced_tokens,
    }.items():
        assert gained("gramway_tokens_total", gramway_token_type=kind) == sum(map(read, usages)) > 0
    assert [gained("gramway_compile_lookups_total", gramway_cache=c) for c in ("hit", "miss")] == [
        1,
        1,
    ]
    assert gained("gramway_compile_duration_seconds_count") == 1
    assert gained("gramway_queue_wait_seconds_count") == 2
    # The opening is forced before any pass, but the first token is one that took a pass of 20 ms.
    assert 0.04 <= gained("gen_ai_server_time_to_first_token_seconds_sum") < gained(f"{name}_sum")
    assert gained("gen_ai_server_time_per_output_token_seconds_count") == 2
    wanted = {"gen_ai.server.request.duration", "gramway.tokens", "gramway.kv.used"}
    until(lambda: wanted <= watched.collector.metric_names(), 20)


def test_the_gauges_show_the_slots_and_the_queue(fleet):
    stack, _ = fleet.gateway(), fleet.worker(slots=1)

    def gauges():
        scrape, names = Scrape(stack), ("workers", "slots_used", "slots_limit", "queue_depth")
        return [scrape(f"gramway_{name}", gen_ai_request_model="m") for name in names]

    with begun(stack, extra={"regex": "[a-z]{3000}"}), stack.chat("hi", stream=True):
        until(lambda: gauges() == [1, 1, 1, 1], 20)
        scrape = Scrape(stack)
        assert 10 < scrape("gramway_kv_used") < scrape("gramway_kv_limit") == 4096
    until(lambda: gauges() == [1, 0, 1, 0], 20)
    assert 'gramway_failovers_total{gen_ai_request_model="m"} 0.0' in Scrape(stack).text
    assert Scrape(stack)("gramway_redis_up") == 1
    fleet.server.kill()
    until(lambda: "gramway_redis_up 0.0" in Scrape(stack).text, 20)
    assert "gramway_workers" not in Scrape(stack).text


def test_the_wait_of_a_request_that_never_starts_is_measured(fleet):
    stack, _ = fleet.gateway(), fleet.worker(slots=1)
    with begun(stack, extra={"regex": "[a-z]{3000}"}):
        assert stack.post("hi", deadline=1).status_code == 504
        name = "gramway_queue_wait_seconds_sum"
        assert until(lambda: Scrape(stack)(name, gramway_started="false"), 20) > 0.5


def test_a_handover_is_another_wait(fleet):
    collector = fleet.enter_context(collecting())
    stack, first = fleet.gateway(env=collector.env), fleet.worker(drain_seconds=0)
    trace_id, headers = traced()
    with begun(stack, extra_headers=headers) as read:
        first.terminate()
        until(lambda: Scrape(stack)("gramway_queue_depth") == 1, 20)
        time.sleep(4 * WATCH)  # A gateway learns of it by looking.
        fleet.worker()
        read()
    assert [span.name for span in spans_of(collector, trace_id, 4)[2:]] == ["wait", "wait"]
    assert Scrape(stack)("gramway_failovers_total") == 0


def test_a_failover_is_a_span_between_two_workers(fleet):
    collector = fleet.enter_context(collecting())
    stack = fleet.gateway(env=collector.env)
    first, (trace_id, headers) = fleet.worker(env=collector.env), traced()
    with begun(stack, extra_headers=headers, extra={"regex": "[0-9]{400}"}) as read:
        spans_of(collector, trace_id, 4)
        fleet.worker(env=collector.env)
        first.kill()
        assert len(read()) == 400
    until(lambda: {"decode", "chat m"} <= {span.name for span in collector.spans(trace_id)}, 20)
    _, job, *parts = collector.spans(trace_id)
    assert {span.parent for span in parts} == {job.id}
    prefills = [span for span in parts if span.name == "prefill"]
    (failover,) = (span for span in parts if span.name == "failover")
    assert len({span.attributes["gramway.worker.id"] for span in prefills}) == 2
    assert prefills[0].start < failover.start < prefills[1].start
    assert failover.start < failover.end <= job.end
    assert not job.failed
    assert Scrape(stack)("gramway_failovers_total") == 1


def test_what_is_pending_is_sent_at_a_stop(fleet):
    collector, (trace_id, headers) = fleet.enter_context(collecting()), traced()
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    stack = fleet.gateway(env=env | {"OTEL_SERVICE_NAME": "front"})
    stack.http.post(CHAT, json={}, headers=headers)
    stack.process.terminate()
    stack.process.wait()
    assert [span.service for span in collector.spans(trace_id)] == ["front"]
    assert "gramway.requests" in collector.metric_names()


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("OTEL_TRACES_EXPORTER", "jaeger", "The installed exporters are"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "http/protobuf or grpc"),
        ("OTEL_PROPAGATORS", "tracecontext,b3", "b3 not found"),
    ],
)
def test_an_exporter_that_is_missing_is_a_message(variable, value, cause):
    env = os.environ | {"OTEL_METRICS_EXPORTER": "otlp", variable: value}
    command = [*processes.GRAMWAY, "gateway", "--redis", "unix:///nowhere"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (1, True, False)


@pytest.mark.parametrize(
    ("env", "exporters"),
    [
        ({}, []),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_SDK_DISABLED": "True"}, []),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_TRACES_EXPORTER": "none"}, []),
        ({"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "http://127.0.0.1:1"}, []),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:1"}, ["proto.http"]),
        (
            {"OTEL_TRACES_EXPORTER": "OTLP, console", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"},
            ["proto.grpc", "sdk.trace"],
        ),
    ],
)
def test_nothing_is_exported_unless_a_variable_asks(env, exporters):
    code = "from gramway.telemetry.export import _exporters as e; [*map(print, e('traces'))]"
    done = subprocess.run(
        [processes.GRAMWAY[0], "-c", code], env=os.environ | env, capture_output=True
    )
    made = done.stdout.decode().splitlines()
    assert done.returncode == 0
    assert all(part in line for part, line in zip(exporters, made, strict=True))


def test_a_worker_is_ready_only_while_it_takes_jobs(fleet):
    stack, port = fleet.gateway(), processes.free_port()
    worker = fleet.worker(probe_port=port, drain_seconds=60)

    def probes():
        return [HTTP.get(f"http://127.0.0.1:{port}/{p}").status_code for p in ("health", "ready")]

    assert probes() == [200, 200]
    with begun(stack, extra={"regex": "[a-z]{3000}"}):
        worker.terminate()
        until(lambda: probes() == [200, 503], 20)
