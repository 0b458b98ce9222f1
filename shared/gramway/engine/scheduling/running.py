"""What the loop knows about a task, from its start to its last report."""

from gramway.engine.logits import Row
from gramway.engine.prompt.tokens import PlacedTile
from gramway.engine.scheduling.crew import Account
from gramway.engine.scheduling.task import Ask, Feed, Task, Tasks
from gramway.engine.vision import Encoded


class Running:
    def __init__(self, job: Tasks, task: Task) -> None:
        self.job, self.task, self.account = job, task, Account()
        self.slot: int | None = None  # None once the task is done, or while it is preempted.
        self.wants: Feed | Ask | None = None
        # The logits that the task is to advance on. [] at its start, and None while it waits for
        # some.
        self.rows: list[Row] | None = []
        self.drafted_from: int | None = None  # Where the slot's unverified tokens begin.
        # Whether the task may be in the next pass: no other thread is changing its tokens, and its
        # slot holds no wrong guess.
        self.settled = False
        self.next_tile: PlacedTile | None = None  # The first image tile that its slot lacks.
        self.encoded: Encoded | None = None  # That tile's embeddings, once they are ready.
        self.done = False
        self.error: Exception | None = None
        self._steps = task.run()

    def give(self, rows: list[Row]) -> None:
        self.wants, self.rows = None, rows

    def detach_rows(self) -> None:
        """Copy any rows that the task has not used yet, before the next pass overwrites them."""
        for row in self.rows or ():
            row.detach()

    def advance(self) -> None:
        """Run the task until it next needs logits. An exception is stored in `error`."""
        try:
            self.wants = self._steps.send(self.rows) if self.rows else next(self._steps)
        except StopIteration:
            self.done = self.task.report_due = True
        except Exception as error:
            self.error = error
        self.rows = None
