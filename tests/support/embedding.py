"""A real embedding model's worker, and the vectors that it should give."""

import os
from contextlib import contextmanager

import numpy as np
import torch
import transformers

import gramway_llamacpp
from gramway.cli.signals import until_signal
from gramway.engine.backend import BackendOptions
from gramway.worker import Settings, Worker
from tests.support.forking import forked
from tests.support.processes import until

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "The cat sat on the mat.",
    "Crème brûlée à São Paulo, for a naïve Ångström",
    "東京は日本の首都です。我喜欢吃饺子",
    "안녕하세요, 만나서 반갑습니다",
    "I love it 😀🎉 so much ❤️",
    "URGENT: THE SERVER IS DOWN!!!",
    "def f(x):\n\treturn x**2  # $5 ± 3°",
    "",
    "The quick brown fox jumps over the lazy dog. " * 25,
]


def mean_pooled(texts, most_tokens=256):
    """What sentence-transformers computes for MiniLM."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM, split_special_tokens=True)
    model, found = transformers.AutoModel.from_pretrained(MINILM), []
    torch.set_num_threads(1)
    for text in texts:
        tokens = tokenizer(text, truncation=True, max_length=most_tokens, return_tensors="pt")
        found.append(model(**tokens).last_hidden_state[0].mean(0).detach().numpy())
    return found


def cosines(ours, theirs):
    ours, theirs = np.array(ours), np.array(theirs)
    return (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)


@contextmanager
def embedding_worker(stack, name=MINILM, *, dies=False):
    """With `dies`, its process ends in its first pass."""

    def listed():
        return {worker["id"] for worker in stack.http.get("/v1/status").json()["workers"]}

    others = listed()
    with forked(_serve, stack.redis, name, dies) as child:
        until(lambda: listed() - others or not child.is_alive(), 500)
        assert child.is_alive()
        yield child


def _serve(redis, name, dies):
    model = gramway_llamacpp.load(MINILM, BackendOptions(threads=1))
    if dies:
        model.embed = lambda inputs: os._exit(1)
    until_signal(Worker(model, redis, name, Settings()).run)
    os._exit(0)
