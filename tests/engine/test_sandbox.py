import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gramway.engine.cancellation import on_thread
from gramway.engine.grammar.sandbox import OverrunError, Sandbox


def test_work_that_nobody_waits_for_is_killed():
    async def abandon():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(on_thread(Sandbox().call, 3600, time.sleep, 3600), 0.1)

    asyncio.run(abandon())  # It returns only once its threads have ended.


def test_work_past_its_time_is_killed_and_the_sandbox_lives_on():
    sandbox = Sandbox()
    with pytest.raises(OverrunError):
        sandbox.call(0.01, time.sleep, 3600)
    with pytest.raises(OverrunError):
        sandbox.call(0.1, sum, range(10**15))  # It never hears the first alarm.
    assert sandbox.call(60, abs, -1) == 1
    sandbox.close()


def test_waiting_is_not_counted_against_the_limit():
    with closing(Sandbox()) as sandbox:
        assert sandbox.call(0.2, time.sleep, 0.6) is None


def test_quick_calls_wait_for_a_child_and_start_no_more(monkeypatch):
    monkeypatch.setattr("gramway.engine.grammar.sandbox.PATIENCE", 60)
    with closing(Sandbox()) as sandbox, ThreadPoolExecutor(6) as threads:
        children = set(threads.map(lambda _: sandbox.call(60, os.getpid), range(30)))
    assert len(children) == 1
