import pytest


def check(stack, **body):
    return stack.http.post("/v1/constraints/check", json=body)


@pytest.mark.parametrize(
    ("constraint", "samples", "offsets"),
    [
        ({"json_schema": {"type": "integer"}}, ["12", "1x", "-", ""], [None, 1, 1, 0]),
        (
            {"json_schema": {"maxLength": 10}},
            ['"' + "é" * 10 + '"', '"' + "é" * 11 + '"'],
            [None, 11],
        ),
        ({"json_schema": {"properties": {"b": {}}}}, ['{"a": 1}'], [2]),
        (
            {"json_schema": {"properties": {"b": {}}}, "extra_properties": True},
            ['{"a": 1}'],
            [None],
        ),
        ({"grammar": 'root ::= "😀" [a-c]+'}, ["😀ab", "😀ax", "😀\0"], [None, 2, 1]),
        (
            {"grammar": 'root ::= <think> !</think>* </think> "ok"'},
            ["<think>é a</think>ok", "<think></think>on", "x"],
            [None, 16, 0],
        ),
        ({"regex": r"\d{3}"}, ["123", "1234"], [None, 3]),
        ({"choice": ["yes", "no"]}, ["no", "yet"], [None, 2]),
    ],
)
def test_each_sample_says_where_it_stops(scripted, constraint, samples, offsets):
    reply = check(scripted, samples=samples, **constraint).json()
    assert reply["results"] == [{"accepted": at is None, "stopped_at": at} for at in offsets]
    assert reply["grammar"].startswith("root ::= ")


def test_a_check_uses_the_mask_alone(scripted):
    reply = check(scripted, json_schema={"multipleOf": 100_003}, samples=["1"]).json()
    assert (reply["results"][0]["accepted"], reply["checked_at_end"]) == (True, ["#/multipleOf"])


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"json_schema": {"multipleOf": 100_003}, "strict": True}, "unenforceable_keyword"),
        ({"regex": "a", "samples": ["a"] * 257}, "limit_exceeded"),
        ({"samples": []}, "invalid_request"),
        (
            {"grammar": "root ::= e\ne ::= e e | [a]", "samples": ["a" * 100_000]},
            "constraint_too_slow",
        ),
    ],
)
def test_a_check_can_be_refused(scripted, body, code):
    assert check(scripted, **body).json()["error"]["code"] == code


def test_a_check_points_at_what_no_draft_knows(scripted):
    inner = {"maxLenght": 3, "format": "nope", "default": {"any": 1}, "$comment": "", "title": ""}
    named = {"a/b": inner, "typ": {"format": "uuid", "readOnly": True, "$anchor": "x"}}
    schema = {"properties": named, "requried": ["typ"], "definitions": {}, "dependencies": {}}
    expected = ["#/requried", "#/properties/a~1b/maxLenght", "#/properties/a~1b/format"]
    assert check(scripted, json_schema=schema).json()["unknown"] == expected
    many = {f"x-{number}": 0 for number in range(200)}
    assert len(check(scripted, json_schema=many).json()["unknown"]) == 100


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ('{"type": "strng"}', '#/type: "strng" is not one of'),
        ('{"type": ["string", "nul"]}', '#/type/1: "nul" is not one of'),
        ('{"type": "string",}', "line 1, column 19: it is malformed JSON (trailing comma"),
    ],
)
def test_a_slip_in_a_schema_is_named(scripted, schema, cause):
    assert cause in check(scripted, json_schema=schema).json()["error"]["message"]


@pytest.mark.parametrize("body", [b'{\n "a": x}', b'\xef\xbb\xbf{\n "\xc3\xa9": \xff}'])
def test_a_slip_in_a_body_has_a_line_and_column(scripted, body):
    reply = scripted.http.post("/v1/constraints/check", content=body)
    assert "at line 2, column 7" in reply.json()["error"]["message"]
