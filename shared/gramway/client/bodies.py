"""Turn a caller's prompt or decision state into the body of a request.

Attachments aren't read until `encode`, so a waiting request keeps no file in memory.
"""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from gramway.attachments import Attachment, Detail, chat_part, decision_image, is_attachable
from gramway.client.servers import DECIDE
from gramway.errors import Code, GramwayError

if TYPE_CHECKING:
    from PIL.Image import Image

Part: TypeAlias = "str | os.PathLike[str] | Image | Attachment"
# A user's message, in one part or several, or OpenAI's `messages`.
Prompt: TypeAlias = "Part | Sequence[Part] | Sequence[Mapping[str, Any]]"
Body = dict[str, Any]


def chat_body(prompt: object, system: str | None, fields: Mapping[str, Any]) -> Body:
    if unusable := fields.keys() & {"stream", "n", "tools", "messages"}:
        raise TypeError(f"{min(unusable)} needs the HTTP API: this returns one whole answer.")
    body = dict(fields)
    opening = [{"role": "system", "content": system}] if system else []
    messages = _messages(prompt, body.pop("detail", None))
    return {"messages": [*opening, *messages], **body}


def decision_body(fields: Mapping[str, Any]) -> Body:
    """Images are shown before the state, wherever they stand among its parts."""
    body: Body = {"state": None, **fields}
    detail = body.pop("detail", None)
    if parts := _parts_with_a_file(body["state"]):
        images = [_attachment(part, detail) for part in parts if is_attachable(part)]
        body["images"] = [*(body.get("images") or ()), *images]
        rest = [part for part in parts if not is_attachable(part)]
        if all(isinstance(part, str) for part in rest):
            body["state"] = "\n\n".join(rest)
        else:
            body["state"] = rest[0] if len(rest) == 1 else rest
    return body


def encode(path: str, body: Mapping[str, Any]) -> bytes:
    """Encode a body as JSON. This blocks while it reads the attachments' files."""

    def attach(value: object) -> object:
        if not isinstance(value, Attachment):
            raise TypeError(f"A request can't hold {value!r:.60}.")
        return decision_image(value) if path == DECIDE else chat_part(value)

    try:
        return msgspec.json.encode(body, enc_hook=attach)
    except UnicodeEncodeError:
        # UTF-8 can't hold a lone surrogate, so escape it. The server reads it as U+FFFD.
        return json.dumps(body, default=lambda value: _plain(value, attach)).encode()


def _plain(value: object, attach: Callable[[object], object]) -> object:
    if isinstance(value, msgspec.Raw):
        return json.loads(bytes(value))
    return msgspec.to_builtins(value, enc_hook=attach)


def _messages(prompt: object, detail: Detail | None) -> Sequence[object]:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    parts = _parts_with_a_file(prompt)
    if parts and all(isinstance(part, str) or is_attachable(part) for part in parts):
        content = [
            {"type": "text", "text": part} if isinstance(part, str) else _attachment(part, detail)
            for part in parts
        ]
        return [{"role": "user", "content": content}]
    if isinstance(prompt, Sequence) and all(isinstance(each, Mapping) for each in prompt):
        return prompt
    # pandas gives None or NaN for an empty cell.
    message = (
        "A prompt must be a string, a Path, an image, a list of those with a file among them, "
        f"or a list of messages, not {prompt!r:.60}."
    )
    raise GramwayError(Code.INVALID_REQUEST, message, "messages")


def _parts_with_a_file(value: object) -> Sequence[Any]:
    """The value as a list of parts, or an empty one if none of them is an image or a PDF."""
    parts = value if isinstance(value, list | tuple) else [value]
    return parts if any(map(is_attachable, parts)) else ()


def _attachment(part: Any, detail: Detail | None) -> Attachment:
    if not isinstance(part, Attachment):
        return Attachment(part, detail)
    return Attachment(part.source, part.detail or detail)
