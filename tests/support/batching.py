"""Make batches through OpenAI's SDK, and check each reply against its types."""

import json
import os
from pathlib import Path

from openai.types import Batch, FileObject

from tests.support.processes import until

CHAT = "/v1/chat/completions"
ENDED = ("completed", "failed", "cancelled", "expired")


def strictly(kind, raw_response):
    return kind.model_validate(raw_response.http_response.json(), strict=True)


def line(custom_id, script, **fields):
    body = {"messages": [{"role": "user", "content": script}], **fields}
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": CHAT, "body": body})


def upload(stack, lines, name="requests.jsonl", **fields):
    data = lines if isinstance(lines, bytes) else "".join(f"{each}\n" for each in lines).encode()
    create = stack.openai.files.with_raw_response.create
    return strictly(FileObject, create(file=(name, data), purpose="batch", **fields))


def submit(stack, lines, endpoint=CHAT, **fields):
    create, id = stack.openai.batches.with_raw_response.create, upload(stack, lines).id
    made = create(input_file_id=id, endpoint=endpoint, completion_window="24h", **fields)
    return strictly(Batch, made)


def current(stack, batch):
    return strictly(Batch, stack.openai.batches.with_raw_response.retrieve(batch.id))


def ended(stack, batch):
    until(lambda: current(stack, batch).status in ENDED)
    return current(stack, batch)


def results(stack, batch):
    """The lines of its output file, and those of its error file."""
    contents = (
        stack.openai.files.content(id).content if id else b""
        for id in (batch.output_file_id, batch.error_file_id)
    )
    return [list(map(json.loads, content.splitlines())) for content in contents]


def said(result):
    return result["response"]["body"]["choices"][0]["message"]["content"]


def stored(folder):
    """The files in a folder, at any depth. `rglob` would fail if a gateway removed a subfolder."""
    return {Path(parent, name) for parent, _, names in os.walk(folder) for name in names}


def started(log):
    """The ids of the requests that a worker has started, in order."""
    entries = map(json.loads, log.read_text().split("\n")[:-1])
    return [entry["request_id"] for entry in entries if "earlier_steps" in entry]


def overtakers(stack, log):
    """How many rows were given a slot while an interactive request was waiting for one."""
    with stack.chat("say:a", stream=True) as stream:  # Its headers come once it is accepted.
        before = len(started(log))
        list(stream)
    return max(started(log).index(stream.response.headers["x-request-id"]) - before, 0)
