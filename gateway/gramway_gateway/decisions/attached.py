"""A decision's images and PDFs. The model sees them all before the state, in order."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

import msgspec
from msgspec.structs import replace
from multipart import MultipartError, MultipartParser

from gramway.errors import Code, GramwayError
from gramway.protocol import Decide, Image
from gramway_gateway.decisions.questions import as_text, is_blank
from gramway_gateway.media.attachment import Attachment
from gramway_gateway.refusals import invalid

MAX_MENTIONS = 10_000


class Attached:
    """Collects a request's attachments, and gives each a label, such as "[image 1]".

    The label takes the attachment's place in the request's text.
    """

    def __init__(self, form: Mapping[str, bytes]) -> None:
        self.form = form  # The parts of a multipart request, by name.
        self.attachments: list[Attachment] = []
        self._mentions = 0

    def add(self, attachment: Attachment, noun: str = "image") -> str:
        self.attachments.append(attachment)
        return f"[{noun} {len(self.attachments)}]"

    def relabelled(self, value: Any, labels: Sequence[tuple[str, str]]) -> Any:
        """Replace placeholders in a JSON value's strings. `labels` are (placeholder, label)."""
        if isinstance(value, dict):
            return {key: self.relabelled(member, labels) for key, member in value.items()}
        if isinstance(value, list):
            return [self.relabelled(item, labels) for item in value]
        if not isinstance(value, str) or not (found := [e for e in labels if e[0] in value]):
            return value
        (placeholder, label), *others = found
        self._mentions += value.count(placeholder)
        if self._mentions > MAX_MENTIONS:
            message = f"The assets' placeholders appear over {MAX_MENTIONS:,} times."
            raise GramwayError(Code.LIMIT_EXCEEDED, message, "assets")
        return label.join(self.relabelled(piece, others) for piece in value.split(placeholder))


def showing(job: Decide, parts: Sequence[str | Image]) -> Decide:
    """Add the decoded attachments to a job. A PDF's text goes at the start of the state."""
    job = replace(job, images=tuple(part for part in parts if isinstance(part, Image)))
    if not (texts := [part for part in parts if isinstance(part, str)]):
        return job
    state = msgspec.json.decode(job.state)
    texts += [] if is_blank(state) else [as_text(state)]
    return replace(job, state=msgspec.json.encode("\n\n".join(texts)))


def read_form(data: bytes, boundary: str, most: int) -> tuple[bytes, dict[str, bytes]]:
    """Split TypeSafe's multipart form into its JSON and its other parts (`most` at most)."""
    memory = len(data) + 1  # So that no part is written to a file.
    try:
        parts = MultipartParser(
            BytesIO(data), boundary, part_limit=most + 1, spool_limit=memory, memory_limit=memory
        ).parts()
    except MultipartError as error:
        problem = f"{str(error)[:200].rstrip('.')}. It may have {most:,} images (--max-images)"
        raise GramwayError(Code.INVALID_REQUEST, f"The form can't be read: {problem}.") from None
    form = {part.name: part.raw for part in parts}
    if len(form) < len(parts):
        raise GramwayError(Code.INVALID_REQUEST, "Two parts of the form have the same name.")
    if "request" not in form:
        raise invalid("request", "is missing. It is the part of the form that holds the JSON")
    return form.pop("request"), form
