"""Workers, gateways and Redis die, freeze and restart under open requests."""

import base64
import json
import os
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from io import BytesIO
from ipaddress import ip_address

import httpx
import openai
import PIL.Image
import pytest
import redis
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from gramway.bus.scripts import DEATH
from tests.conftest import Stack
from tests.support import processes
from tests.support.deciding import TEAM
from tests.support.fleet import LONG, begun
from tests.support.jobs import decoding, job_keys, marks, send
from tests.support.processes import until


@pytest.fixture(scope="module")
def uninterrupted(scripted):
    return scripted.chat("slow:", **LONG).choices[0].message.content


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_another_worker_goes_on_with_the_same_text(fleet, uninterrupted, number):
    stack, first = fleet.gateway(), fleet.worker(drain_seconds=0)
    with begun(stack) as text, ThreadPoolExecutor() as pool:
        whole = pool.submit(stack.chat, "slow:", **LONG)
        until(lambda: decoding(fleet.keys) == 2)
        os.kill(first.pid, number)
        fleet.worker()
        if number == signal.SIGSTOP:  # It wakes while the other writes.
            until(lambda: any(marks(fleet.keys)))
            os.kill(first.pid, signal.SIGCONT)
        assert text() == whole.result().choices[0].message.content == uninterrupted
    until(lambda: not job_keys(fleet.keys), 20)


def test_a_stream_about_an_image_survives_its_worker(fleet):
    stack, first = fleet.gateway(), fleet.worker()
    PIL.Image.new("RGB", (64, 64), "red").save(file := BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    parts = [{"type": "text", "text": "slow:say:" + "." * 40}]
    parts += [{"type": "image_url", "image_url": {"url": url}}]
    with stack.chat(parts, stream=True, temperature=0, extra={"speculation": "off"}) as stream:
        chunks = [next(stream) for _ in range(5)]
        first.kill()
        fleet.worker()
        text = "".join(chunk.choices[0].delta.content or "" for chunk in (*chunks, *stream))
    assert re.fullmatch(r"\.{40}\s*\[255,0,0\]", text)


def test_another_model_under_the_same_name_does_not_go_on(fleet):
    stack, first = fleet.gateway(), fleet.worker(drain_seconds=0)
    with begun(stack) as text:
        first.terminate()
        first.join(60)
        fleet.worker(template="{{ messages[0].content }}")
        with pytest.raises(openai.APIError, match="another model"):
            text()


def test_a_decision_survives_its_worker(fleet, scripted):
    stack, first = fleet.gateway(), fleet.worker()
    asked = {
        "state": "slow:",
        "questions": {str(n): TEAM | {"instructions": f"{n}?"} for n in range(64)},
    }
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(stack.http.post, "/v1/systemone", json=asked)
        until(lambda: decoding(fleet.keys))
        first.kill()
        fleet.worker()
        expected = scripted.http.post("/v1/systemone", json=asked).json()
        assert reply.result().json()["answers"] == expected["answers"]


def test_a_killed_worker_is_missed_by_its_connection_and_not_by_its_lease(fleet):
    stack, worker = fleet.gateway(), fleet.worker()
    with begun(stack):
        (job,) = fleet.keys.keys("gramway:job:*")
        os.kill(worker.pid, signal.SIGSTOP)
        fleet.keys.hset(job, "lease", 2**50)
        worker.kill()
        until(lambda: marks(fleet.keys) == [DEATH], 30)
        assert stack.http.get("/v1/status").json()["workers"] == []


def test_a_job_that_kills_its_workers_fails_alone_after_three(fleet, uninterrupted):
    stack, workers = fleet.gateway(), [fleet.worker(slots=4)]
    with begun(stack) as one, begun(stack) as another, ThreadPoolExecutor() as pool:
        retrying = stack.openai.with_options(max_retries=2).chat.completions  # The SDK's default.
        asked = {"model": "m", "messages": [{"role": "user", "content": "fatal:"}]}
        fatal = pool.submit(retrying.create, **asked)
        # One worker at a time, so that all three jobs meet on each.
        while until(lambda: not workers[-1].is_alive() or fatal.done()) and len(workers) < 4:
            workers.append(processes.start_scripted_worker(fleet.url, "m", slots=4))
            fleet.callback(workers[-1].kill)
        assert fatal.exception().code == "worker_lost"
        assert one() == another() == uninterrupted
    assert [worker.is_alive() for worker in workers] == [False, False, False, True]


def test_a_long_answer_outlives_any_number_of_workers(fleet):
    stack, worker = fleet.gateway(), fleet.worker()
    with send(stack, stream=True):
        for _ in range(3):
            until(lambda: decoding(fleet.keys) and marks(fleet.keys) == [0])
            worker.kill()
            until(lambda: marks(fleet.keys) == [DEATH])
            worker = fleet.worker()


def test_redis_dropping_every_subscriber_is_nobodys_death(fleet, uninterrupted):
    stack, _ = fleet.gateway(), fleet.worker()
    fleet.enter_context(send(stack, stream=True))  # This job is still open when the other ends.
    until(lambda: decoding(fleet.keys))
    (job,) = fleet.keys.keys("gramway:job:*")
    attempt = fleet.keys.hget(job, "attempt")
    with begun(stack) as text:
        for _ in range(10):
            fleet.keys.client_kill_filter(_type="pubsub")
            time.sleep(0.1)
        assert fleet.keys.hget(job, "attempt") == attempt
        assert text() == uninterrupted


def test_with_no_worker_left_a_request_waits_and_then_fails(fleet):
    stack, worker = fleet.gateway("--worker-wait", "1"), fleet.worker()
    with begun(stack) as text:
        worker.kill()
        with pytest.raises(openai.APIError, match="--worker-wait"):
            text()
    until(lambda: not job_keys(fleet.keys), 20)


def test_a_rolling_restart_loses_no_request(fleet, uninterrupted):
    old, worker = fleet.gateway("--drain-seconds", "60"), fleet.worker(drain_seconds=60)
    with (
        ThreadPoolExecutor() as pool,
        begun(old) as running,
        old.chat("say:a", stream=True) as quick,
    ):
        background = old.openai.responses.create(input="slow:say:" + "x" * 150, background=True)
        old.process.terminate()
        worker.terminate()
        new = fleet.gateway()
        assert (running(), list(quick)[-1].choices[0].finish_reason) == (uninterrupted, "stop")
        worker.join(60)
        successor = fleet.worker()
        assert (old.process.wait(60), worker.exitcode) in ((0, 0), (-signal.SIGTERM, 0))
        assert new.openai.responses.retrieve(background.id).output_text == "x" * 150
        # A request that comes between a worker and its successor waits too.
        successor.terminate()
        successor.join(60)
        between = pool.submit(new.chat, "say:b")
        until(lambda: fleet.keys.zcard("gramway:preflight:m"))
        fleet.worker()
        assert between.result().choices[0].message.content == "b"


def test_a_gateway_that_stops_drops_a_stalled_client_without_a_traceback(fleet, tmp_path):
    stack = fleet.gateway("--log-level", "info", "--log-format", "json", log=tmp_path / "log")
    head = "POST /tokenize HTTP/1.1\r\nhost: x\r\ncontent-length: 9\r\nexpect: 100-continue\r\n\r\n"
    with socket.create_connection(("127.0.0.1", stack.http.base_url.port)) as stalled:
        stalled.sendall(head.encode())
        assert b"100 Continue" in stalled.recv(100)  # The gateway now waits for the body.
        stack.process.terminate()
        stack.process.wait(60)
    lines = list(map(json.loads, (tmp_path / "log").read_text().splitlines()))
    assert {line["level"] for line in lines} == {"info"}
    assert lines[-1]["outcome"] == "cancelled"


def test_a_gateway_keeps_an_idle_connection_for_longer_than_the_sdks_do(scripted):
    with closing(HTTPConnection(scripted.url.removeprefix("http://"))) as connection:
        for idle in (0, httpx.Limits().keepalive_expiry + 1):
            time.sleep(idle)
            connection.request("GET", "/health")
            assert connection.getresponse().read()


def test_a_killed_gateways_jobs_stop_and_another_gateway_serves_on(fleet):
    doomed, other, _ = fleet.gateway(), fleet.gateway(), fleet.worker()
    with send(doomed), send(doomed):
        until(lambda: decoding(fleet.keys) == 2)
        doomed.process.kill()
        assert other.chat("say:a").choices[0].message.content == "a"
        assert len(fleet.keys.keys("gramway:job:*")) >= 2  # So it did not wait for them to expire.
        assert all(fleet.keys.ttl(key) != -1 for key in job_keys(fleet.keys))


def test_without_redis_requests_are_refused_and_with_it_back_empty_none_hangs(fleet, tmp_path):
    fleet.start_redis(tmp_path / "r.sock")
    stack = fleet.gateway()
    assert stack.http.get("/ready").json()["error"]["code"] == "no_worker"
    fleet.worker()
    with begun(stack) as text:
        fleet.server.terminate()
        fleet.server.wait()
        for reply in (stack.http.get("/ready"), stack.post()):
            assert (reply.status_code, "r.sock" in reply.json()["error"]["message"]) == (503, True)
        assert stack.http.get("/health").is_success
        fleet.start_redis(tmp_path / "r.sock")
        with pytest.raises(openai.APIError, match="Redis"):
            text()
    until(lambda: stack.http.get("/ready").is_success)
    assert stack.chat("say:back", n=2).choices[1].message.content == "back"


def test_a_stream_outlasts_a_frozen_redis(fleet, uninterrupted):
    stack, _ = fleet.gateway(), fleet.worker()
    with begun(stack) as text, send(stack):
        until(lambda: decoding(fleet.keys) == 2)
        fleet.server.send_signal(signal.SIGSTOP)
        try:
            assert "does not answer" in stack.http.get("/ready").text
        finally:
            fleet.server.send_signal(signal.SIGCONT)
        time.sleep(0.7)  # For the gateway to look at its job.
        assert set(marks(fleet.keys)) == {0}
        assert text() == uninterrupted


def test_events_that_redis_lost_are_an_error_and_never_a_gap(fleet):
    stack, first = fleet.gateway(), fleet.worker()
    with begun(stack) as text:
        first.kill()
        (key,) = fleet.keys.keys("gramway:events:*")
        kept = fleet.keys.xrange(key, count=4)
        with fleet.keys.pipeline() as lagging:  # As a replica might have it.
            lagging.delete(key)
            for id, fields in kept:
                lagging.xadd(key, fields, id)
            lagging.execute()
        fleet.worker()
        with pytest.raises(openai.APIError, match="Redis lost"):
            text()


def test_a_sentinel_switch_is_followed(fleet, tmp_path, uninterrupted):
    ports = [processes.free_port() for _ in range(3)]
    secured = (
        "--bind",
        "127.0.0.1",
        "--requirepass",
        "p@ss",
        "--masterauth",
        "p@ss",
        "--repl-diskless-sync-delay",
        "0",
    )
    master, _ = (
        fleet.enter_context(processes.redis_server(None, "--port", str(port), *secured, *more))[1]
        for port, more in zip(
            ports, ((), ("--replicaof", "127.0.0.1", str(ports[0]))), strict=False
        )
    )
    until(lambda: redis_at(ports[1], "p@ss").info()["master_link_status"] == "up")
    (tmp_path / "sentinel.conf").write_text(
        f"bind 127.0.0.1\nport {ports[2]}\nlogfile {tmp_path}/log\ndir {tmp_path}\n"
        f"sentinel monitor main 127.0.0.1 {ports[0]} 1\nsentinel auth-pass main p@ss\n"
        "sentinel down-after-milliseconds main 1000\n"
    )
    fleet.enter_context(
        processes.process([master.args[0], tmp_path / "sentinel.conf", "--sentinel"])
    )
    until(lambda: (tmp_path / "log").exists() and "+slave" in (tmp_path / "log").read_text())
    fleet.url = f"redis+sentinel://:p%40ss@127.0.0.1:{ports[2]},127.0.0.1:{ports[2]}/main"
    stack, _ = fleet.gateway(), fleet.worker()
    with begun(stack) as text:
        master.kill()
        try:  # Redis replicates after it answers, so the last event may be lost, and said to be.
            outcome = text()
        except openai.APIError as error:
            outcome = error.code
    assert outcome in (uninterrupted, "queue_unavailable")
    until(lambda: stack.http.get("/ready").is_success)
    assert stack.chat("say:a").choices[0].message.content == "a"


def redis_at(port, password):
    return redis.Redis(host="127.0.0.1", port=port, password=password)


def test_redis_over_tls_with_an_acl_user_and_no_secret_in_any_message(fleet, tmp_path):
    port, certificate = processes.free_port(), self_signed(tmp_path / "tls.pem")
    tls = (
        "--tls-cert-file",
        certificate,
        "--tls-key-file",
        certificate,
        "--tls-auth-clients",
        "no",
    )
    rules = "gramway on >hunter2 ~gramway:* ~arq:* &gramway:* +@all -@dangerous".split()  # noqa: SIM905
    fleet.start_redis(None, "--bind", "127.0.0.1", "--tls-port", str(port), *tls, "--user", *rules)
    url = f"rediss://gramway:SECRET@127.0.0.1:{port}?ssl_ca_certs={certificate}"
    log = tmp_path / "log"
    fleet.url = url.replace("SECRET", "hunter3")
    refused = fleet.gateway(log=log).http.get("/ready")
    assert (refused.status_code, "password" in refused.text) == (503, True)
    fleet.url = url.replace("SECRET", "hunter2")
    stack, first = fleet.gateway(log=log), fleet.worker()
    with begun(stack) as text:
        first.kill()
        until(lambda: marks(fleet.keys) == [DEATH])
        fleet.worker()
        assert len(text()) == 150
    assert stack.openai.responses.create(input="say:a").output_text == "a"
    assert "hunter" not in refused.text + log.read_text()


def self_signed(path):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.now(UTC),
    )
    host = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
    )
    pem = Encoding.PEM
    certificate = builder.add_extension(host, False).sign(key, SHA256()).public_bytes(pem)
    path.write_bytes(certificate + key.private_bytes(pem, PrivateFormat.PKCS8, NoEncryption()))
    return path


def test_a_request_moves_between_the_backends(mixed, tiny):
    asked = {"temperature": 0, "extra": {"regex": "[a-z ]{700}"}}
    whole = mixed.chat("Go.", **asked).choices[0].message.content
    flags = (
        "--model",
        tiny["hybrid"],
        "--served-name",
        "both",
        "--context",
        "1024",
        "--threads",
        "1",
    )
    with processes.redis_server() as (url, _), processes.gateway(url) as (address, gateway):
        with processes.worker(url, *flags, "--backend", "mlx") as first:
            until(lambda: processes.HTTP.get(f"{address}/ready").is_success)
            stream = Stack(address, gateway).chat("Go.", stream=True, **asked)
            chunks = [next(stream) for _ in range(4)]
            first.kill()
        with processes.worker(url, *flags, "--backend", "llamacpp"):
            chunks += stream
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole
