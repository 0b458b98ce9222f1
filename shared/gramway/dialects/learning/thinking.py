"""Learn how a thought begins and ends."""

from dataclasses import dataclass
from itertools import product
from typing import Literal

from gramway.dialects import known
from gramway.dialects.learning.probe import ANSWER, ARGUMENTS, MODES, THOUGHT, Probe, replying
from gramway.dialects.markers import squeezed

# Where a prompt leaves the model: before it may start thinking, inside its thinking, or past it.
Stage = Literal["before", "inside", "past"]


@dataclass(frozen=True)
class Thinking:
    # The text between the question and the thought. Empty if the template never shows one.
    opened: str
    opener: str  # The marker that opens a thought.
    end: str  # The marker that closes a thought, with the whitespace before it.

    @property
    def closer(self) -> str:
        return self.end.lstrip()

    def stage(self, prompt: str) -> Stage:
        _, opened, rest = squeezed(prompt).rpartition(squeezed(self.opened or self.opener))
        if opened and squeezed(self.closer) not in rest:
            return "inside"
        if self.opened:
            return "before" if self.opened.startswith(prompt) else "past"
        return "past" if self.closer in prompt else "before"

    def opening(self, prompt: str) -> str:
        """What the model writes to begin a thought after a prompt."""
        return self.opened.removeprefix(prompt).rstrip() if self.opened else self.opener


def learn_thinking(probe: Probe) -> Thinking | None:
    # Skip a thought that begins exactly as an answer does, since the two can't be told apart.
    answering = probe.turns(replying(ANSWER)).partition(ANSWER)[0]
    unmarked = {answering} & {probe.prompt(mode) for mode in MODES}
    messages = [replying(ANSWER, thought=THOUGHT)]
    messages += [replying("", ARGUMENTS, thought=THOUGHT)] * probe.history.writes_calls
    for message, mode in product(messages, MODES):
        opened, _, rest = probe.turns(message, mode=mode).partition(THOUGHT)
        closer = probe.markers.leading(rest)
        if closer and closer not in probe.markers.ends and opened not in unmarked:
            opener = "".join(probe.markers.lexemes(opened.rstrip())[-1:])
            return Thinking(opened, opener, rest[: rest.index(closer)] + closer)
    listed = (row for row in known.THINKING if row.sign in probe.source)
    return next((Thinking("", row.opener, row.end) for row in listed), None)
