"""A scripted backend for real vocabularies and templates. It recites a text, split as asked."""

import random
from dataclasses import replace
from functools import cache

import numpy as np

from gramway_llamacpp.model import Model
from tests.support.decoding import job, preflight_on, run
from tests.support.scripted import Scripted


@cache
def vocabulary(source, name, *added, ends=()):
    """One of llama.cpp's, with markers in the place of its last tokens. As in the real models,
    Qwen's can be text too, and the others are control tokens."""
    found = _loaded(source, name)
    added = [marker for marker in added if marker not in found.markers]
    free = (token for token in reversed(range(len(found.pieces))) if token not in found.ends)
    ids, pieces = dict(zip(added, free, strict=False)), list(found.pieces)
    for marker, token in ids.items():
        pieces[token] = marker.encode()
    markers = {text: token for text, token in found.markers.items() if token not in ids.values()}
    controls = {token for marker, token in ids.items() if not marker.endswith(("call>", "think>"))}
    return replace(
        found,
        pieces=pieces,
        markers=markers | ids,
        controls=found.controls - set(ids.values()) | controls,
        ends=found.ends | {(markers | ids)[marker] for marker in ends},
    )


@cache
def _loaded(source, name):
    return Model(source / "models" / f"ggml-vocab-{name}.gguf", vocabulary_only=True).vocabulary()


@cache
def _ordinary(vocabulary):
    markers = vocabulary.marker_ids
    return {piece: token for token, piece in enumerate(vocabulary.pieces) if token not in markers}


class Reciting(Scripted):
    """In `text`, a marker is its token, unless a backtick comes before it.

    `split` is "long" or "short" for the longest or shortest tokens, or a seed for random ones.
    """

    def __init__(self, vocabulary, template, text, split="long"):
        super().__init__(slots=1, context=8192, batch=8192)
        self.vocabulary, self.chat_template, self._split = vocabulary, template, split
        self.learn(text)

    def learn(self, text):
        vocabulary = self.vocabulary
        self._text, self._markers, escaped = b"", {}, False
        for index, part in enumerate(vocabulary.split(text)):
            if index % 2 and not escaped:
                self._markers[len(self._text)] = vocabulary.markers[part]
            self._text, escaped = self._text + part.replace("`", "").encode(), part.endswith("`")

    def written(self, tokens):
        return self.vocabulary.spell(tokens[self.prompt_length :])

    def logits(self, tokens):
        written = self.written(tokens)
        logits, at = np.zeros(len(self.vocabulary.pieces)), len(written)
        logits[[_ordinary(self.vocabulary)[b"}"], self.vocabulary.eos]] = 5, 10
        if not self._text.startswith(written):
            return logits
        if at in self._markers:
            logits[self._markers[at]] = 100
            return logits
        end = min([place for place in self._markers if place > at], default=len(self._text))
        ordinary, shuffle = _ordinary(self.vocabulary), random.Random(f"{self._split}{at}")
        for size in range(1, min(end - at, 16) + 1):
            if (token := ordinary.get(self._text[at : at + size])) is not None:
                preference = {"long": size, "short": -size}.get(self._split, shuffle.random())
                logits[token] = 50 + preference
        return logits


def recited(
    vocabulary,
    template,
    text,
    split="long",
    constraint=None,
    published=(),
    backend=Reciting,
    **fields,
):
    backend = backend(vocabulary, template, text, split)
    asked = job("Go.", constraint, sampling={"temperature": 0}, **{"max_tokens": 600} | fields)
    backend.prompt_length = preflight_on(backend).count(asked)
    return run(asked, backend=backend, published=published)[0]
