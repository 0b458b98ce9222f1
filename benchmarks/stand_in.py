"""A backend that stands in for a GPU: its pass only sleeps, and it recites recorded answers."""

import json
import tempfile
import time
from itertools import accumulate, islice
from pathlib import Path

import numpy as np

from benchmarks import clients, inputs
from gramway.backends import DEFAULT_MODEL
from gramway.cache import cache_folder
from gramway.engine.backend import GPU_BATCH, Capabilities, Description, do_nothing
from gramway.engine.identity import digest
from gramway.engine.logits import Row
from tests.support import processes

PASS, TOKEN = 6e-3, 1e-4  # Seconds: a guess at an 8B model on a large GPU.
RECORDED = 240
SPREAD, FAVOURED = 6, 45  # The deviation of the logits, and that of the recited token.
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant{{ '\\n' }}"  # Jinja drops a line break that ends a template.
)


def recorded():
    """Requests that all differ, each with the default model's greedy answer. They are kept."""
    bodies = [body | {"temperature": 0} for body in islice(inputs.structured(0), RECORDED)]
    path = cache_folder("benchmarks") / f"answers-{digest(bodies)}.json"
    if not path.exists():
        print(f"Recording {RECORDED} answers of {DEFAULT_MODEL}, once.", flush=True)
        with (
            tempfile.TemporaryDirectory() as folder,
            processes.up(Path(folder, "log"), "--model", DEFAULT_MODEL) as (url, _),
        ):
            answers = clients.keep_open(url, bodies, 4)
        path.write_text(json.dumps({question(a.body): a.text for a in answers}))
    texts = json.loads(path.read_text())
    return [(body, texts[question(body)]) for body in bodies]


def question(body):
    return body["messages"][-1]["content"]


class StandIn:
    """Its logits are noise. After a question that it knows, the answer's next token stands out.

    As on a real device, each row has memory of its own, which the host has not lately read.
    """

    chat_template, drafter, vision = CHATML, None, None
    description = Description("stand-in", "0" * 16, "a stand-in", "none")

    def __init__(self, vocabulary, slots, answers=()):
        self.vocabulary = vocabulary
        self.capabilities = Capabilities(slots, 2048, slots * 2048, GPU_BATCH, True, True)
        self.gaps = []  # For each pass: the seconds since the last one ended, and its chunks.
        self._answers = {question(body).encode(): self._script(text) for body, text in answers}
        shape = GPU_BATCH, len(vocabulary.pieces)
        self._rows = np.random.default_rng(0).standard_normal(shape, np.float32) * SPREAD
        self._rows[:, list(vocabulary.marker_ids)] = -50
        self._slots = [([], bytearray()) for _ in range(slots)]  # Each token's end, and the text.
        self._turn, self._favoured, self._ended = 0, [], time.perf_counter()

    def forward(self, chunks, meanwhile=do_nothing):
        began = time.perf_counter()
        for logits, token, logit in self._favoured:
            logits[token] = logit
        self._favoured = []
        rows = [self._feed(chunk) for chunk in chunks]
        launching = time.perf_counter()
        meanwhile()
        self.gaps.append((began - self._ended + time.perf_counter() - launching, len(chunks)))
        end = began + PASS + TOKEN * sum(len(chunk.tokens) for chunk in chunks)
        time.sleep(max(end - time.perf_counter(), 0))
        self._ended = end  # A wait for the GIL after the sleep counts against the engine.
        return rows

    def truncate(self, slot, length):
        ends, text = self._slots[slot]
        del ends[length:], text[ends[-1] if ends else 0 :]
        return len(ends)

    def fork(self, source, target):
        self._slots[target] = tuple(each.copy() for each in self._slots[source])

    def saved_size(self, slot):
        return len(self._slots[slot][0]) << 17  # Too large for the prefix cache to keep.

    def seconds_to_read_a_row(self):
        """With numpy's `max`. No sampler on the host can do much better."""
        began = time.perf_counter()
        self._rows.max(axis=1)
        return (time.perf_counter() - began) / len(self._rows)

    def _script(self, answer):
        """The answer's bytes, and by offset the token that begins there."""
        tokens = self.vocabulary.encode(answer)
        starts = accumulate((len(self.vocabulary.pieces[token]) for token in tokens), initial=0)
        return answer.encode(), dict(zip(starts, [*tokens, self.vocabulary.eos], strict=True))

    def _feed(self, chunk):
        ends, text = self._slots[chunk.slot]
        for token in chunk.tokens:
            text += self.vocabulary.pieces[token]
            ends.append(len(text))
        return [self._row(bytes(text[: ends[chunk.start + row]])) for row in chunk.rows]

    def _row(self, text):
        self._turn = (self._turn + 1) % len(self._rows)
        logits = self._rows[self._turn]
        prompt, _, written = text.rpartition(b"<|im_end|>\n<|im_start|>assistant\n")
        answer, tokens = self._answers.get(prompt.rpartition(b"user\n")[2], (None, {}))
        if answer and answer.startswith(written):
            if (at := len(written)) not in tokens:
                tokens[at] = self.vocabulary.encode(answer[at:].decode(errors="ignore"))[0]
            self._favoured.append((logits, tokens[at], logits[tokens[at]]))
            logits[tokens[at]] = FAVOURED
        return Row(logits)
