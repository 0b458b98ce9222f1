import re

import pytest

from gramway.cli import main
from gramway.errors import Code
from tests.support import examples
from tests.support.processes import ROOT

MANUAL = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
TOPICS = "decisions", "responses", "tools", "confidence", "python", "batches"
PAGES = ["README.md", *(f"docs/reference/{name}.md" for name in TOPICS)]
BLOCKS = [block for page in PAGES for block in examples.blocks(page)]
# `make` is what runs these tests, and the tests of `gramway extract` run its example.
EXAMPLES = [block for block in BLOCKS if not re.match(r"make|\S*gramway extract", block[1])]
OUTPUTS = [
    r'\\"team\\": \\"(billing|shipping|support)',
    "wants_refund=(True|False)",
    r"^2031-05-\d\d$",
    r"(?s)^team: \w+ .*\nrefund: (yes|no) .*\nurgency: \w+ \(score",
    r"^(billing|technical) 0\.\d+$",
    r'^\{"city": "\w+"\} Bring ',
    r'^weather \{"city": ".+"\}$',
    '"admitted":false',
    r"\{'/issued': [\d.e-]+, '/paid': [\d.e-]+\}\n\{'/paid': ",
    r"^number=\d+ due=datetime.date\(.*\) \{'/number': .*\nnumber=.*\nnumber=",
    r"^first (positive|negative)\nsecond (positive|negative)$",
]


@pytest.mark.parametrize(
    ("example", "output"),
    list(zip(EXAMPLES, OUTPUTS, strict=True)),
    ids=["curl", "sdk", "cli", "decide", "typesafe", "responses", "tools", "replies", *TOPICS[3:]],
)
def test_the_readmes_examples_work(real, example, output):
    assert re.search(output, examples.run(example, real.url))


def test_every_setting_and_error_code_is_documented():
    flags_page, api = ((ROOT / f"docs/reference/{n}.md").read_text() for n in ("settings", "api"))
    flags = {p.opts[0] for name in ("up", "gateway", "worker") for p in main.commands[name].params}
    assert [flag for flag in flags if f"`{flag}`" not in flags_page] == []
    assert [code for code in Code if f"`{code}`" not in api] == []


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
