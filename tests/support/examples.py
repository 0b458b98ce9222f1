"""Run the examples in a page of the manual."""

import os
import re
import subprocess
import sys

from gramway.backends import DEFAULT_MODEL
from tests.support.processes import ROOT, SMALL_MODEL


def blocks(page):
    """Each `sh` and `python` block, as its language and its code."""
    return re.findall(r"(?s)```(sh|python)\n(.*?)```", (ROOT / page).read_text())


def run(block, url, folder=ROOT):
    """Returns what it prints, with the gateway at `url` and a smaller model than the default."""
    language, code = block
    code = code.replace("http://127.0.0.1:8000", url).replace(DEFAULT_MODEL, SMALL_MODEL)
    code = code.replace(".venv/bin/gramway", f"{sys.executable} -m gramway")
    command = [sys.executable if language == "python" else "sh", "-c", code]
    environment = os.environ | {"GRAMWAY_URL": url}
    ended = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=environment)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout
