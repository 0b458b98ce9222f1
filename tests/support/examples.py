"""Read the examples in a page of the manual, and run them. tests/test_docs.py explains how."""

import io
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from unittest import mock

from gramway.backends import DEFAULT_MODEL
from gramway.cli import private_redis
from tests.support.processes import ROOT, SMALL_MODEL, free_port, until

SEEING_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
KEYS = "prints", "serves", "file", "not run", "on", "status", "continues", "replace", "check"
_BLOCK = re.compile(
    r"(?ms)(?P<comments>(?:^ *<!--(?:(?!-->).)*-->\s*?\n)*)\n*"
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^(?P=indent)```$"
)


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    code: str
    notes: list[tuple[str, str]]  # The keys and values in the comment above it.

    def all(self, key):
        return [value for name, value in self.notes if name == key]

    def one(self, key, default=None):
        return next(iter(self.all(key)), default)


def blocks(page):
    text, found = page.read_text(), []
    for match in _BLOCK.finditer(text):
        line = text.count("\n", 0, match.start("code"))
        notes = re.sub("<!--|-->", "\n", match["comments"]).splitlines()
        pairs = [note.strip().partition(": ")[::2] for note in notes if note.strip()]
        found.append(Block(f"{page.name}:{line}", match["language"], dedent(match["code"]), pairs))
    return found


def pattern_of(shown, *, any_numbers):
    """Matches the output `shown`, however it is spaced. In it, `...` stands for anything."""
    number, bar = r"-?\d+(?:\.\d+)?(?:e-?\d+)?", "[█·]{5,}"
    pattern = ""
    for piece in re.findall(rf"\.\.\.|{number}|{bar}|\S", shown):
        free = [kind for kind in (number, bar) if any_numbers and re.fullmatch(kind, piece)]
        pattern += r"\s*" + ("(?s:.*)" if piece == "..." else "".join(free) or re.escape(piece))
    return rf"\A{pattern}\s*\Z"


class Reader(ExitStack):
    """Follows one page as a reader would: in one folder, and in one shell."""

    def __init__(self, scratch):
        super().__init__()
        self._scratch, self.folder = scratch, scratch / "gramway"
        shutil.copytree(ROOT / "examples", self.folder / "examples")
        (self.folder / ".venv").symlink_to(sys.prefix)
        redis = Path(private_redis.command(scratch)[0])
        self._variables = os.environ | {
            "PATH": os.pathsep.join([f"{sys.prefix}/bin", os.environ["PATH"], str(redis.parent)]),
            "GRAMWAY_MODEL": SMALL_MODEL,
            "GRAMWAY_BACKEND": "llamacpp",
            "GRAMWAY_PORT": str(free_port()),
            "GRAMWAY_DRAIN_SECONDS": "0",
            "GRAMWAY_DATA_DIR": str(scratch / "data"),
        }
        self._redis_port, self._names = str(free_port()), {}
        self.url = self.model = None

    def use(self, url, model):
        """Later blocks reach the gateway at `url`. With None, they reach none."""
        self.url, self.model = url, model
        self._variables.pop("GRAMWAY_URL", None)
        self._variables |= {"GRAMWAY_URL": url} if url else {}

    def use_own_server(self):
        self.use(f"http://127.0.0.1:{self._variables['GRAMWAY_PORT']}", SMALL_MODEL)

    def save(self, block):
        path = self.folder / block.one("file")
        if block.one("file").startswith("examples/"):
            assert re.search(pattern_of(block.code, any_numbers=False), path.read_text())
        else:
            path.write_text(self._adapted(block))

    def run(self, block):
        """Returns what it printed to stdout, and to stderr."""
        return self._run_python(block) if block.language == "python" else self._run_shell(block)

    def serve(self, block):
        log = self._scratch / f"{block.place}.log"
        child = self.enter_context(self._in_background(self._adapted(block), log))
        until(lambda: re.search(block.one("serves"), log.read_text()) or child.poll() is not None)
        assert child.poll() is None, log.read_text()

    def as_shown(self, printed):
        """With the names that the page uses."""
        printed = printed.replace(SMALL_MODEL, DEFAULT_MODEL)
        return printed.replace(self.url, "http://127.0.0.1:8000") if self.url else printed

    def _adapted(self, block):
        code = block.code
        for old, _, new in (each.partition(" => ") for each in block.all("replace")):
            assert old in code
            code = code.replace(old, new)
        code = re.sub(r"\b6379\b", self._redis_port, code).replace(DEFAULT_MODEL, self.model)
        if not self.url:
            assert ":8000" not in code, "This block needs a server."
            return code
        code = re.sub(r"http://(127\.0\.0\.1|localhost):8000", self.url, code)
        return code.replace(SEEING_MODEL, self.model)

    def _run_python(self, block):
        """In this process, which has imported the SDKs already."""
        if not block.all("continues"):
            self._names = {"__name__": "__main__"}
        with (
            chdir(self.folder),
            mock.patch.dict(os.environ, self._variables, clear=True),
            redirect_stdout(io.StringIO()) as printed,
        ):
            exec(compile(self._adapted(block), block.place, "exec"), self._names)
        return printed.getvalue(), ""

    def _run_shell(self, block):
        exported = self._scratch / "variables"
        script = f"trap 'env -0 >\"{exported}\"' EXIT\n{self._adapted(block)}"
        ended = subprocess.run(**self._shell(script), capture_output=True, text=True)
        assert ended.returncode == int(block.one("status", 0)), ended.stdout + ended.stderr
        pairs = exported.read_text().split("\0")[:-1]
        self._variables = dict(pair.split("=", 1) for pair in pairs)
        return ended.stdout, ended.stderr

    @contextmanager
    def _in_background(self, script, log):
        with log.open("w") as out:
            child = subprocess.Popen(**self._shell(script), stdout=out, stderr=out, process_group=0)
        try:
            yield child
        finally:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(child.pid, signal.SIGTERM)
                child.wait(20)
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()

    def _shell(self, script):
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        where = {"cwd": self.folder, "env": self._variables, "stdin": subprocess.DEVNULL}
        return {"args": command, **where}
