"""The servers and models that tests share. A slow import waits until its fixture is used."""

import gc
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx
import openai
import pytest

from gramway.cache import cache_folder
from tests.support import blas, processes

# The groups of tests that take longest. See `_group`.
SLOWEST = [
    "test_docs",
    "checks.test_install",
    "real",
    "bus.test_faults",
    "cli.test_up",
    "dialects.test_notations",
    "backends.test_conformance",
    "checks.test_openapi",
    "test_end_to_end",
    "mixed",
    "gateway.test_telemetry",
    "cli.test_restarts",
    "backends.test_media",
    "models.test_converting",
    "decisions.test_api",
    "engine.test_replies",
    "engine.test_crowds",
    "engine.test_sampler",
]


def pytest_configure():
    """Files run side by side, and a model's threads crawl when they must share their cores."""
    os.environ.update(GRAMWAY_THREADS="1", OMP_NUM_THREADS="1", OMP_WAIT_POLICY="passive")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Hundreds of processes import the same code.
    sys.dont_write_bytecode = False
    os.environ["MLX_DISABLE_COMPILE"] = "1"  # On a CPU it runs the C++ compiler for each kernel.
    _heed_signals()
    blas.load_here()
    gc.disable()  # Collecting the tests imports a million objects, and frees none of them.


def pytest_collection_finish():
    gc.freeze()  # Later collections skip those objects.
    gc.set_threshold(20_000)
    gc.enable()


def _heed_signals():
    """A shell's `&` and `nohup` have a command ignore some signals, and its children inherit that.

    Tests send those signals to their children, which must act as if started at a terminal.
    """
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_IGN:
            # A child starts with the default for a handled signal, and pytest still ignores it.
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each group of tests runs in one process. The slowest start first, so that none ends alone."""
    places = {group: place for place, group in enumerate(SLOWEST)}
    items.sort(key=lambda item: places.get(_group(item), len(places)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))


def _group(item):
    """A test's file, or a server that is slow to start, so that one process starts it."""
    file = item.module.__name__.removeprefix("tests.")
    if file == "test_docs":  # With the other users of `real`, it would outlast all the rest.
        return file
    return next((name for name in ("real", "mixed") if name in item.fixturenames), file)


@dataclass
class Stack:
    url: str
    process: subprocess.Popen
    redis: str = ""
    log: Path | None = None
    key: str = "unused"

    def __post_init__(self):
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.key, max_retries=0)
        self.http = httpx.Client(base_url=self.url, timeout=120, headers={"x-api-key": self.key})

    def chat(self, content, *, extra=None, model="", **fields):
        """Through OpenAI's SDK."""
        messages = [{"role": "user", "content": content}]
        create = self.openai.chat.completions.create
        return create(model=model, messages=messages, extra_body=extra, **fields)

    def post(self, content="hi", **fields):
        body = {"messages": [{"role": "user", "content": content}], **fields}
        return self.http.post("/v1/chat/completions", json=body)


def _serving(name):
    with (
        processes.redis_server() as (redis, _),
        processes.gateway(redis) as (url, gateway),
        processes.scripted_worker(redis, url, name),
    ):
        yield Stack(url, gateway, redis)


@pytest.fixture(scope="session")
def scripted():
    """A real Redis, gateway and worker, with the scripted model `m` in two slots."""
    yield from _serving("m")


@pytest.fixture(scope="session")
def thinker():
    """The same, with a scripted model that can think."""
    yield from _serving("thinker")


@pytest.fixture(scope="session", autouse=True)
def own_data(tmp_path_factory):
    """No test touches the user's stored responses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAMWAY_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """`gramway up` with SmolLM2-135M."""
    log = tmp_path_factory.mktemp("up") / "log"
    with processes.up(log, "--context", "2048") as (url, child):
        yield Stack(url, child, log=log)


@pytest.fixture(scope="session")
def mixed(tiny):
    """One gateway, and a worker of each backend that serves the tiny hybrid model as `both`."""
    with processes.both_backends(tiny["hybrid"], "both", "--context", "1024") as parts:
        yield Stack(*parts)


@pytest.fixture(scope="session")
def llama_source():
    """llama.cpp's grammars, templates, vocabularies and converter."""
    from tests.support import sdist

    return sdist.unpack("grammars", "models", "convert_hf_to_gguf.py", "conversion", "gguf-py")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, llama_source):
    """By architecture, a folder with a tiny random checkpoint and llama.cpp's own GGUF of it."""
    from tests.support import checkpoints, kept

    root = kept.copy_of(checkpoints.save_all, tmp_path_factory.mktemp("tiny") / "all", llama_source)
    return {folder.name: folder for folder in root.iterdir()}


@pytest.fixture(scope="session")
def tiny_seeing(tmp_path_factory, llama_source):
    """By family, a folder with a tiny checkpoint that can see, and llama.cpp's GGUFs of it."""
    from tests.support import kept, seeing

    root = kept.copy_of(seeing.save_all, tmp_path_factory.mktemp("seeing") / "all", llama_source)
    return {folder.name: folder for folder in root.iterdir()}


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Converted models go here, and not to the user's cache. Programs are shared."""
    (cache := tmp_path / "cache").mkdir()
    for part in ("programs", "numba"):
        (cache / part).symlink_to(cache_folder(part))
    monkeypatch.setenv("GRAMWAY_CACHE", str(cache))
    return cache


@pytest.fixture
def hub(own_cache, tmp_path):
    """A stand-in for Hugging Face, which is used inside `with hub:`."""
    from tests.support.hub import Hub

    return Hub(tmp_path / "hub")


@pytest.fixture
def sentencepiece(own_cache, tmp_path):
    """A tiny checkpoint's folder, its model and its tokenizer."""
    from tests.support import checkpoints

    return checkpoints.sentencepiece_llama(tmp_path / "tiny")


@pytest.fixture(scope="session")
def tiny_clef(tmp_path_factory, llama_source):
    """A folder with a tiny Clef checkpoint and its GGUF, which either backend loads."""
    from tests.support import clef, kept

    return kept.copy_of(clef.build, tmp_path_factory.mktemp("tiny") / "clef", llama_source)


@pytest.fixture
def fleet():
    from tests.support.fleet import Fleet

    with Fleet() as running:
        yield running
