"""One reply in progress. `run` chooses its tokens, and `report` turns them into steps."""

import time
from collections.abc import Callable, Generator
from itertools import zip_longest

from gramway.engine.choosing.mask import Mask
from gramway.engine.choosing.sampler import Sampler
from gramway.engine.confidence.rater import Rater
from gramway.engine.evidence import for_forced, for_sampled
from gramway.engine.grammar.matcher import Matcher
from gramway.engine.logits import Row
from gramway.engine.prompt.tokens import Prompt
from gramway.engine.reply.form import Form
from gramway.engine.reply.jump import jump
from gramway.engine.reply.reply import Reply
from gramway.engine.reply.transcript import Evidence
from gramway.engine.scheduling.task import Ask, Feed, Task
from gramway.engine.speculation.draft import Guess
from gramway.engine.speculation.speculator import Proposers, Speculator, Start
from gramway.errors import Code, GramwayError
from gramway.protocol import FinishReason, Generate, Odds, Step

# After this many sampled tokens in a row are refused, the slow exact mask is computed instead.
MOST_REDRAWS = 32
# Seconds between the steps of a reply that is not streamed. They are only needed for failover.
CHECKPOINT = 0.5
# When a reply continues the caller's text, that text is matched against the grammar again. Each of
# its pieces adds one token to the time budget for masks, up to this many. With the default limits,
# that gives the same time as preflight had for matching it.
MOST_GIVEN_PIECES = 40

_NO_DRAFT = Feed()


class Sequence(Task):
    """The task that generates one choice of a job."""

    def __init__(
        self,
        job: Generate,
        choice: int,
        prompt: Prompt,
        limit: int,
        form: Form,
        proposers: Proposers,
    ) -> None:
        super().__init__(list(prompt.tokens), job.owner)  # The reply's tokens follow the prompt's.
        self._given_pieces = min(sum(len(mask.given) for mask in form.masks), MOST_GIVEN_PIECES)
        self.masked_tokens = self._given_pieces if form.masks else None
        self.grammar = "+".join(mask.digest for mask in form.masks)
        self.prompt, self.tiles = prompt
        # Steps from earlier workers, which this one continues from.
        self.published: list[Step] = []
        self.finish: FinishReason | None = None
        self.speculator = Speculator(job, proposers, self.tokens, form, self._guess)
        # `answer` and `forced` cover only the tokens that have been reported.
        self.answer = job.given
        self.forced: list[bool] = []  # For each token, whether it was forced.
        self._job, self._choice, self._limit, self._form = job, choice, limit, form
        self._vocabulary = form.vocabulary
        self._sampler = Sampler(job.sampling, choice, len(self.prompt))
        # Like `forced`, for the tokens that are not yet reported.
        self._unreported: list[bool] = []
        self._rater = Rater(job, form.vocabulary, form.find_options) if job.confidence else None
        # For each unreported token, if the job asks for confidence.
        self._odds: list[Odds | None] = []
        self._chosen = 0  # Tokens since the last forced one.
        self._guesses: list[Guess] = []  # The guesses in the next pass.
        self._next_step = 0.0  # The time at which the next step is due.
        self._ended = False  # Whether its last step has been reported.

    @property
    def stop_string(self) -> str | None:
        """The stop string that ended the reply, if one did."""
        return self.reply.transcript.stop_string

    def run(self) -> Generator[Feed | Ask, list[Row], None]:
        self.reply = reply = Reply(self._form, self._rater)
        self._replay()
        pending, fed, began = self._write_forced(), self.cached, False
        had_ended = bool(self.published and self.finish and not self._unreported)
        speculator = self.speculator
        reports_each_pass = bool(self._form.masks or self._form.stops)
        while not self.finish:
            self.first_row, self._guesses = len(self.tokens) - 1, []
            self.report_due = reports_each_pass or time.monotonic() >= self._next_step
            if speculator.may_pay(self.batch_size):
                unfed, room = len(self.tokens) - fed, self._limit - reply.length
                self._guesses = yield from speculator.draft(
                    Start(reply.strand, pending, self._chosen, unfed, room, self.batch_size, began)
                )
            if self.masked_tokens is not None:
                self.masked_tokens = self._given_pieces + reply.length + speculator.tried
            rows = yield Feed([g.tokens for g in self._guesses]) if self._guesses else _NO_DRAFT
            if not self.finish:  # `report` ran during the pass, and may have found a stop string.
                (pending, fed), began = self._verify(rows), True
        reply.end(whole=self.finish != "length")
        # The earlier worker has published all of the text, so there is nothing left to report.
        if had_ended:
            self._skip_step()
            self._ended = True

    def report(self) -> Step | None:
        if self._ended:
            return None
        self._read_transcript()
        if self.finish and self._rater:
            self._rater.end(whole=self.finish != "length")
        if not self.finish:
            # Compute the next masks now, while the model is busy. The matchers cache them.
            mask = self.reply.mask()
            searches_all = not self._sampler.adjusts and (not mask or mask.is_dense())
            self.needs_peaks = searches_all or self._job.confidence
            for guess in self._guesses:
                if guess.matcher:
                    guess.matcher.mask()
            if not self._unreported or time.monotonic() < self._next_step:
                return None
        step = self._step()
        # The first sampled token is never delayed, because its time is measured.
        if not self._job.streamed and not all(step.forced):
            self._next_step = time.monotonic() + CHECKPOINT
        self._ended = self.finish is not None
        if self._ended and self.speculator.recall:
            places = enumerate(self.forced, len(self.prompt))
            chosen = [place for place, forced in places if not forced]
            answered = len(self.prompt) + self.reply.thinking_tokens
            self.speculator.recall.remember(self.tokens, [p for p in chosen if p >= answered])
        return step

    def _replay(self) -> None:
        """Catch up on earlier workers' tokens, without sending their text again."""
        for step in self.published:
            for token, forced, odds in zip_longest(step.tokens, step.forced, step.odds):
                self._commit(token, Evidence(odds=odds), forced=forced)
        self._skip_step()
        if self.published:
            self.reply.transcript.withheld = list(self.published[-1].withheld)

    def _skip_step(self) -> None:
        self._read_transcript()
        self._step()

    def _verify(self, rows: list[Row]) -> tuple[int | None, int]:
        """Sample from the row after the last token, and from the row after each correct guess.

        Returns the result of `_write_forced`, and how many of the slot's tokens are still valid.
        """
        drawn, tokens = [], self.tokens
        for index, row in enumerate(rows):
            before = len(tokens)
            drawn.append(token := self._draw(row))
            self._commit(token, for_sampled(self._job, self.reply, row, token))
            pending = self._write_forced()
            if self.finish or index + 1 == len(rows):
                break
            if tokens[before:] != self._guesses[index].tokens:
                break
        self.speculator.judge(drawn, len(rows) - 1)
        return pending, before

    def _draw(self, row: Row) -> int:
        reply = self.reply
        token = self._draw_allowed(row, reply.mask(), self.tokens, reply.allows)
        if token is None:
            token = self._draw_allowed(
                row, reply.exact_mask(), self.tokens, reply.allows, len(row.logits)
            )
        if token is None:
            message = "The model's vocabulary has no token for what the constraint needs next."
            raise GramwayError(Code.CONSTRAINT_VIOLATED, message)
        return token

    def _guess(self, row: Row, matcher: Matcher | None, history: list[int]) -> int | None:
        """Sample from a drafter's row, with the same random noise as the model's row will get."""
        if matcher:
            return self._draw_allowed(row, matcher.mask(), history, matcher.after)
        return self._sampler.draw(row, self.reply.mask(), history)

    def _draw_allowed(
        self,
        row: Row,
        mask: Mask | None,
        history: list[int],
        allows: Callable[[int], object],
        draws: int = MOST_REDRAWS,
    ) -> int | None:
        """Sample until the exact grammar and the guard accept a token, at most `draws` times."""
        for _ in range(draws):
            token = self._sampler.draw(row, mask, history)
            if token is None or mask is None or allows(token):
                return token
            mask = mask.without([token])
        return None

    def _write_forced(self) -> int | None:
        """Write every token that needs no sampling, and finish the reply if it can only end.

        Returns the last token of the forced text if `jump` left it for the model to choose.
        """
        reply, pending = self.reply, self._jump()
        while not self.finish and reply.thought and reply.thought.due:
            self._force(reply.thought.due[0])
            pending = self._jump()
        cut_short = self.finish == "length"
        if reply.masked and (cut_short or not self.finish) and reply.must_end(exact=cut_short):
            self.finish = reply.ending
        return pending

    def _jump(self) -> int | None:
        reply = self.reply
        if not reply.masked or self.finish or self._job.speculation == "off":
            return None
        return jump(reply, self._vocabulary, self._limit - reply.length, self._force)

    def _force(self, token: int) -> bool:
        """Write a forced token, and return whether the reply goes on."""
        self._commit(token, for_forced(self._job, self._vocabulary.pieces[token]), forced=True)
        return not self.finish

    def _commit(self, token: int, evidence: Evidence | None, *, forced: bool = False) -> None:
        """Keep one token: in the matcher, in the history and in the transcript."""
        (reply := self.reply).accept(token, evidence)
        self.tokens.append(token)
        # Count each token at once, since one step may replay or force thousands.
        if self.masked_tokens is not None:
            self.masked_tokens += 1
        self._chosen = 0 if forced else self._chosen + 1
        self._unreported.append(forced)
        if self._rater:
            self._odds.append(evidence and evidence.odds)
        if token in self._vocabulary.ends:
            self.finish = reply.ending
        elif reply.length >= self._limit:
            self.finish = "length"

    def _read_transcript(self) -> None:
        """Turn new tokens into text. If that holds a stop string, drop the tokens after it."""
        (transcript := self.reply.transcript).read()
        if transcript.stopped_at is not None:
            del self._unreported[transcript.stopped_at - len(self.forced) :]
            self.speculator.forget_from(len(self.prompt) + transcript.stopped_at)
            self.finish = "stop"

    def _step(self) -> Step:
        start, forced = len(self.prompt) + len(self.forced), self._unreported
        deltas, logprobs = self.reply.transcript.take()
        self.answer += "".join([delta.text for delta in deltas if delta.kind == "answer"])
        self.forced += forced
        self._unreported = []
        tokens = self.tokens[start : start + len(forced)]
        odds, self._odds = tuple(self._odds[: len(forced)]), []
        rated = self._rater.take() if self._rater else ()
        withheld = tuple(self.reply.transcript.withheld)
        return Step(
            self._choice, tuple(tokens), tuple(forced), deltas, logprobs, odds, rated, withheld
        )
