"""Decide what one reply's drafts hold: which proposer to believe, and how far it pays to guess."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gramway.engine.backend import Drafter
from gramway.engine.grammar.matcher import Matcher
from gramway.engine.logits import Row
from gramway.engine.reply.form import Form
from gramway.engine.reply.strand import Strand
from gramway.engine.scheduling.task import Ask
from gramway.engine.speculation.costs import GUESS_SECONDS, Costs
from gramway.engine.speculation.draft import Draft, Guess, Kind, Proposal
from gramway.engine.speculation.lookup import Lookup
from gramway.engine.speculation.recall import CONTEXTS, Recalls
from gramway.protocol import Generate

MOST_TOKENS = 48  # In a draft.
TRIAL = 8  # A proposer that the request names gets this many guesses verified, whatever they cost.

# The assumed rate of right guesses, by kind: the last token of forced text, a drafter's guess, and
# a lookup that matched so many bytes. A prior counts as `PRIOR_WEIGHT` guesses, so a reply's own
# record soon outweighs it. That record is multiplied by `FADING` with each draft.
PRIORS: dict[Kind, float] = {
    "forced": 0.9,
    "drafter": 0.7,
    3: 0.15,
    6: 0.5,
    12: 0.7,
    24: 0.85,
    48: 0.9,
}
PRIOR_WEIGHT, FADING = 4, 0.98

# Samples from a drafter's row, in the same way as the model's row will be sampled.
Choose = Callable[[Row, Matcher | None, list[int]], int | None]


@dataclass(frozen=True)
class Proposers:
    """What a worker can speculate with."""

    costs: Costs
    drafting: int  # The backend's `Capabilities.drafting`.
    drafters: Mapping[str, Drafter] = field(default_factory=dict)  # The first is the default.
    recalls: Recalls = field(default_factory=Recalls)

    @property
    def names(self) -> tuple[str, ...]:
        return ("lookup", "recall", *self.drafters) if self.drafting else ()


class Start(NamedTuple):
    """Where a reply stands when its draft begins."""

    strand: Strand | None
    pending: int | None  # The last token of forced text, if it was left unwritten.
    chosen: int  # Tokens since the last forced one.
    unfed: int  # Tokens that the next pass feeds in any case.
    room: int  # Tokens left before the limit.
    batch_size: int
    began: bool  # Whether the model has read the prompt.


class Speculator:
    def __init__(
        self, job: Generate, proposers: Proposers, tokens: list[int], form: Form, choose: Choose
    ) -> None:
        """`tokens` is the sequence's own list of the prompt and the reply, which keeps growing."""
        self._costs, self._tokens, self._form, self._choose = proposers.costs, tokens, form, choose
        mode = job.speculation
        self._most = 0 if mode == "off" else proposers.drafting
        self._lookup = Lookup(tokens, form.vocabulary) if mode in ("auto", "lookup") else None
        self.recall = None
        if mode in ("auto", "recall") and form.masks and self._most:
            self.recall = proposers.recalls.of(job.owner, [m.lowered.exact for m in form.masks])
        self._name = next((n for n in proposers.drafters if mode in ("auto", n)), "")
        has_images = any(turn.images for turn in job.turns)  # Drafters can't read images.
        self._drafter = None if has_images else proposers.drafters.get(self._name)
        self._trial = TRIAL if mode in proposers.names else 0
        self._drafts = 0
        # For each kind of guess: the right guesses, all guesses, and the draft that last updated
        # them.
        self._records = dict.fromkeys(PRIORS, (0.0, 0.0, 0))
        # The last draft's guesses, fed or not: the kind, the token, and its place in `tokens`.
        self._watched: list[tuple[Kind, int, int]] = []
        # For each guess that was fed: its index in `tokens`, and whether it was right.
        self._verdicts: list[tuple[int, bool]] = []
        self.tried = 0

    @property
    def drafted(self) -> int:
        return len(self._verdicts)

    @property
    def accepted(self) -> int:
        return sum(right for _, right in self._verdicts)

    def forget_from(self, place: int) -> None:
        """Discount the guesses from `place` on, whose tokens were dropped after a stop string."""
        self._verdicts = [verdict for verdict in self._verdicts if verdict[0] < place]

    def may_pay(self, batch_size: int) -> bool:
        """Whether even a guess that is sure to be right could save time."""
        return bool(self._most) and (self.drafted < self._trial or self._costs.pays(batch_size))

    def draft(self, start: Start) -> Generator[Ask, list[Row], list[Guess]]:
        """Returns the guesses that are worth a place in the next pass."""
        self._start, self._watched = start, []
        self._drafts += 1
        room = min(MOST_TOKENS, self._most - start.unfed * start.began, start.room - 1)
        matcher = start.strand.matcher if start.strand else None
        draft = Draft(self._form, matcher, start.pending, start.chosen, room)
        while draft.room > 0 and (start.strand or not draft.guesses):
            proposal = self._propose(draft)
            if self._drafter and self._should_ask(draft, proposal):
                history = self._tokens + draft.tokens
                (row,) = yield Ask(self._drafter, history)
                token = self._choose(row, draft.matcher, history)
                if token is None or not draft.allows(token):
                    break
                proposal = Proposal(self._rate("drafter"), "drafter", token)
            if not proposal:
                break
            place = len(self._tokens) + len(draft.tokens)
            self._watched.append((proposal.kind, proposal.token, place))
            self.tried += 1
            if not self._is_promising(draft, proposal.rate) or not draft.add(proposal):
                break
        return self._worthwhile(draft.guesses)

    def judge(self, drawn: list[int], fed: int) -> None:
        """Update the records from the tokens that were sampled.

        The first `fed` guesses were fed.
        """
        for index, (kind, guessed, place) in enumerate(self._watched):
            right = drawn[index : index + 1] == [guessed]
            if index < fed and kind != "forced":
                self._verdicts.append((place, right))
            if index < len(drawn) and kind in self._records:
                hits, tries = self._record(kind)
                self._records[kind] = hits + right, tries + 1, self._drafts
        self._watched = []

    def _propose(self, draft: Draft) -> Proposal | None:
        """The likeliest guess that needs no drafter: from forced text, lookup or recall."""
        found = []
        if draft.pending is not None:
            found.append(Proposal(self._rate("forced"), "forced", draft.pending))
        elif self._lookup and self._start.strand:
            copied = self._lookup.guess(draft.tokens, draft.chosen)
            found += [Proposal(self._rate(copied[0]), *copied)] if copied else []
        if self.recall and draft.matcher:
            recalled = self.recall.guess(self._tokens[-CONTEXTS[-1] :] + draft.tokens)
            if recalled:
                chance, token = recalled
                if draft.pending not in (None, token):
                    found.clear()  # In earlier answers, the model wrote a longer token here.
                found.append(
                    Proposal(chance, "forced" if token == draft.pending else "recall", token)
                )
        found.sort(key=lambda proposal: -proposal.rate)
        return next((proposal for proposal in found if draft.allows(proposal.token)), None)

    def _should_ask(self, draft: Draft, proposal: Proposal | None) -> bool:
        rate = self._rate("drafter")
        if not self._start.strand or not self._start.began or (proposal and proposal.rate >= rate):
            return False
        # In a batch, tasks share the cost of a drafter's pass as they share the model's.
        sharing = self._share(1) / self._costs.share(1, 1)
        return self._is_promising(draft, rate, self._costs.guesses[self._name] * sharing)

    def _is_promising(self, draft: Draft, rate: float, price: float = 0.0) -> bool:
        """Whether more guesses could save time, if each is right at `rate` and costs `price`."""
        if self.drafted + len(draft.guesses) < self._trial:
            return True
        fed, chance, gain = self._start.unfed + len(draft.tokens), draft.chance, 0.0
        saving, cost = self._share(1), self._share(fed)
        for more in range(1, draft.room + 1):
            chance *= rate
            if (net := chance * saving - price - GUESS_SECONDS) <= 0:
                break
            gain += net
            if gain > self._share(fed + more) - cost:
                return True
        return False

    def _worthwhile(self, guesses: list[Guess]) -> list[Guess]:
        """The prefix of `guesses` that saves the most time, net of what it adds to the pass."""
        if self.drafted < self._trial or not guesses:
            return guesses
        fed, saved = self._start.unfed, 0.0
        kept, best = 0, -self._share(fed)
        for count, guess in enumerate(guesses, 1):
            fed += len(guess.tokens)
            saved += guess.chance * self._share(len(guess.tokens))
            if (net := saved - self._share(fed)) > best:
                kept, best = count, net
        return guesses[:kept]

    def _record(self, kind: Kind) -> tuple[float, float]:
        hits, tries, when = self._records[kind]
        faded = FADING ** (self._drafts - when)
        return hits * faded, tries * faded

    def _rate(self, kind: Kind) -> float:
        hits, tries = self._record(kind)
        return (hits + PRIORS[kind] * PRIOR_WEIGHT) / (tries + PRIOR_WEIGHT)

    def _share(self, tokens: int) -> float:
        return self._costs.share(tokens, self._start.batch_size)
