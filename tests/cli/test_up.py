import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import httpx
import openai
import psutil
import pytest

from gramway.backends import default_backend
from tests.conftest import Stack
from tests.support import processes


def test_the_banner_names_the_weights_and_its_request_works(real):
    banner = real.log.read_text()
    assert "SmolLM2-135M-Instruct-Q8_0.gguf" in banner
    # 30 layers, each with a key and a value of 192 numbers in f16, for 4 x 2,048 tokens.
    taken = r"CPU: weights 14\d MB, KV cache 189 MB, compute buffers \d+ MB"
    assert "Slots    4 answers at once, each within 2048 tokens\n" in banner
    assert "KV cache 8192 tokens (f16, unified)\n" in banner
    assert re.search(f"(?s)Memory: {taken}.*  Memory   {taken}", banner)  # The log, and the banner.
    request = banner[banner.index("curl") :].split("\n\n")[0]
    reply = json.loads(subprocess.run(request, shell=True, capture_output=True, check=True).stdout)
    assert "fruit" in json.loads(reply["choices"][0]["message"]["content"])


def test_a_pool_shows_wherever_its_size_is_told(tiny, tmp_path):
    flags = "--slots", "8", "--context", "512", "--kv-tokens", "1024", "--kv-type", "Q8_0"
    models = "--model", tiny["dense"], "--draft-model", tiny["dense"]
    with processes.up(tmp_path / "log", *flags, *models) as (url, child):
        stack = Stack(url, child)
        (worker,) = stack.http.get("/v1/status").json()["workers"]
        assert (worker["slots"], worker["context"], worker["kv_limit"]) == (8, 512, 1024)
        assert re.search(r"(?m)^gramway_kv_limit\S* 1024", stack.http.get("/metrics").text)
        assert stack.post(max_tokens=4).is_success
    assert "1024 tokens, which the slots share (q8_0, unified)" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (
            ["--tensor-split", "3,0.5", "--backend", "mlx"],
            "--tensor-split needs --backend llamacpp",
        ),
        (["--tensor-split", "3,x"], "give a number for each GPU"),
        (["--tensor-split", "0,0"], "give a number for each GPU"),
    ],
)
def test_flags_that_cannot_apply_are_a_short_message(flags, cause):
    command = [*processes.GRAMWAY, "up", "--port", str(processes.free_port()), *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--kv-tokens", "100", "--context", "200"], "can't hold one context of 200 tokens"),
        (["--kv-tokens", "9000", "--kv-layout", "split"], "there is no pool to share"),
    ],
)
def test_a_pool_that_cannot_be_made_is_a_short_message(flags, cause, tmp_path):
    with processes.worker(f"unix://{tmp_path}/none", *flags, log=tmp_path / "log") as worker:
        assert worker.wait(120)
    assert cause in (said := (tmp_path / "log").read_text())
    assert "Traceback" not in said


def test_only_loopback_listens_and_redis_is_private(real):
    children = psutil.Process(real.process.pid).children()
    listening = [c.laddr.ip for p in children for c in p.net_connections() if c.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    (worker,) = (child for child in children if child.cmdline()[-1] == "worker")
    socket = Path(worker.environ()["GRAMWAY_REDIS"].removeprefix("unix://"))
    assert [stat.S_IMODE(p.stat().st_mode) for p in (socket, socket.parent)] == [0o600, 0o700]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_ends_open_requests_and_leaves_no_process(tmp_path, number):
    with processes.up(tmp_path / "log", "--context", "4096") as (url, child):
        family = psutil.Process(child.pid).children(recursive=True)
        assert len(family) >= 4
        stream = Stack(url, child).chat("Count.", stream=True, extra={"regex": "[0-9]{9000}"})
        child.send_signal(number)
        with pytest.raises(openai.APIError) as caught:
            list(stream)
        # After SIGKILL all three stop at once, so Redis may go first.
        assert caught.value.code in ("shutting_down", "no_worker", "queue_unavailable")
        assert child.wait(60) == (-number if number == signal.SIGKILL else 0)
        processes.until(lambda: not any(map(alive, family)), 30)
    assert "Traceback" not in (tmp_path / "log").read_text()


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_busy_port_or_a_missing_model_is_a_short_message(real):
    for flags, cause in (
        (["--port", str(httpx.URL(real.url).port)], "Try --port"),
        (
            ["--port", str(processes.free_port()), "--model", "./no/such/model.gguf"],
            "is not a file",
        ),
    ):
        done = subprocess.run([*processes.GRAMWAY, "up", *flags], capture_output=True, text=True)
        assert done.returncode == 1
        assert cause in done.stderr
        assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("system", "machine", "backend"),
    [
        ("Darwin", "arm64", "mlx"),
        ("Darwin", "x86_64", "llamacpp"),
        ("Linux", "aarch64", "llamacpp"),
    ],
)
def test_the_command_and_make_pick_the_same_backend(
    monkeypatch, tmp_path, system, machine, backend
):
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert default_backend() == backend
    (tmp_path / "uname").write_text(f'#!/bin/sh\n[ "$1" = -s ] && echo {system} || echo {machine}')
    (tmp_path / "uname").chmod(0o755)

    def plan(*arguments):
        command = ["make", "--dry-run", "-f", processes.ROOT / "Makefile", "up", *arguments]
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return re.findall(r"-m installer (.*) --prefetch (.*)", done.stdout)

    assert plan() == [(backend, "all")]
    assert plan("ARGS=--port 1 --backend MLX") == plan("BACKEND=mlx") == [("mlx", "all")]
    assert plan("ARGS=--model a/b") == plan("GRAMWAY_MODEL=a/b") == [(backend, "no-model")]


@pytest.mark.parametrize(("backend", "module"), [("mlx", "mlx"), ("llamacpp", "llama_cpp")])
def test_a_missing_extra_is_a_message_with_its_command(backend, module):
    code = f"import sys; sys.modules['{module}'] = None; from gramway.cli import main; main()"
    command = [sys.executable, "-c", code, "worker", "--redis", "redis://", "--backend", backend]
    done = subprocess.run(command, capture_output=True, text=True)
    assert f"make install BACKEND={backend}" in done.stderr
    assert "Traceback" not in done.stderr


def test_several_models_are_served_each_with_its_makers_sampling(sentencepiece, tmp_path):
    plain = sentencepiece[0]
    greedy = shutil.copytree(plain, tmp_path / "with spaces")
    (greedy / "generation_config.json").write_text('{"temperature": 0.5, "top_k": 1}')
    flags = "--model", plain, "--model", greedy, "--sampling", "Model", "--threads", "1"
    with processes.up(tmp_path / "log", *flags) as (url, child):
        stack, banner = Stack(url, child), (tmp_path / "log").read_text()

        def answers(model, **fields):
            replies = (stack.post(model=model, seed=n, max_tokens=8, **fields) for n in range(4))
            return {reply.json()["choices"][0]["message"]["content"] for reply in replies}

        def temperature(model, **fields):
            create = stack.openai.responses.create
            return create(model=model, input="hi", max_output_tokens=1, **fields).temperature

        assert len(answers("tiny")) > 1
        assert answers("with spaces") == answers("tiny", temperature=0)
        assert answers("with spaces", temperature=1, top_k=0) == answers("tiny")
        assert (temperature("tiny"), temperature("with spaces")) == (1, 0.5)
        assert temperature("with spaces", temperature=1) == 1
        request = banner[banner.index("curl") :].split("\n\n")[0]
        assert b'"choices"' in subprocess.run(request, shell=True, capture_output=True).stdout
    assert re.findall("  Model    (.*)", banner) == ["tiny", "with spaces"]
    assert "  Sampling temperature 0.5, top_k 1, as the model's makers recommend\n" in banner


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("up --model a/b --model a/b:Q4_0", "Two models would be named a/b"),
        ("up --model a/b --model a/c --served-name x", "one --served-name for each --model"),
        ("up --model a/b --model a/c --draft-model a/d", "--draft-model belongs to one model"),
        ("worker --redis redis:// --model a/b --model a/c", "A worker serves one --model"),
    ],
)
def test_no_model_is_dropped_or_confused_with_another(arguments, cause):
    done = subprocess.run([*processes.GRAMWAY, *arguments.split()], capture_output=True, text=True)
    assert done.returncode == 1
    assert cause in done.stderr


def test_the_help_cuts_no_commands_summary_short():
    listing = processes.run(*processes.GRAMWAY, "--help", env=os.environ | {"COLUMNS": "80"})
    assert re.findall(r"(?m)^  (\w+) .*\.\.\.$", listing.partition("Commands:")[2]) == []
    assert "  up  " in listing
