"""A set of texts: those that an automaton matches and whose length is within bounds."""

from dataclasses import dataclass

from gramway.constraints.automaton import EVERYTHING, Automaton
from gramway.constraints.charset import span

MAX_EXAMPLE = 256

_LETTERS = span("a", "z")


@dataclass(frozen=True)
class Text:
    automaton: Automaton = EVERYTHING
    least: int = 0
    most: int | None = None

    def __and__(self, other: "Text") -> "Text":
        least, most = max(self.least, other.least), lesser(self.most, other.most)
        return Text(self.automaton & other.automaton, least, most)

    def __bool__(self) -> bool:
        """False if the set is certainly empty. True doesn't prove that it has a member."""
        if not self.automaton:
            return False
        return self.most is None or max(self.least, self.automaton.shortest[0]) <= self.most

    def complement(self) -> list["Text"]:
        texts = [Text(~self.automaton)] if self.automaton is not EVERYTHING else []
        if self.least:
            texts.append(Text(most=self.least - 1))
        if self.most is not None:
            texts.append(Text(least=self.most + 1))
        return texts

    def matches(self, text: str) -> bool:
        return within(len(text), self.least, self.most) and self.automaton.matches(text)

    def example(self) -> str | None:
        """A short member of the set, made of letters if possible. None if no short one is found."""
        found = {0: ""} if self else {}
        for length in range(MAX_EXAMPLE):
            ends = [text for state, text in found.items() if state in self.automaton.accepting]
            if ends and within(length, max(self.least, 1), self.most):
                return ends[0]
            found = {
                to: text + chr((chars & _LETTERS or chars)[0])
                for state, text in found.items()
                for chars, to in self.automaton.edges[state]
            }
        return None


def lesser(a: int | None, b: int | None) -> int | None:
    """The lower of two upper bounds, where None is no bound."""
    return b if a is None else a if b is None else min(a, b)


def within(count: int, least: int, most: int | None) -> bool:
    return least <= count and (most is None or count <= most)
