"""Workers that die, or get stuck, under `gramway up`."""

import asyncio
import os
import re
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gramway.cli import stack as stack_module
from gramway.cli.children import supervised
from gramway.errors import SetupError
from tests.conftest import Stack
from tests.support import processes
from tests.support.processes import HTTP, until

# Its first mask is one call into XGrammar, which goes on and on with a real vocabulary.
ENDLESS = "\n".join(
    [
        'root ::= e "!"',
        "e ::= " + " | ".join(f"e{n}" for n in range(40)),
        *(f"e{n} ::= e e | e{n} e | [^{chr(0x4E00 + n)}]" for n in range(40)),
    ]
)


def test_an_open_stream_outlasts_a_killed_worker_and_a_stuck_one(tmp_path):
    def worker():
        return next(p for p in psutil.Process(up.pid).children() if p.cmdline()[-1] == "worker")

    def probe(path):
        return HTTP.get(f"http://127.0.0.1:{port}/{path}").status_code

    def read():
        for chunk in stack.chat("Count.", stream=True, extra={"regex": "[0-9]{1500}"}):
            text.append(chunk.choices[0].delta.content or "")
            if enough:
                return

    def goes_on():
        before = len(text)
        until(lambda: len(text) > before + 3 or reading.done(), 300)
        return not reading.done()

    log, port, text, enough = tmp_path / "log", processes.free_port(), [], False
    flags = "--threads", "1", "--context", "2048", "--slots", "2", "--max-mask-ms", "20"
    environment = os.environ | {"GRAMWAY_PROBE_PORT": str(port)}
    with ThreadPoolExecutor(1) as pool, processes.up(log, *flags, env=environment) as (url, up):
        stack = Stack(url, up)
        reading = pool.submit(read)
        assert goes_on()
        assert float(worker().environ()["GRAMWAY_WORKER_WAIT"]) == 3600  # The deadline.
        worker().kill()
        until(lambda: log.read_text().count("Serving") == 2, 300)
        assert re.search("killed by SIGKILL.* Starting it again", log.read_text())
        assert goes_on()

        second, sandboxes = worker(), worker().children()
        assert "--max-mask-ms" in stack.post(grammar=ENDLESS).json()["error"]["message"]
        until(lambda: log.read_text().count("Loading") == 3)
        assert (probe("health"), probe("ready")) == (200, 503)
        until(lambda: log.read_text().count("Serving") == 3, 300)
        assert (worker().pid, probe("ready")) == (second.pid, 200)
        assert not any(each.is_running() for each in sandboxes)
        assert "earlier request" in stack.post(grammar=ENDLESS).json()["error"]["message"]
        assert goes_on()
        enough = True
        reading.result()
    assert "".join(text).isdigit()
    assert "Traceback" not in log.read_text()


def test_a_worker_that_cannot_start_again_ends_the_stack(monkeypatch, caplog):
    async def restart():
        with processes.redis_server() as (redis, _), supervised() as (children, _):
            worker = stack_module._Worker(children, {"served_name": "m", "redis": redis})
            with pytest.raises(SetupError, match=r"status 7\.$"):
                await worker.start()
            await worker.restart_if_stopped()

    monkeypatch.setattr(stack_module, "_GRAMWAY", ["sh", "-c", "exit 7"])
    with pytest.raises(SetupError, match=r"status 7\. It has failed to start 3 times"):
        asyncio.run(restart())
    assert re.findall(r"again in (\d+) s", caplog.text) == ["0", "1", "2"]
