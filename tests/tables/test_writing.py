"""What is written comes back the same, and no text becomes a formula."""

import random
from datetime import datetime

import openpyxl
import pytest

from gramway.errors import SetupError
from gramway.tables import as_text, check_writable, read_table, write_table


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".XLSX", ".jsonl"])
def test_any_table_comes_back_as_it_was_written(tmp_path, suffix):
    rng = random.Random(suffix)
    pieces = ["é", "字", ",", ";", "\t", '"', "\n", "\x01", "<", "&", "_x0041_", "0"]
    others = [None, True, -3, 2.5, 10**20, "007", "2026-02-30", "2026-03-01", ["a", {"b": 1}]]

    others += ["<r>a & b</r>"]

    def text():
        return "".join(rng.choices(pieces, k=rng.randint(1, 4))).strip() or "x"

    rows = [[text(), rng.choice(others)] for _ in range(300)]
    write_table(path := tmp_path / f"t{suffix}", ["text", "other"], rows)
    found = [row.cells.values() for row in read_table(path, needs=["text"])]
    assert [list(map(as_text, row)) for row in found] == [list(map(as_text, row)) for row in rows]


def test_a_csv_has_an_apostrophe_before_formulas_and_not_before_numbers(tmp_path):
    cells = ["=1+1", "@SUM(A1)", "+44 20", "-1+2", "\t=A1", "-12.5", -1e-7, "a=b"]
    write_table(path := tmp_path / "t.csv", ["=h"], [[cell] for cell in cells])
    expected = "'=h|'=1+1|'@SUM(A1)|'+44 20|'-1+2|'\t=A1|-12.5|-1e-07|a=b"
    assert path.read_text("utf-8-sig").splitlines() == expected.split("|")


def test_a_workbook_has_real_numbers_and_dates_and_keeps_text_as_text(tmp_path):
    row = ["=1+1", "007", 7, True, "2026-03-01", "https://a.example", "\ud83d", "x" * 40_000]
    notes = write_table(path := tmp_path / "t.xlsx", list("abcdefgh"), [row])
    cells = openpyxl.load_workbook(path).active[2]
    assert "".join(cell.data_type for cell in cells) == "ssnbdsss"
    assert [cell.value for cell in cells[:5]] == ["=1+1", "007", 7, True, datetime(2026, 3, 1)]
    assert notes == ["Cells cut to Excel's limit of 32,767 characters: 1."]


def test_what_cannot_be_written_is_known_beforehand(tmp_path):
    with pytest.raises(SetupError, match=r"must end in one of \.csv"):
        check_writable(tmp_path / "t.xls")
    with pytest.raises(SetupError, match="A sheet holds"):
        check_writable(tmp_path / "t.xlsx", 2_000_000)
