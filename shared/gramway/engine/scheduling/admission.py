"""Decide which tasks get a slot, when slots or room in the KV cache are scarce.

A task waits until its tokens fit beside the others'. As replies grow, the cache may still fill up.
Then the youngest task is preempted: it gives up its slot, and its tokens are fed again once there
is room. The oldest task always fits, since the cache holds at least one whole context.
"""

from collections import Counter

from gramway.engine.backend import Capabilities
from gramway.engine.scheduling.outbox import Outbox
from gramway.engine.scheduling.running import Running
from gramway.engine.scheduling.slots import Slots
from gramway.engine.scheduling.task import Task, Tasks

# A new task is admitted only if every task could then still grow by this many tokens.
HEADROOM = 32


class Admission:
    def __init__(self, capabilities: Capabilities, slots: Slots, outbox: Outbox) -> None:
        self._context, self._kv_tokens = capabilities.context, capabilities.kv_tokens
        self._slots, self._outbox = slots, outbox
        self.waiting: dict[Tasks, Task] = {}  # Each job's next task, the oldest job first.
        self.running: list[Running] = []  # The oldest first.
        self.out_of_room = False  # Whether a task waits for room in the cache.

    def open(self, job: Tasks) -> None:
        self._outbox.expect_task(job)
        if task := next(job, None):
            self.waiting[job] = task
        else:
            self._outbox.post(job, None, ends_task=True)

    def drop(self, job: Tasks) -> None:
        self.waiting.pop(job, None)
        self.out_of_room = False  # The next `admit` sets it again if it is still true.
        for running in self.running:
            if running.job is job:
                self.release(running)
                running.detach_rows()  # Another thread may still be reading them.
        self.running = [running for running in self.running if running.job is not job]

    def release(self, running: Running) -> None:
        if running.slot is not None:
            self._slots.release(running.slot)
            running.slot = running.drafted_from = None

    def admit(self) -> bool:
        """Fill the idle slots. Returns whether a new task began."""
        self.out_of_room, before = False, len(self.running)
        slots_in_use = len(self._slots.held) - len(self._slots.idle)
        if slots_in_use < before:  # Preempted tasks go before new ones.
            for running in self.running:
                if running.slot is None and not running.done and not self._give_slot(running):
                    return False
        while self._slots.idle and (ready := list(filter(self._may_start, self.waiting))):
            # The job with the fewest slots goes first.
            job = min(ready, key=Counter(running.job for running in self.running).__getitem__)
            if not self._give_slot(running := Running(job, self.waiting[job])):
                break
            self.running.append(running)
            if following := next(job, None):
                self._outbox.expect_task(job)
                self.waiting[job] = following
            else:
                del self.waiting[job]
        return len(self.running) > before

    def fit(self) -> int:
        """Preempt tasks until the others' tokens fit the KV cache. Returns the tokens left free."""
        held = self._slots.held
        seated = [
            (running, max(len(running.task.tokens), len(held[running.slot])))
            for running in self.running
            if running.slot is not None
        ]
        room = self._kv_tokens - sum([tokens for _, tokens in seated])
        while room < 0:
            youngest, tokens = seated.pop()
            self.release(youngest)
            room += tokens
        return room

    def _give_slot(self, running: Running) -> bool:
        """Give a task a slot. False if no slot is idle, or the KV cache has no room."""
        task, others = running.task, [r.task for r in self.running if r.slot is not None]
        needs = (min(len(each.tokens) + HEADROOM, self._context) for each in (task, *others))
        self.out_of_room = sum(needs) > self._kv_tokens
        if self.out_of_room or not self._slots.idle:
            return False
        wanted = task.tokens[: task.first_row]
        running.slot = self._slots.acquire(wanted, task.owner, task.shared_prefix_length)
        if running not in self.running:
            task.cached = len(self._slots.held[running.slot])
        return True

    def _may_start(self, job: Tasks) -> bool:
        """False while another task of the job is computing a prefix that this one can reuse."""
        task = self.waiting[job]
        return not any(
            (place := len(self._slots.held[running.slot])) < task.first_row
            and running.task.tokens[: place + 1] == task.tokens[: place + 1]
            for running in self.running
            if running.job is job and running.slot is not None
        )
