"""The manual's examples for client libraries that the other tests don't install.

Installing them takes minutes, so this runs only when it is named: `pytest tests/checks/clients.py`.
It takes their latest releases, as a reader would.
"""

import re
import sys

import pytest

from gramway.backends import DEFAULT_MODEL
from tests.support import examples
from tests.support.processes import ROOT, SMALL_MODEL, run

pytestmark = pytest.mark.timeout(1800)

# The page's first example defines the names that the others use.
FIRST, *OTHERS = examples.blocks(ROOT / "docs/reference/clients.md")
BY_PACKAGE = {
    needs[1]: block
    for block in OTHERS
    if (needs := re.match(r"It needs (\S+)\. ", block.one("not run", "")))
}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--no-compile", *BY_PACKAGE)
    return folder / "bin/python"


@pytest.mark.parametrize("package", BY_PACKAGE)
def test_the_example_gets_a_typed_answer(python, real, package):
    code = FIRST.code + BY_PACKAGE[package].code
    code = code.replace("http://127.0.0.1:8000", real.url).replace(DEFAULT_MODEL, SMALL_MODEL)
    _, answer = run(python, "-c", code).splitlines()
    assert answer in ("sky='rain'", "sky='sun'", "rain", "sun")
