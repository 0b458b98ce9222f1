"""The routes behind the playground's Table tab. tests/checks has the tab itself."""

import json
from itertools import cycle, islice

import pytest

from gramway.cli.extract import extract
from gramway_gateway.allowance import LEAST_RATE
from gramway_gateway.playground.table import MAX_BYTES, MAX_COLUMNS, MAX_ROWS, REVIEW_BELOW

CSV = 'id;text\r\n1;"Grüße aus Köln;\r\nschöne Straße"\r\n\r\n2;Größe, Maß\r\n'


def read(stack, content):
    return stack.http.post("/playground/table/read", content=content).json()


def lay_out(stack, schema, *rows, columns=("text",)):
    schema = schema if isinstance(schema, str) else json.dumps(schema)
    body = {"columns": columns, "schema": schema, "rows": rows}
    return stack.http.post("/playground/table/layout", json=body).json()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_csv_is_read_as_excel_saves_it(scripted, encoding):
    table = read(scripted, CSV.encode(encoding))
    assert table["columns"] == ["id", "text"]
    assert table["rows"] == [["1", "Grüße aus Köln;\nschöne Straße"], ["2", "Größe, Maß"]]
    assert bool(table["notes"]) == (encoding == "cp1252")
    # The page shows the decoded text, and sends that from then on.
    assert read(scripted, table["text"].encode()) == table | {"notes": []}


@pytest.mark.parametrize(
    ("text", "columns", "first"),
    [
        ("message\nHi, Tom\nBye, Ann\n", ["message"], ["Hi, Tom"]),
        ('"message"\n"Hi, Tom"\n', ["message"], ["Hi, Tom"]),
        ("a\tb\nHi, Tom\t2\n", ["a", "b"], ["Hi, Tom", "2"]),
        ("Orders\n\na,b\n1,2\n3,4\n", ["a", "b"], ["1", "2"]),
        ("Orders,,\na,b,c\n1,2,3\n", ["a", "b", "c"], ["1", "2", "3"]),
        ("sep=;\na;b\nHi, Tom;2\n", ["a", "b"], ["Hi, Tom", "2"]),
        ("Price, net;b\n1,5;2\n3;4\n", ["Price, net", "b"], ["1,5", "2"]),
        ("a,a,\n1,2,\n", ["a", "a (B)"], ["1", "2"]),
    ],
)
def test_the_header_and_the_separator_are_found(scripted, text, columns, first):
    table = read(scripted, text.encode())
    assert (table["columns"], table["rows"][0]) == (columns, first)


def test_rows_past_the_limit_are_left_to_the_command(scripted):
    assert read(scripted, b"n\n" + b"1\n" * MAX_ROWS)["notes"] == []
    table = read(scripted, b"n\n" + b"1\n" * (MAX_ROWS + 1))
    assert len(table["rows"]) == MAX_ROWS
    assert "gramway extract" in table["notes"][0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"a,b\n", "no rows"),
        (b'a,b\n1,2\n3,"4\n', "line 3: a cell starts with a quote"),
        (b"PK\x03\x04\0\0", "workbook"),
        (b"id,text\n1,Hi, Tom\n2,Hi, Ann\n", "line 2: 'Tom' is in column C"),
        (b'[\n  {"a": 1}\n]', "This is JSON"),
        (("a\n" + "Größe ä\n" * 25_000).encode("cp1252"), "As UTF-8, the CSV is over"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "not text"),
        (b"a" * (MAX_BYTES + 1), "over 250 kB"),
        (",".join(map(str, range(40_000))).encode(), f"over {MAX_COLUMNS} columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_small_csv_is_refused_with_its_cause(scripted, content, cause):
    error = read(scripted, content)["error"]
    assert (cause in error["message"], error["param"]) == (True, "csv"), error


def test_a_schema_whose_references_multiply_is_refused_unread(scripted):
    schema = {"properties": {str(n): {"$ref": "#/$defs/1"} for n in range(100)}, "$defs": {}}
    for level in (1, 2, 3):
        inner = {str(n): {"$ref": f"#/$defs/{level + 1}"} for n in range(100)}
        schema["$defs"][str(level)] = {"properties": inner}
    assert f"over {MAX_COLUMNS} fields" in lay_out(scripted, schema)["error"]["message"]


@pytest.mark.parametrize(
    ("schema", "row", "param"),
    [
        ('{\n"type": x}', {"cells": ["a"]}, "json_schema"),
        ('{"properties": {"\\ud800": {}}}', {"cells": ["a"]}, "json_schema"),
        ("[" * 100_000, {"cells": ["a"]}, "json_schema"),
        ("{}", {"cells": []}, "rows"),
        ("{}", {"cells": ["a"], "content": "{"}, "rows"),
    ],
    ids=["syntax", "surrogate", "depth", "cells", "answer"],
)
def test_what_cannot_be_laid_out_is_the_callers_fault(scripted, schema, row, param):
    error = lay_out(scripted, schema, row)["error"]
    assert (error["code"], error["param"]) == ("invalid_request", param)


def test_a_value_is_doubtful_where_the_command_would_say_so():
    assert next(p.default for p in extract.params if p.name == "review_below") == REVIEW_BELOW


def test_the_routes_share_a_limit_that_is_apart_from_the_keys_rate(fleet):
    stack, _ = fleet.gateway("--key-rate", "1"), fleet.worker()
    calls = cycle([lambda: read(stack, b"a\n1\n"), lambda: lay_out(stack, {})])
    replies = (call() for call in islice(calls, 10 * LEAST_RATE))
    allowed, error = next((n, each["error"]) for n, each in enumerate(replies) if "error" in each)
    assert allowed >= LEAST_RATE
    assert f"key's tables are limited to {LEAST_RATE} a minute" in error["message"]
    assert stack.post("say:a").is_success


def test_the_routes_need_a_key(fleet):
    stack = fleet.gateway("--api-key", "right", key="wrong")
    replies = read(stack, b"a\n1\n"), lay_out(stack, {})
    assert [reply["error"]["code"] for reply in replies] == ["invalid_api_key"] * 2
