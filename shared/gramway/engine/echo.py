"""Give a prompt back as a step, with how likely the model finds each of its tokens."""

from collections.abc import Generator

from gramway.engine.choosing.logprobs import likeliest, masked_logprobs
from gramway.engine.logits import Row
from gramway.engine.scheduling.task import Feed, Task, Tasks
from gramway.engine.vocabulary import Vocabulary
from gramway.protocol import Delta, Generate, Logprob, Step

# The most rows of logits to ask of one pass. Each row is as wide as the vocabulary, and other tasks
# wait while it is read.
MOST_ROWS = 128


class Echo(Task):
    """Scores a prompt's own tokens. Run `tasks()` on the engine, and then call `step()`.

    It needs the logits of every token, so it can't use a cached prefix.
    """

    def __init__(self, job: Generate, prompt: list[int], vocabulary: Vocabulary) -> None:
        super().__init__(prompt[:1], job.owner)
        self._job, self._prompt, self._vocabulary = job, prompt, vocabulary
        first = Logprob(vocabulary.pieces[prompt[0]], 0.0)
        self._logprobs = [] if job.top_logprobs is None else [first]

    def tasks(self) -> Tasks:
        needs_passes = self._logprobs and len(self._prompt) > 1
        return iter([self] if needs_passes else [])

    def run(self) -> Generator[Feed, list[Row], None]:
        prompt, last = self._prompt, len(self._prompt) - 1  # The last token's own row is no use.
        while self.first_row < last:
            self.tokens += prompt[len(self.tokens) : min(self.first_row + MOST_ROWS, last)]
            for row in (yield Feed()):
                self.first_row += 1
                self._logprobs.append(self._logprob(row, prompt[self.first_row]))

    def step(self) -> Step:
        text = self._job.prompt
        if not isinstance(text, str):
            text = self._vocabulary.spell(self._prompt).decode(errors="replace")
        return Step(0, (), (), (Delta("answer", text),), tuple(self._logprobs), echo=True)

    def _logprob(self, row: Row, token: int) -> Logprob:
        scores, pieces = masked_logprobs(row, None), self._vocabulary.pieces
        best = likeliest(row, None, self._job.top_logprobs or 0)
        top = tuple(Logprob(pieces[each], float(scores[each])) for each in best)
        return Logprob(pieces[token], float(scores[token]), top)
