"""The manual's examples run, and its links lead somewhere.

Each page is one test (`-k tools.md`). Its blocks run in order in a fresh folder that holds
`examples/` and `.venv`, with `gramway` on PATH. Files and exported variables last to the end of
the page. Every `sh` and `python` block needs an HTML comment above it, of `key: value` lines:

    <!-- on: scripted
         prints: ^2031-05-\\d\\d$ -->

One of these says what to do with the block:

    prints: REGEX       Run it. Its stdout or stderr must have a match (^ and $ match at each line).
                        Repeat the key for several.
    prints: below       Its output is the next block, but for spacing. There, ... matches anything.
    prints: like below  The same, but numbers and bar charts may differ.
    serves: REGEX       Start it, wait until it prints a match, and stop it at the end of the page.
    file: NAME          Save the block (of any language) as NAME. A file of examples/ is compared.
    not run: REASON     For what can't run here, such as Docker, a GPU, a big model or `make up`.

These are optional:

    on: SERVER          What stands for http://127.0.0.1:8000, from here to the end of the page:
                          real      SmolLM2-135M, in place of the default model. Pages start on it.
                          scripted  The cheapest. It can see. It writes noise in the right shape.
                          thinker   The same, and it can think.
                          embedder  all-MiniLM-L6-v2.
                          own       The gateway that the page starts with `serves`. Ports 8000 and
                                    6379 become free ones.
                          none      No server. `gramway extract` then loads a model, which takes
                                    seconds. On a server, it uses that server.
    status: N           The exit status, if it isn't 0.
    continues           A Python block that needs the names which the last one defined.
    replace: OLD => NEW Change the code first, as to put the default model in place of a big one.
    check: NAME         Also call the function NAME of this file, with the page's folder.

Whether or not a block runs, its `gramway` commands and flags and its make targets must exist, and
its Python, JSON (one value, or one on each line) or TOML must parse.
"""

import ast
import json
import re
import tomllib
from itertools import zip_longest
from pathlib import Path

import click
import pytest

from gramway.cli import main
from gramway.errors import Code
from gramway.tables import read_table
from tests.support import commands, examples
from tests.support.embedding import MINILM, embedding_worker
from tests.support.fleet import Fleet
from tests.support.processes import ROOT, SMALL_MODEL

MANUAL = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
MODELS = {"real": SMALL_MODEL, "scripted": "m", "thinker": "thinker", "embedder": MINILM}
RUNNABLE = "sh", "python"
LANGUAGES = *RUNNABLE, "json", "toml", "csv", "gbnf", "text"
COMMAND = re.compile(r"(\$ )?(\.venv/bin/)?(gramway|make|pip|python|curl|docker|kubectl) ")


def each_page(pages=MANUAL):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def runs(block):
    return block.all("prints") or block.all("serves") or block.all("file")


@pytest.fixture(scope="module")
def embedder():
    with Fleet() as fleet, embedding_worker(stack := fleet.gateway()):
        yield stack


@each_page([page for page in MANUAL if any(map(runs, examples.blocks(page)))])
def test_the_examples_do_what_the_page_says(page, real, request, tmp_path):
    blocks = examples.blocks(page)
    with examples.Reader(tmp_path) as reader:
        reader.use(real.url, SMALL_MODEL)
        for block, below in zip_longest(blocks, blocks[1:]):
            print("Running", block.place)
            match block.one("on"):
                case "own":
                    reader.use_own_server()
                case "none":
                    reader.use(None, SMALL_MODEL)
                case str(server):
                    reader.use(request.getfixturevalue(server).url, MODELS[server])
            if block.all("file"):
                reader.save(block)
            elif block.all("serves"):
                reader.serve(block)
            elif block.all("prints"):
                stdout, stderr = map(reader.as_shown, reader.run(block))
                for pattern in block.all("prints"):
                    if pattern in ("below", "like below"):
                        pattern = examples.pattern_of(below.code, any_numbers=pattern != "below")
                    outputs = *filter(None, (stdout, stderr)), stderr + stdout
                    assert any(re.search(pattern, each, re.M) for each in outputs), outputs[-1]
            for name in block.all("check"):
                globals()[name](reader.folder)


def orders_are_a_table_with_a_review_column(folder):
    rows = [row.cells for row in read_table(folder / "orders.xlsx")]
    assert [str(row["id"]) for row in rows] == list("123456")
    assert int(rows[0]["quantity"]) == 12
    assert all(bool(row["review"]) == (float(row["confidence"]) < 0.8) for row in rows)
    assert any(row["review"] for row in rows)


def tickets_have_a_column_for_each_option(folder):
    for row in read_table(folder / "decided.xlsx"):
        topics = "payment", "delivery", "login", "product_quality"
        chances = {topic: float(row.cells[f"topic.{topic}"]) for topic in topics}
        assert sum(chances.values()) == pytest.approx(1)
        assert row.cells["decided.topic"] == max(chances, key=chances.get)


@each_page()
def test_every_example_is_well_formed_and_says_how_it_is_tested(page):
    blocks = examples.blocks(page)
    fences = re.findall(r"(?m)^[ >]*(?:```|~~~)", page.read_text())
    assert len(fences) == 2 * len(blocks), "A block is fenced in a way that these tests miss."
    for block in blocks:
        print("Reading", block.place)
        assert [key for key, _ in block.notes if key not in examples.KEYS] == []
        assert block.language in LANGUAGES
        for pattern in block.all("prints") + block.all("serves"):
            assert not re.search(pattern, "Anything at all\n", re.M), "It can't fail."
        assert block.language != "text" or not COMMAND.match(block.code), "Mark it as `sh`."
        if block.language in RUNNABLE:
            assert runs(block) or block.one("not run"), f"{block.place} needs a comment."
        parse = {"sh": commands.check, "python": ast.parse, "toml": tomllib.loads, "json": _json}
        parse.get(block.language, str)(block.code)


def _json(text):
    try:
        return json.loads(text)
    except ValueError:
        return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize(
    "script",
    [
        "A=b .venv/bin/gramway up \\\n --slot 4",
        "ls # it's here\ngramway up --slots many",
        "kubectl -n gramway exec worker -- gramway models fetch x",
        "make up ARGS='--sampling best'",
        "make start",
    ],
)
def test_a_wrong_command_is_noticed_without_running_it(script):
    with pytest.raises((AssertionError, click.UsageError)):
        commands.check(script)


def test_every_setting_and_error_code_is_documented():
    flags_page, errors_page = (
        (ROOT / f"docs/reference/{name}.md").read_text() for name in ("settings", "errors")
    )
    flags = {p.opts[0] for name in ("up", "gateway", "worker") for p in main.commands[name].params}
    assert [flag for flag in flags if f"`{flag}`" not in flags_page] == []
    assert [code for code in Code if f"`{code}`" not in errors_page] == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = [page.relative_to(ROOT / "docs") for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f"]({page})" not in index] == [Path("README.md")]


def _prose(page):
    return re.sub(r"(?s)```.*?```|<!--.*?-->", "", page.read_text())


@each_page()
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`\n]*`", "", _prose(page))
    for name, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', text):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", _prose(target).lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
