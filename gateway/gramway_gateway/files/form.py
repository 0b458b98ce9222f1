"""Read an upload's multipart form as it arrives. Litestar's own reader would hold it all first."""

from collections.abc import AsyncIterator

import msgspec
from multipart import MultipartError, MultipartSegment, PushMultipartParser

from gramway.errors import Code, GramwayError
from gramway_gateway import enums
from gramway_gateway.context import HttpRequest
from gramway_gateway.files.record import ExpiresAfter, Purpose
from gramway_gateway.refusals import invalid

PURPOSES: tuple[Purpose, ...] = ("batch", "vision", "user_data")
MAX_PARTS = 16
MAX_REST = 1 << 16  # Bytes of the form besides the file.


class Form:
    def __init__(self, request: HttpRequest, limit: int) -> None:
        self._request, self._limit = request, limit
        self._fields: dict[str, bytes] = {}
        self.filename: str | None = None
        self.size = 0

    async def file(self) -> AsyncIterator[bytes]:
        """The file's bytes. The other fields may come before or after them."""
        part = ""
        async for event in self._events():
            if isinstance(event, MultipartSegment):
                part = event.name or ""
                if part == "file":
                    self._begin_file(event)
            elif part == "file":
                self.size += len(event)
                self._refuse_over(self.size, self._limit)
                yield event
            else:
                self._fields[part] = (self._fields.get(part, b"") + event)[:MAX_REST]
        if self.filename is None:
            raise invalid("file", "is missing")
        self.purpose()
        self.expiry()

    def purpose(self) -> Purpose:
        given = self._fields.get("purpose", b"").decode(errors="replace")
        for purpose in PURPOSES:
            if given == purpose:
                return purpose
        raise enums.wrong_value("purpose", given, PURPOSES)

    def expiry(self) -> ExpiresAfter | None:
        keys = {f"expires_after[{key}]": key for key in ExpiresAfter.__struct_fields__}
        names = [name for name in self._fields if name.startswith("expires_after")]
        if any(name not in keys for name in names):
            raise invalid("expires_after", f"must be sent as two fields, {' and '.join(keys)}")
        given = {keys[name]: self._fields[name].decode(errors="replace") for name in names}
        enums.require("expires_after.anchor", given.get("anchor", "created_at"), ["created_at"])
        try:
            return msgspec.convert(given, ExpiresAfter, strict=False) if given else None
        except msgspec.ValidationError as error:
            raise invalid("expires_after", f"is wrong: {str(error)[:200]}") from None

    def _begin_file(self, segment: MultipartSegment) -> None:
        if self.filename is not None:
            raise invalid("file", "is given twice. Upload one file at a time")
        if segment.filename is None:
            raise invalid("file", "must be a file. With curl, write -F file=@PATH")
        self.filename = segment.filename

    async def _events(self) -> AsyncIterator[MultipartSegment | bytes]:
        kind, options = self._request.content_type
        if kind != "multipart/form-data":
            message = "Send the file as multipart/form-data, with the fields file and purpose."
            raise GramwayError(Code.INVALID_REQUEST, message)
        received, most = 0, self._limit + MAX_REST
        self._refuse_over(self._request.content_length or 0, most)
        try:
            parser = PushMultipartParser(options.get("boundary", ""), max_segment_count=MAX_PARTS)
            # The last chunk is empty, which tells the parser that the form has ended.
            async for chunk in self._request.stream():
                self._refuse_over(received := received + len(chunk), most)
                for event in parser.parse(chunk):
                    if event is not None:
                        yield event if isinstance(event, MultipartSegment) else bytes(event)
        except MultipartError as error:
            message = f"The form can't be read: {str(error)[:200]}."
            raise GramwayError(Code.INVALID_REQUEST, message) from None

    def _refuse_over(self, size: int, most: int) -> None:
        if size > most:
            message = f"The file is over {self._limit:,} bytes (--max-file-bytes)."
            raise GramwayError(Code.REQUEST_TOO_LARGE, message, "file")
