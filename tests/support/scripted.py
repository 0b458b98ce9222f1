"""A backend whose logits are an exact function of a slot's tokens.

The last user message is its script. "say:TEXT" makes it favour TEXT and then its second end token;
"slow:" before that makes each pass take time, and "crash:" makes passes fail. Otherwise its logits
are noise, seeded by the tokens, in which it never begins to think.

It can see. It reads an image as one tile of 12 tokens for each 512 pixels of width, and a tile as
words such as "[255,0,0]", the colour at the tile's middle. So "say:" before a red image makes it
say that. An image that is (1, 2, 3) there fails to encode.
"""

import json
import re
import time
import zlib

import numpy as np

from gramway.engine.backend import Capabilities, Description, do_nothing
from gramway.engine.logits import Row
from gramway.engine.vision import Tile
from gramway.engine.vocabulary import Vocabulary

MARKERS = ["<|start|>", "<|end|>", "<|eot|>", "<think>", "</think>"]
WORDS = [
    *(
        '{"',
        '":',
        ' "',
        '",',
        '"}',
        '""',
        ' "$',
        "},",
        ", ",
        "  ",
        "\n\n",
        "00",
        "12",
        "\\n",
        '\\"',
    ),
    *("true", " true", "false", " false", "null", "name", "al", "alpha", " be", "beta", " gamma"),
    *("ab", "abc", "aaaa", "é", "字"),
]
PIECES = [bytes([byte]) for byte in range(256)] + [text.encode() for text in WORDS + MARKERS]
IDS = {piece: token for token, piece in enumerate(PIECES)}
START, END, EOT, THINK, END_THINK = (IDS[marker.encode()] for marker in MARKERS)
_LONGEST_FIRST = re.compile(b"|".join(map(re.escape, sorted(PIECES, key=len, reverse=True))))

VOCABULARY = Vocabulary(
    pieces=PIECES,
    markers={marker: IDS[marker.encode()] for marker in MARKERS},
    controls=frozenset({START, END, EOT}),
    ends=frozenset({END, EOT}),
    tokenize=lambda text: [IDS[piece] for piece in _LONGEST_FIRST.findall(text.encode())],
    eos=END,
)
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "<|start|>assistant\n"
    "{{ opening }}"
)
THINKING_TEMPLATE = (
    TEMPLATE.replace("{{ m.content }}", "{{ m.reasoning_content }}{{ m.content }}")
    + "{% if enable_thinking is false %}<think></think>\n\n{% endif %}"
)


TILE, UNREADABLE = 12, (1, 2, 3)


class Eyes:
    def __init__(self, whole=False):
        self.whole = whole
        self.encoded = 0  # Tiles so far.
        self.before_tile = do_nothing

    def lay_out(self, width, height, *, low_detail):
        return [item for _ in range(0, width, 512) for item in (Tile(TILE, self.whole), IDS[b"]"])]

    def encode(self, pixels, *, low_detail):
        for left in range(0, pixels.width, 512):
            self.before_tile()
            middle = (left + min(left + 512, pixels.width)) // 2, pixels.height // 2
            if (colour := pixels.getpixel(middle)) == UNREADABLE:
                raise RuntimeError("scripted failure")
            self.encoded += 1
            words = "[{},{},{}".format(*colour).encode()
            yield np.array([*words, *[-1] * (TILE - len(words))])  # -1 spells nothing.


class Scripted:
    vocabulary = VOCABULARY
    chat_template = TEMPLATE
    drafter = None
    seconds_per_token = 0
    description = Description("scripted", "0123456789abcdef", "a script", "CPU")

    def __init__(self, slots=2, context=1024, batch=64, truncates=True, kv_tokens=None):
        pool = kv_tokens or slots * context
        self.capabilities = Capabilities(slots, context, pool, batch, truncates, truncates)
        self.slots = [[] for _ in range(slots)]
        self.vision = Eyes()
        self.passes = []
        self.fullest = 0  # The most tokens that all slots ever held together.

    def forward(self, chunks, meanwhile=do_nothing):
        beside = TILE * (self.vision is not None and self.vision.whole)
        assert 0 < sum(len(chunk.tokens) for chunk in chunks) <= self.capabilities.batch + beside
        self.passes.append(chunks)
        meanwhile()
        results = []
        for chunk in chunks:
            held = self.slots[chunk.slot]
            assert chunk.start == len(held)
            held += _seen(chunk, self.vision) if chunk.media else chunk.tokens
            assert chunk.media or min(chunk.tokens) >= 0
            assert len(held) <= self.capabilities.context
            rows = [self.logits(held[: chunk.start + row + 1]) for row in chunk.rows]
            results.append([Row(row.astype(np.float32)) for row in rows])
        self.fullest = max(self.fullest, sum(map(len, self.slots)))
        if any(b"slow:" in spell(self.slots[chunk.slot], self.vocabulary) for chunk in chunks):
            time.sleep(0.02)
        if self.seconds_per_token:
            time.sleep(self.seconds_per_token * sum(len(chunk.tokens) for chunk in chunks))
        return results

    def logits(self, tokens):
        return _logits(tokens)

    def truncate(self, slot, length):
        del self.slots[slot][length if self.capabilities.truncates else 0 :]
        return len(self.slots[slot])

    def fork(self, source, target):
        assert not self.slots[target]
        self.slots[target] = list(self.slots[source])
        self.fullest = max(self.fullest, sum(map(len, self.slots)))

    def saved_size(self, slot):
        return len(json.dumps(self.slots[slot]))

    def save(self, slot):
        return json.dumps(self.slots[slot]).encode()

    def restore(self, slot, state):
        assert not self.slots[slot]
        self.slots[slot] = json.loads(state)
        self.fullest = max(self.fullest, sum(map(len, self.slots)))


def _seen(chunk, eyes):
    assert not chunk.rows
    assert len(chunk.tokens) == TILE or not eyes.whole
    return chunk.media.encoded[chunk.media.offset :][: len(chunk.tokens)].tolist()


def spell(tokens, vocabulary=VOCABULARY):
    return vocabulary.spell(token for token in tokens if token >= 0)


def _logits(tokens):
    generator = np.random.default_rng(zlib.crc32(np.array(tokens).tobytes()))
    logits = generator.normal(size=len(PIECES))
    logits[THINK] = -20  # Or an unseeded request would now and then think, unasked.
    *_, asked, answer = [0, 0, *(i for i, token in enumerate(tokens) if token == START)]
    script = spell(tokens[asked : max(answer - 1, 0)]).partition(b"\n")[2]
    written = spell(tokens[answer:]).partition(b"\n")[2].removeprefix(b"<think></think>\n\n")
    if script.startswith(b"crash:"):
        raise RuntimeError("scripted failure")
    if b"slow:" in script:
        logits[[START, END, EOT]] = -50
    wanted = script.partition(b"say:")[2].removesuffix(b"\n</tool_response>")
    if b"say:" in script and wanted.startswith(written):
        rest = wanted[len(written) :]
        for length in range(1, min(len(rest), VOCABULARY.longest_piece) + 1):
            if rest[:length] in IDS:
                logits[IDS[rest[:length]]] += 100 + 20 * length
        logits[EOT] += 200 * (not rest)
    return logits
