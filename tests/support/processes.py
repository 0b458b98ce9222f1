"""Start real servers for a test, and wait for them."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from gramway.cli import private_redis
from tests.support import blas
from tests.support.forking import ROOT, fork, forked, gramway

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRAMWAY = [sys.executable, "-m", "gramway"]
# For polling. `httpx.get` reads all certificates at each call, which takes 30 ms of CPU.
HTTP = httpx.Client(limits=httpx.Limits(max_keepalive_connections=0))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := condition():
                return result
        time.sleep(0.05)
    raise AssertionError("the condition never held")


def run(*command, **options):
    """A command's output. If it fails, so does the test."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@contextmanager
def process(command, cwd=ROOT, **options):
    child = subprocess.Popen(command, cwd=cwd, **options)
    try:
        yield child
    finally:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(20)
        child.kill()
        child.wait()


@contextmanager
def redis_server(path=None, *flags):
    """Yields the URL and the process."""
    with tempfile.TemporaryDirectory() as folder:
        path = path or Path(folder, "redis.sock")
        with process([*private_redis.command(path), *flags]) as child:
            until(path.exists)
            yield f"unix://{path}", child


@contextmanager
def gateway(redis, *flags, forks=True, **options):
    """Yields the URL and the process. A fork starts sooner, but has the memory of its parent."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = "gateway", "--redis", redis, "--port", port, "--drain-seconds", "0"
    command = list(map(str, (*command, "--log-level", "warning", *flags)))
    starting = forked(gramway, *command, **options) if forks else process(GRAMWAY + command)
    with starting as child:
        until(lambda: HTTP.get(f"{url}/health").is_success)
        yield url, child


def worker(redis, *flags, **options):
    return forked(gramway, "worker", "--redis", redis, "--drain-seconds", "0", *flags, **options)


@contextmanager
def both_backends(folder, name, *mlx_flags):
    """A gateway, and a worker of each backend under one name. Yields its URL, process and Redis."""
    with redis_server() as (redis, _), gateway(redis) as (url, child):
        flags = "--model", folder, "--served-name", name, "--slots", "2"
        with (
            worker(redis, *flags, "--backend", "llamacpp", "--threads", "1"),
            worker(redis, *flags, "--backend", "mlx", *mlx_flags),
        ):
            until(lambda: len(HTTP.get(f"{url}/v1/models/{name}").json().get("backends", ())) == 2)
            yield url, child, redis


def _serve(*arguments, **options):
    from tests.support.scripted_worker import serve  # The fork has imported it already.

    serve(*arguments, **options)


def start_scripted_worker(redis, name, *arguments, **options):
    return fork(_serve, redis, name, *arguments, **options)


@contextmanager
def scripted_worker(redis, url, name, *arguments, key="", **options):
    def listed():
        fleet = HTTP.get(f"{url}/v1/status", headers={"x-api-key": key}).json()
        return {worker["id"] for worker in fleet.get("workers", ())}

    others, level = listed(), "info" if "log" in options else "warning"
    with forked(_serve, redis, name, *arguments, log_level=level, **options) as child:
        until(lambda: listed() - others)
        yield child


@contextmanager
def up(log, *flags, program=GRAMWAY, **options):
    """`gramway up`, by default with the small model on llama.cpp. Yields its URL and process."""
    port = free_port()
    command = [*program, "up", "--port", str(port)]
    command += [] if "--model" in flags else ["--model", SMALL_MODEL]
    command += ["--backend", "llamacpp", "--data-dir", log.parent / "data", *flags]
    if "mlx" in flags:
        options["env"] = options.get("env", os.environ) | blas.environment()
        options["env"].pop("MLX_DISABLE_COMPILE")  # Here it compiles, as it does for users.
    with log.open("w") as out, process(command, stdout=out, stderr=out, **options) as child:
        until(lambda: "Try:" in log.read_text() or child.poll() is not None, 500)
        assert child.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}", child
