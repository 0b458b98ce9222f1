"""What the loop knows about a task, from its start to its last report."""

from gramway.engine.logits import Row
from gramway.engine.prompt.tokens import PlacedTile
from gramway.engine.scheduling.crew import Account
from gramway.engine.scheduling.task import Ask, Feed, Task, Tasks
from gramway.engine.vision import Encoded


class Running:
    def __init__(self, job: Tasks, task: Task) -> None:
        self.job, self.task, self.account = job, task, Account()
        self.slot: int | None = None  # None once it is done, or while it waits for room.
        self.wants: Feed | Ask | None = None
        self.rows: list[Row] | None = []  # What it is to advance on. It starts on none.
        self.drafted_from: int | None = None  # Where the slot's unverified tokens begin.
        # Whether its slot is in line with its tokens, and no other thread can change them.
        self.settled = False
        self.next_tile: PlacedTile | None = None  # The first that its slot lacks,
        self.encoded: Encoded | None = None  # and its embeddings, once they are ready.
        self.done = False
        self.error: Exception | None = None
        self._steps = task.run()

    def give(self, rows: list[Row]) -> None:
        self.wants, self.rows = None, rows

    def detach_rows(self) -> None:
        """Call it before the next pass, in case the task has not used its rows yet."""
        for row in self.rows or ():
            row.detach()

    def advance(self) -> None:
        """Run the task until it next needs logits. Its failure is kept for the loop to find."""
        try:
            self.wants = self._steps.send(self.rows) if self.rows else next(self._steps)
        except StopIteration:
            self.done = self.task.report_due = True
        except Exception as error:
            self.error = error
        self.rows = None
