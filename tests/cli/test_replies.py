"""`gramway inspect --replies`, and what a worker says of its dialect."""

import json

from click.testing import CliRunner

from gramway.cli import main
from tests.support.calling import LOCK, nested
from tests.support.notations import CALLS, NOTATIONS, QUESTION, THOUGHT, TOOLS


def inspect(source, *flags, **options):
    """The harmony template, on a vocabulary in which its markers are plain text."""
    model = source / "models" / "ggml-vocab-gpt-2.gguf"
    template = source / "models" / "templates" / f"{NOTATIONS['harmony'].template}.jinja"
    command = "inspect", model, "--backend", "llamacpp", "--chat-template", template, *flags
    result = CliRunner().invoke(main, list(map(str, command)), **options)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_each_line_is_read_or_refused_by_itself(llama_source):
    answer, call = NOTATIONS["harmony"].replies()
    tools, schema = {"tools": nested(*TOOLS)}, {"json_schema": LOCK}
    cases = [
        (tools, call),
        (tools, call.replace("7", "many")),
        (schema, answer),
        (schema, answer[:-1]),
        ({"json_schema": {"type": "objekt"}}, answer),
    ]
    messages = {"messages": [{"role": "user", "content": QUESTION}]}
    lines = [json.dumps({"request": messages | fields, "reply": text}) for fields, text in cases]
    typed = "\ufeff" + "\r\n\r\n".join([*lines, "{"])
    printed = inspect(llama_source, "--replies", "-", input=typed)
    called, miscalled, answered, unfinished, *refused = map(json.loads, printed.splitlines())
    admitted = [each["admitted"] for each in (called, miscalled, answered, unfinished)]
    assert admitted == [True, False, True, False]
    assert "type note = " in called["prompt"]
    function = called["message"]["tool_calls"][0]["function"]
    assert (function["name"], json.loads(function["arguments"])) == CALLS[0]
    message = answered["message"]
    assert (message["reasoning_content"], json.loads(message["content"])) == (THOUGHT, {"on": True})
    assert [each["error"]["code"] for each in refused] == ["invalid_constraint", "invalid_request"]


def test_the_report_shows_the_dialect(llama_source):
    report = inspect(llama_source)
    assert "thinking ends at <|end|>" in report
    assert "its own syntax: to=functions.weather<|channel|>commentary" in report


def test_a_worker_says_that_it_uses_the_generic_syntax(real):
    assert "tools use a generic syntax" in real.log.read_text()
    assert real.http.get("/v1/models").json()["data"][0]["tool_syntax"] == "generic"
