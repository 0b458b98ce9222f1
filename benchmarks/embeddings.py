"""Compare a running gateway's embeddings with those of sentence-transformers, or time them.

python benchmarks/embeddings.py agreement MODEL [URL]    (needs sentence-transformers)
python benchmarks/embeddings.py speed MODEL [URL]

MODEL is the name that is served. `speed` works on llama-server too.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

ODD = [
    "The cat sat on the mat.",
    "Crème brûlée à São Paulo, naïve Ångström",
    "東京は日本の首都です。我喜欢吃饺子",
    "안녕하세요, 만나서 반갑습니다",
    "नमस्ते दुनिया, आप कैसे हैं?",
    "I love it 😀🎉 so much ❤️",
    "URGENT: SERVER IS DOWN!!!",
    "Привет, мир! Ёлка",
    "مرحبا بالعالم",
    "def f(x):\n\treturn x**2  # $5 ~ ±3°",
    "",
    "a",
    "x" * 150,
    "İstanbul ΟΔΟΣ straße ﬁn",
    "zero\u200bwidth\u00a0space\x00nul",
    "The quick brown fox jumps over the lazy dog. " * 80,
]
PARAGRAPHS = (Path(__file__).parents[1] / "LICENSE").read_text().split("\n\n")[:24]
QUERIES, CLIENTS = 256, 16


def embed(http, model, texts):
    body = {"model": model, "input": texts, "truncate": True}
    reply = http.post("/v1/embeddings", json=body).raise_for_status().json()
    return np.array([entry["embedding"] for entry in reply["data"]])


def agreement(http, model):
    from sentence_transformers import SentenceTransformer

    texts = ODD + PARAGRAPHS
    ours, theirs = embed(http, model, texts), SentenceTransformer(model).encode(texts)
    cosines = (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
    print(f"{len(texts)} texts: lowest {cosines.min():.6f}, mean {cosines.mean():.6f}")


def speed(http, model):
    queries = [f"Where is order number {number}?" for number in range(QUERIES)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        ways = {
            "one request": lambda: embed(http, model, queries),
            "one at a time": lambda: [embed(http, model, query) for query in queries],
            f"{CLIENTS} clients": lambda: list(pool.map(lambda q: embed(http, model, q), queries)),
        }
        embed(http, model, queries[:CLIENTS])
        for name, run in ways.items():
            began = time.perf_counter()
            run()
            print(f"{name}: {QUERIES / (time.perf_counter() - began):.0f} short texts a second")


def main(what, model, url="http://127.0.0.1:8000"):
    with httpx.Client(base_url=url, timeout=600) as http:
        {"agreement": agreement, "speed": speed}[what](http, model)


if __name__ == "__main__":
    main(*sys.argv[1:])
