"""The job queues. This is the only module that uses arq.

Each model has a queue for each stage. Any of its workers takes a job from the preflight queue at
once. The job then waits in the decode queue for a worker with room. If its constraint is new and
the worker is busy compiling others, it waits in the compile queue first. arq carries only ids, so
it never logs a prompt.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal

import msgspec
from arq import ArqRedis, Worker, func
from arq.constants import job_key_prefix, retry_key_prefix
from arq.jobs import serialize_job

from gramway.bus.connection import FAULTS, RETRY, listen
from gramway.bus.presence import PRESENCE
from gramway.protocol import WorkerInfo

POLL = 0.5
BULK_TURN = 8  # While both bulk and other jobs are waiting, one job in this many is a bulk job.
_FOREVER = timedelta(days=30)

Stage = Literal["preflight", "compile", "decode"]

# Stands in an entry for the worker's id, if the job may have killed workers and must run alone.
SUSPECT = "!"
# After one worker has cleared its slots for a suspect job, no other does for this long.
TRIAL_MS = 3_000

# A queue is a sorted set of entries, each "id:attempt:worker:until:pin". Until the time `until`,
# only that worker may take the job, unless it has left or died.
#
# `enqueue` does what arq's enqueue_job does, and `dequeue` undoes it. They are written in Lua so
# that a script can change the job's record in the same atomic step.
#
# An entry's score is its *turn*, which makes the queue round-robin among owners. A job's turn is
# one after its owner's last waiting job, or else one after the first job in the queue. arq reads a
# score as the time to run at, so all turns are numbers that it takes for years ago. Bulk jobs have
# turns above zero, and other jobs below.
QUEUEING = f"""
local function turns(queue, owner, bulk) return queue .. ':turns:' .. bulk .. ':' .. owner end
local function first_turn(queue, bulk)
  local from, to = unpack(bulk == '1' and {{0, '+inf'}} or {{'-inf', 0}})
  while true do
    local entry, turn =
      unpack(redis.call('ZRANGE', queue, from, to, 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES'))
    if not entry then return bulk == '1' and 1e11 or -1e12 end
    if redis.call('EXISTS', '{job_key_prefix}' .. entry) == 1 then return tonumber(turn) end
    redis.call('ZREM', queue, entry)  -- It has expired, and perhaps no worker has its pin.
  end
end
local function last_turn(queue, own)
  while true do
    local entry = redis.call('ZRANGE', own, -1, -1)[1]
    local turn = entry and redis.call('ZSCORE', queue, entry)
    if turn or not entry then return tonumber(turn) or -math.huge end
    redis.call('ZREM', own, entry)
  end
end
local function enqueue(queue, entry, call, owner, bulk, goes_first)
  local own, first = turns(queue, owner, bulk), first_turn(queue, bulk)
  local turn = goes_first and first - 1 or math.max(first, last_turn(queue, own)) + 1
  redis.call('ZREMRANGEBYSCORE', own, '-inf', first - 1)  -- Those that expired in the queue.
  redis.call('SET', '{job_key_prefix}' .. entry, call)
  for _, set in ipairs({{queue, own}}) do redis.call('ZADD', set, turn, entry) end
  redis.call('PUBLISH', queue, '')
end
local function expire(queue, entry, owner, bulk, lifetime)
  for _, key in ipairs({{queue, turns(queue, owner, bulk), '{job_key_prefix}' .. entry}}) do
    redis.call('PEXPIRE', key, lifetime)
  end
end
local function dequeue(queue, entry, owner, bulk)
  for _, set in ipairs({{queue, turns(queue, owner, bulk)}}) do redis.call('ZREM', set, entry) end
  redis.call('DEL', '{job_key_prefix}' .. entry, '{retry_key_prefix}' .. entry)
end
"""
# Returns the first few ordinary entries that a worker may take, the first few bulk entries, and the
# milliseconds until a reserved entry becomes free. A worker that has lost its subscription would
# look dead, so it gets none.
_WAITING = f"""#!lua flags=no-writes
{PRESENCE}
local most, me, is_idle = tonumber(ARGV[1]), ARGV[2], ARGV[3] == '1'
local pins, soonest = {{}}, {round(POLL * 1000)}
if not listens(worker_key(me)) then return {{{{}}, {{}}, soonest}} end
for i = 4, #ARGV do pins[ARGV[i]] = true end
local function may_take(entry)
  local worker, until_, pin = string.match(entry, '([^:]*):(%d+):([^:]*)$')
  if not pins[pin] then return false end
  if worker == me or (worker == '{SUSPECT}' and is_idle) then return true end
  if until_ - now > 0 and (worker == '{SUSPECT}' or is_serving(worker)) then
    soonest = math.min(soonest, until_ - now)
    return false
  end
  return worker ~= '{SUSPECT}' or (redis.call('GET', KEYS[2]) or me) == me
end
local function first(from, to)
  local found = {{}}
  while from < to and #found < most do
    for _, entry in ipairs(redis.call('ZRANGE', KEYS[1], from, math.min(from + most, to) - 1)) do
      if may_take(entry) then found[#found + 1] = entry end
    end
    from = from + most
  end
  return found
end
local others = redis.call('ZCOUNT', KEYS[1], '-inf', 0)
local plain, bulk = first(0, others), first(others, redis.call('ZCARD', KEYS[1]))
return {{plain, bulk, soonest}}
"""
_AT_A_TIME = 32
# Seconds to wait before the next page, so that the jobs just started have left the queue.
_NEXT_PAGE = 0.01

logging.getLogger("arq").setLevel(logging.ERROR)


def call(bulk: bool) -> bytes:
    return serialize_job("run", (bulk,), {}, None, 0, serializer=msgspec.msgpack.encode)


class Consumer(Worker):
    """Runs the jobs of one stage that a worker may take, as soon as there is room.

    `run` is given a job's entry, and must take it out of the queue.
    """

    _since_bulk = 0

    def __init__(
        self,
        redis: ArqRedis,
        stage: Stage,
        worker: WorkerInfo,
        run: Callable[[str], Awaitable[None]],
        capacity: Callable[[], int],
        is_idle: Callable[[], bool],
    ) -> None:
        async def job(context: dict[Any, Any], /, bulk: bool) -> None:
            self._since_bulk = 0 if bulk else self._since_bulk + 1
            with suppress(*FAULTS):  # The job's gateway will queue it again.
                await run(context["job_id"])

        super().__init__(
            [func(job, name="run")],  # type: ignore[arg-type]
            # Also the channel on which workers are told of new jobs.
            queue_name=f"gramway:{stage}:{worker.model}",
            redis_pool=redis,
            handle_signals=False,
            max_jobs=1 << 20,
            job_timeout=_FOREVER,
            keep_result=0,
            retry_jobs=False,
            job_serializer=redis.job_serializer,
            job_deserializer=redis.job_deserializer,
        )
        # arq's lock need only last until the job has left the queue; our own lease takes over.
        self.in_progress_timeout_s = 0.25
        self._worker, self._capacity, self._is_idle = worker, capacity, is_idle
        self._waiting = redis.register_script(_WAITING)
        self.bell = asyncio.Event()

    async def consume(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(listen(self.pool, self.queue_name, lambda _: self.bell.set()))
            group.create_task(self._poll())

    async def _poll(self) -> None:
        while True:
            self.bell.clear()
            for id in [id for id, task in self.tasks.items() if task.done()]:
                with suppress(*FAULTS):
                    self.tasks.pop(id).result()
            # arq counts a job before it has claimed it, and doesn't undo that if Redis then fails.
            self.job_counter, self.max_jobs, patience = len(self.tasks), self._capacity(), POLL
            try:
                if self.job_counter < self.max_jobs:
                    patience = await self._start()
            except FAULTS:
                await asyncio.sleep(RETRY)
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self.bell.wait()

    async def _start(self) -> float:
        """Start the waiting jobs that this worker may take.

        Returns the seconds until the next look.
        """
        keys = [self.queue_name, f"gramway:trial:{self._worker.model}"]
        is_idle = str(int(self._is_idle()))
        arguments = str(_AT_A_TIME), self._worker.id, is_idle, *self._worker.pins
        others, bulk, soonest = await self._waiting(keys, arguments)
        due = int(self._since_bulk >= BULK_TURN - 1)
        entries = [*bulk[:due], *others, *(bulk[due:] if len(others) < _AT_A_TIME else ())]
        await self.start_jobs([entry for entry in entries if entry.decode() not in self.tasks])
        return _NEXT_PAGE if len(entries) >= _AT_A_TIME else float(soonest) / 1000

    def _release_sem_dec_counter_on_complete(self) -> None:
        self.sem.release()
        self.bell.set()
