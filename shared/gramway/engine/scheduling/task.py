"""What the loop runs in a slot: a reply to generate, or options to score."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from gramway.engine.backend import Drafter
from gramway.engine.logits import Row
from gramway.engine.prompt.tokens import PlacedTile
from gramway.protocol import Step


class Feed(NamedTuple):
    """A task yields this to have its tokens fed, and gets the logits from `first_row` on.

    `draft` has guesses at what comes next, each as a run of tokens. The task gets one more row for
    each run that fits in the pass.
    """

    draft: Sequence[Sequence[int]] = ()


class Ask(NamedTuple):
    """A task yields this to get one row from a drafter: its logits after `tokens`."""

    drafter: Drafter
    tokens: Sequence[int]


class Task(ABC):
    """Work that needs a slot. `run` and `report` never run at once, but may change threads."""

    def __init__(self, tokens: list[int], owner: str, shared_prefix_length: int = 0) -> None:
        self.tokens = tokens  # What the slot should hold.
        self.tiles: Sequence[PlacedTile] = ()  # The tiles of its images, in order.
        self.owner = owner  # It shares cached state only with its owner's tasks.
        # How many of its first tokens later tasks will also begin with, so that they are worth
        # caching.
        self.shared_prefix_length = shared_prefix_length
        self.first_row = len(tokens) - 1  # The first token whose logits are still wanted.
        self.report_due = False
        # Whether sampling will need the peaks of its whole first row, so the loop finds them early.
        self.needs_peaks = False
        # How many tokens it has written or tried under a grammar. None if it has no grammar.
        self.masked_tokens: int | None = None
        self.grammar = ""  # The digests of its grammars, if it has any.
        # The loop sets `cached` and `batch_size`.
        self.cached = 0  # How many of its tokens were reused when it first got a slot.
        self.batch_size = 1  # How many tasks share its passes, itself included.

    @abstractmethod
    def run(self) -> Generator[Feed | Ask, list[Row], None]:
        """The work between passes. Every task waits for it, so do only what the next pass needs."""

    def report(self) -> Step | None:
        """The work that can overlap a pass.

        Called when `report_due` is set, and after `run` ends.
        """
        return None


Tasks = Iterator[Task]  # The tasks of one job. They start in order, as slots come free.
