"""Lower a set of texts to rules, with one rule for each state of its automaton.

Length limits are the hard part. Counting exactly takes a rule for each state and each remaining
length, which is too many for a limit such as 10,000. So only the start (`head`) and the end
(`tail`) of a long text are counted that way. The middle is a counted repeat at a *hub*, a state
that the automaton keeps returning to. It repeats either the hub's self-loop or a *lap*, which is a
round trip of about `LAP` characters.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby

from gramway.constraints.automaton import EVERYTHING, Automaton, alphabet
from gramway.constraints.charset import CharSet, span
from gramway.constraints.faults import UnmaskableError
from gramway.constraints.grammar import (
    Atom,
    Grammar,
    Ref,
    Repeat,
    Rule,
    Sequence,
    TwoForms,
    reduced,
)
from gramway.constraints.text import Text, lesser, within

SHORT = 4  # Length limits up to this are enforced by the mask itself, with no wide form.
WIDE = 24  # A state that allows this many characters takes milliseconds to compute its first mask.
FEW = 8  # If more such states than this allow the same characters, the wide form merges them.
# The most rules to spend on counting characters, in an automaton with several loops.
BUDGET = 6_000
LEAST_ROOM = 100  # If `BUDGET` covers fewer characters than this, ordinary text would be cramped.
FULL_BUDGET = 20_000  # In that case the whole length is counted, if this many rules are enough.
LAP, LEEWAY = 64, 4  # A lap is at most `LAP` characters long, and more than `LAP - LEEWAY`.


@dataclass(frozen=True, eq=False)
class Writer:
    """Lowers texts in one notation, such as the inside of a JSON string.

    `spell` gives the ways to write a character, escapes included. `end` follows the text, as a
    closing quote does.
    """

    grammar: Grammar
    spell: Callable[[CharSet], Rule] = lambda chars: [(chars,)]
    end: Atom = ""
    # Whether the wide form may merge states. False if `end` could also be part of the text, since a
    # merged form would then run past it.
    merges: bool = True

    def lower(self, text: Text) -> Ref:
        """Raises UnmaskableError if the lengths can't be counted through the automaton."""
        rule = self._forms(text)
        return self.grammar.rule((self, text), lambda: rule)

    def any_but(self, words: Iterable[str]) -> TwoForms:
        """Any text except these words, as for an object's additional keys.

        That use is common, so the rules are built directly, with no automaton.
        """
        return TwoForms(self._free(), self._besides(tuple(sorted(words))))

    def _free(self) -> Ref:
        return self._counted(EVERYTHING, 0, 0, None)

    def _besides(self, words: tuple[str, ...]) -> Ref:
        def body() -> Iterator[Sequence]:
            groups = groupby(words, lambda word: word[:1])
            branches = {first: tuple(word[1:] for word in same) for first, same in groups}
            yield (self._not_starting_with(tuple(branches)),)
            for character, rests in branches.items():
                if character:
                    for spelling in self.spell(span(character, character)):
                        yield (*spelling, self._besides(rests))

        return self.grammar.rule((self, "besides", words), body)

    def _not_starting_with(self, taken: tuple[str, ...]) -> Ref:
        """Any text that starts with none of these characters.

        "" in `taken` rules out the empty text.
        """

        def body() -> Rule:
            others = self.spell(~CharSet.of("".join(taken)))
            return [(self.end,)] * ("" not in taken) + [(*way, self._free()) for way in others]

        return self.grammar.rule((self, "parting", taken), body)

    def _forms(self, text: Text) -> Rule:
        if not text:
            return []
        automaton = text.automaton
        if text.least <= automaton.shortest[0]:
            text = replace(text, least=0)
        if not automaton.loops and automaton.longest and within(automaton.longest[0], 0, text.most):
            text = replace(text, most=None)
        merged = _merge(automaton) if self.merges else {}
        if not merged and text == Text(automaton) and automaton.longest and not automaton.loops:
            return [(self._finite(automaton),)]
        if not merged and text.most != 0 and (text.most or text.least) <= SHORT:
            return [(self._counted(automaton, 0, text.least, text.most),)]
        head, tail = _window(text)
        exact = self._with_long_run(automaton, 0, text.least, text.most, head, tail)
        return [(TwoForms(self._wide(automaton, merged, 0), exact),)]

    def _state(
        self,
        automaton: Automaton,
        at: int,
        ends: bool,
        to: Callable[[int], Ref | None],
        inline: bool = False,
    ) -> Rule:
        """The rule for state `at`. `to` gives the rule for an edge's target, or None to drop it.

        `ends` says whether the text may end here. With `inline`, characters are written in place,
        which makes masks quicker. Without it they get shared rules, which makes compiling quicker.
        """
        rule: Rule = [(self.end,)] if ends and at in automaton.accepting else []
        for chars, target in automaton.edges[at]:
            if (ref := to(target)) is not None:
                spellings = self.spell(chars)
                if not inline and len(spellings) > 1:
                    spellings = [(self.grammar.rule((self, chars), spellings.copy),)]
                rule += [(*spelling, ref) for spelling in spellings]
        return rule

    def _finite(self, automaton: Automaton) -> Ref:
        """Lower an automaton with no cycles. Equal rules are shared, even between automata."""
        refs: dict[int, Ref] = {}
        for at in automaton.longest or ():  # From the ends backwards.
            refs[at] = self.grammar.group(*self._state(automaton, at, True, refs.get, inline=True))
        return refs[0]

    def _wide(self, automaton: Automaton, merged: dict[int, list[int]], at: int) -> Ref:
        """The wide form, which ignores lengths and has one rule for each group of merged states."""
        if not merged:
            return self._counted(automaton, at, 0, None)
        group = merged.get(at, [at])

        def body() -> Iterator[Sequence]:
            if not automaton.accepting.isdisjoint(group):
                yield (self.end,)
            targets: dict[int, CharSet] = defaultdict(CharSet)
            for state in group:
                for chars, to in automaton.edges[state]:
                    targets[merged.get(to, [to])[0]] |= chars
            for to, chars in targets.items():
                ref = self._wide(automaton, merged, to)
                yield from ((*spelling, ref) for spelling in self.spell(chars))

        return self.grammar.rule((self, automaton, group[0]), body)

    def _counted(self, automaton: Automaton, at: int, least: int, most: int | None) -> Ref:
        """The exact form, with one rule for each state and each number of characters left."""

        def onward(to: int) -> Ref | None:
            if most is not None and automaton.shortest[to] >= most:
                return None
            return self._counted(automaton, to, max(least - 1, 0), reduced(most))

        key = (self, automaton, at, least, most)
        short = (most or least) <= SHORT
        return self.grammar.rule(key, lambda: self._state(automaton, at, not least, onward, short))

    def _with_long_run(
        self, automaton: Automaton, at: int, least: int, most: int | None, head: int, tail: int
    ) -> Ref:
        """The exact form of a long text: `head` characters, a run at a hub, then `tail` more."""
        if (least if most is None else most) <= tail:
            return self._counted(automaton, at, least, most)
        if head <= 0 and at in automaton.hubs:
            return self.grammar.group(*self._runs(automaton, at, least, most, tail))
        if head < -tail and automaton.longest is None:  # No hub came, so the text ends soon.
            return self._counted(automaton, at, least, lesser(most, tail))

        def onward(to: int) -> Ref:
            return self._with_long_run(
                automaton, to, max(least - 1, 0), reduced(most), head - 1, tail
            )

        key = (self, automaton, at, least, most, head, tail)
        return self.grammar.rule(key, lambda: self._state(automaton, at, not least, onward))

    def _runs(
        self, automaton: Automaton, hub: int, least: int, most: int | None, tail: int
    ) -> Iterator[Sequence]:
        """The ways to write all but `tail` characters as a run at a hub, and then the rest."""
        spare = reduced(most, tail)

        def run(item: Ref, times: int, longest: int, left: int) -> Sequence:
            limit = times if spare is None else spare // longest
            repeat = Repeat(item, times, limit, unambiguous=True)
            return repeat, self._counted(automaton, hub, left, None if most is None else tail)

        if hub in automaton.loops:
            character = self.grammar.group(*self.spell(automaton.loops[hub]))
            yield run(character, max(least - tail, 0), 1, min(least, tail))
        if automaton.longest is None:
            laps, left = divmod(least, LAP - LEEWAY + 1)
            for times, rest in {(laps, left): 0, (laps + bool(left), 0): 0}:
                if spare is None or times <= spare // LAP:
                    yield run(self._lap(automaton, hub, hub, 0), times, LAP, rest)

    def _lap(self, automaton: Automaton, hub: int, at: int, length: int) -> Ref:
        """The rest of a lap, which is at state `at` after `length` characters.

        The lap ends on its first return to `hub` after `LAP - LEEWAY` characters.
        """
        if at == hub and length > LAP - LEEWAY:
            return self.grammar.group(())

        def onward(to: int) -> Ref | None:
            late = length + automaton.distances_to(hub).get(to, LAP) >= LAP
            return None if late else self._lap(automaton, hub, to, length + 1)

        key = (self, "lap", automaton, hub, at, length)
        return self.grammar.rule(key, lambda: self._state(automaton, at, False, onward))


def _window(text: Text) -> tuple[int, int]:
    """The `head` and `tail`: how many characters to count singly before and after a long run."""
    automaton = text.automaton
    if not text.least and text.most is None:
        return 0, 0
    if automaton.longest is not None and len(automaton.loops) <= 1:
        # With one self-loop this is exact: only the path from the loop to the end is counted.
        return 0, max((automaton.longest[at] for at in automaton.loops), default=0)
    tail = max(automaton.shortest.values()) + LAP
    room = BUDGET // len(automaton.edges)
    count = text.least if text.most is None else text.most
    if count <= room or (room < LEAST_ROOM and count * len(automaton.edges) <= FULL_BUDGET):
        return 0, count
    if room < LEAST_ROOM:
        raise UnmaskableError("a length over so many states")
    return room - tail, tail


@lru_cache(maxsize=256)
def _merge(automaton: Automaton) -> dict[int, list[int]]:
    """Find the groups of states that the wide form merges. Maps each member to its group."""
    groups = defaultdict(list)
    for state, out in enumerate(automaton.edges):
        groups[alphabet(out)].append(state)
    large = (group for chars, group in groups.items() if len(group) > FEW and chars.size() >= WIDE)
    return {state: group for group in large for state in group}
