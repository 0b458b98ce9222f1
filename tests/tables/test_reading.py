"""Files as people save them give the same table, or a message that names the cause."""

import csv
import gzip
import io
import json
import random
import re
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter

from gramway.errors import SetupError
from gramway.tables import read_table

HEADER = ["id", "text", "team"]
ROWS = [
    ["007", "Très déçu, it’s late; again", "billing"],
    ["8", 'Two lines,\nand a "quote"', ""],
    ["9", "=1+1", "other"],
]
EXPECTED = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def delimited(rows=(HEADER, *ROWS), **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def saved(content, name="t.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def workbook(**sheets):
    with xlsxwriter.Workbook("t.xlsx", {"strings_to_formulas": False}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return Path("t.xlsx")


def cells(path, **options):
    return [row.cells for row in read_table(path, **options)]


SAVED = {
    "plain": delimited(),
    "semicolons": delimited(delimiter=";"),
    "tabs": delimited(delimiter="\t"),
    "all quoted": delimited(quoting=csv.QUOTE_ALL),
    "a BOM": delimited().encode("utf-8-sig"),
    "CRLF": delimited().replace("\n", "\r\n"),
    "CR": delimited().replace("\n", "\r"),
    "Windows-1252": delimited(delimiter=";").encode("cp1252"),
    "Excel's Unicode text": delimited(delimiter="\t").encode("utf-16"),
    "a sep line": "sep=;\n" + delimited(delimiter=";"),
    "blank rows": delimited([[], HEADER, ROWS[0], ["", "", ""], [" "], *ROWS[1:], []]),
    "a title": "Tickets, March\n\n" + delimited(delimiter=";"),
    "a padded title": delimited([["Text", "", ""], ["By:", "Ann", ""], HEADER, *ROWS]),
    "empty columns": delimited([["", *row, ""] for row in (HEADER, *ROWS)]),
    "short rows": delimited([HEADER, ROWS[0], ROWS[1][:2], ROWS[2]]),
}


@pytest.mark.parametrize("needs", [(), ["TEXT"]], ids=["unaided", "with a name"])
@pytest.mark.parametrize("way", SAVED)
def test_a_csv_gives_the_same_table_however_it_was_saved(way, needs):
    assert cells(saved(SAVED[way]), needs=needs) == EXPECTED


def test_any_cells_come_back_from_any_separator():
    rng = random.Random(0)

    def text():
        return "".join(rng.choices(["a", "é", "b c", ",", ";", "\t", '"', "\n", "|"], k=5)).strip()

    for _ in range(200):
        header = HEADER[1 : rng.randint(2, 3)]
        rows = [[text() or "x" for _ in header] for _ in range(rng.randint(1, 5))]
        quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        path = saved(delimited([header, *rows], delimiter=rng.choice(",;\t"), quoting=quoting))
        assert [list(row.values()) for row in cells(path, needs=["text"])] == rows


def test_a_row_knows_the_line_on_which_it_starts():
    table = read_table(saved("Title\n\n" + delimited()))
    assert [row.place for row in table] == [f"t.csv, line {number}" for number in (4, 5, 7)]
    assert table.notes == ["The header is at t.csv, line 3. What is above it was skipped."]


def test_an_encoding_is_guessed_from_wherever_the_first_accent_is_and_the_guess_is_told():
    path = saved(("id,text\n" + "1,plain\n" * 30_000 + "2,Größe für Müller\n").encode("cp1252"))
    *_, last = table = read_table(path)
    assert last.cells["text"] == "Größe für Müller"
    assert "read as cp1252" in table.notes[0]
    assert cells(saved(b"text\n\xe6\n"), encoding="cp1251") == [{"text": "ж"}]


def test_a_column_is_found_whatever_its_case_and_spaces():
    table = read_table(saved("Ticket Text ,a,A\nx,y,z\n"))
    assert (table.column("ticket_text"), table.column("A")) == ("Ticket Text", "A")
    with pytest.raises(SetupError, match=r"no column 'body'. Its columns are 'Ticket Text', 'a'"):
        table.column("body")
    with pytest.raises(SetupError, match="could be 'a' or 'A'"):
        table.column("a ")


def test_columns_with_no_name_or_the_same_name_are_kept():
    assert cells(saved(",n,n\n0,a,b\n")) == [{"column A": "0", "n": "a", "n (C)": "b"}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "id,text\n1,a\n2,b, c\n", "t.csv, line 3: 'c' is in column C, which has no"),
        ("t.csv", 'id,text\n1,"open\n2,b\n', "t.csv, line 2: a cell starts with a quote"),
        ("t.csv", "text,text\na,b\n", "t.csv, line 1: two columns are called 'text'"),
        ("t.csv", "\n \n", "t.csv is empty"),
        ("t.csv", ("text\n" + "é\n" * 1001).encode() + b"\xe9", "line 1003: this is not"),
        ("t.csv", b"\x89PNG\r\n\x1a\n\0\0\0", "t.csv is not text"),
        ("t.xls", b"\xd0\xcf\x11\xe0\xa1", "old XLS file, or has a password"),
        ("t.xlsx", b"PK\x03\x04 cut short", "not a whole XLSX workbook"),
        ("t.jsonl", '{"a": 1}\n\n{"a": 1,\n{"a": 2}\n', "t.jsonl, line 3, column 9: this is"),
        ("t.json", '[\n{"a": 1},\n{a: 2}\n]', "t.json, line 3, column 2: this is not JSON"),
        ("t.jsonl", '{"a": 1}\n"b"\n', "t.jsonl, line 2: a row must be a JSON object"),
        ("t.jsonl.gz", "{}", "Can't read t.jsonl.gz"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_fault_names_its_file_its_line_and_its_cause(name, content, message):
    with pytest.raises(SetupError, match=re.escape(message)):
        cells(saved(content, name), needs=["text"])


def test_json_rows_keep_their_values_however_they_are_laid_out():
    rows = [{"text": "a", "n": [1]}, {"text": "b", "on": False}]
    expected = [{"text": "a", "n": [1], "on": None}, {"text": "b", "n": None, "on": False}]
    lines = "\r\n".join(map(json.dumps, rows))
    assert cells(saved(lines.encode("utf-8-sig"), "t.jsonl")) == expected
    assert cells(saved(gzip.compress(lines.encode()), "t.jsonl.gz")) == expected
    assert cells(saved(json.dumps(rows, indent=2), "t.txt")) == expected
    indented = read_table(saved("\n".join(json.dumps(row, indent=1) for row in rows), "t.json"))
    assert [row.place for row in indented] == ["t.json, line 1", "t.json, line 7"]


def test_a_workbook_gives_the_table_from_the_sheet_that_has_it():
    table = [["Tickets"], [], HEADER, ROWS[0], [], *ROWS[1:]]
    path = workbook(Notes=[["Read me"], ["Made in March"]], Data=table, Empty=[])
    assert cells(path) == cells(path, needs=["text"]) == EXPECTED
    assert next(iter(read_table(path))).place == "t.xlsx, sheet Data, row 4"


def test_of_two_sheets_that_could_be_the_table_one_must_be_named():
    path = workbook(March=[HEADER, *ROWS], April=[HEADER, ROWS[0]])
    with pytest.raises(SetupError, match=r"'March' or 'April'. Name one with --sheet"):
        read_table(path, needs=["text"])
    assert cells(path, sheet="april") == EXPECTED[:1]


def test_a_workbooks_cells_mean_what_they_show():
    with xlsxwriter.Workbook("t.xlsx", {"default_date_format": "d/m/yy"}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, list("abcdefgh"))
        sheet.write_row(1, 0, [date(2026, 3, 1), datetime(2026, 3, 1, 9, 30), 12.5, 3, True])
        sheet.write(1, 5, 501, book.add_format({"num_format": "00000"}))
        sheet.write_formula(1, 6, "=D2*2", value=6)
        sheet.write(1, 7, "a\r\nb")
    (row,) = cells(Path("t.xlsx"))
    expected = ["2026-03-01", "2026-03-01T09:30:00", 12.5, 3, True, "00501", 6, "a\nb"]
    assert list(row.values()) == expected


def test_a_formula_that_was_never_calculated_is_not_read_as_an_empty_cell():
    book = openpyxl.Workbook()
    book.active.append(["a", "b"])
    book.active.append([1, "=A2"])
    book.save("t.xlsx")
    with pytest.raises(SetupError, match="row 2: a formula has no saved result"):
        cells(Path("t.xlsx"))


def test_a_folder_has_a_row_for_each_file_and_says_what_it_skipped():
    Path("in/sub").mkdir(parents=True)
    saved("Second\r\nfile\r\n".encode("utf-16"), "in/sub/b.txt")
    saved("First", "in/a.md")
    saved("Hidden", "in/.notes")
    saved("%PDF-1.4", "in/c.pdf")
    saved("{\\rtf1 Third}", "in/d.rtf")
    assert cells(Path("in")) == [
        {"file": "a.md", "text": "First"},
        {"file": "c.pdf", "text": ""},
        {"file": "sub/b.txt", "text": "Second\nfile"},
    ]
    table = read_table(Path("in"))
    assert list(map(table.file_of, table)) == [None, Path("in/c.pdf"), None]
    assert table.notes == ["Files that can't be read were skipped (1): 'd.rtf'"]
