"""What the loop runs in a slot: a reply to generate, or options to score."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from gramway.engine.backend import Drafter
from gramway.engine.logits import Row
from gramway.engine.prompt.tokens import PlacedTile
from gramway.protocol import Step


class Feed(NamedTuple):
    """Asks for a pass of the model, and for the logits from the task's `first_row` on.

    `draft` has runs of tokens that may come next. Each run that is fed gives one more row.
    """

    draft: Sequence[Sequence[int]] = ()


class Ask(NamedTuple):
    """Asks a drafter for one row: its logits after `tokens`."""

    drafter: Drafter
    tokens: Sequence[int]


class Task(ABC):
    """Only one of its two methods runs at a time, though not always on the same thread."""

    def __init__(self, tokens: list[int], owner: str, shared_prefix_length: int = 0) -> None:
        self.tokens = tokens  # What the slot should hold.
        self.tiles: Sequence[PlacedTile] = ()  # Those of its images, in order.
        self.owner = owner  # It shares cached state only with its owner's tasks.
        self.shared_prefix_length = shared_prefix_length  # Later tasks will begin with these.
        self.first_row = len(tokens) - 1  # The first token whose logits are still wanted.
        self.report_due = False
        self.needs_peaks = False  # Whether it is sure to search the whole of its first row.
        # How many tokens it has written or tried under a grammar. None if it has no grammar.
        self.masked_tokens: int | None = None
        self.grammar = ""  # The digests of its grammars, if it has any.
        # The loop sets these two.
        self.cached = 0  # How many tokens its first slot held already.
        self.batch_size = 1  # How many tasks share its passes, itself included.

    @abstractmethod
    def run(self) -> Generator[Feed | Ask, list[Row], None]:
        """Its work between passes. Everyone waits for it, so it does only what the next needs."""

    def report(self) -> Step | None:
        """The rest of its work, done during a pass. It is called if `report_due`, and last."""
        return None


Tasks = Iterator[Task]  # One job's. They start in order, as slots come free.
