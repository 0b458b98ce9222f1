"""Read arguments that are written one by one, and write them as a JSON object."""

import re
from collections.abc import Collection

from gramway.dialects.dialect import KEY, Members
from gramway.dialects.members import CDATA, Kinds, items_of, key_end, looks
from gramway.dialects.reader.literals import as_json, quoted, raw_string, read_value
from gramway.dialects.reader.source import Reading, Source, Write


class MemberReader:
    def __init__(self, source: Source, notation: Members, kinds: Kinds, write: Write) -> None:
        self._source, self._notation, self._kinds, self._write = source, notation, kinds, write
        self._key_end = key_end(notation)

    def object(self, ends: Collection[str]) -> Reading[None]:
        """Read members until one of `ends` comes next."""
        self._write("{")
        comma = ""
        while (yield from self._source.starts(ends)) is None:
            key = yield from self._key()
            self._write(f"{comma}{quoted(key)}: ")
            yield from self._value(key if key in self._kinds else None)
            comma = ", "
        self._write("}")

    def item(self, name: str | None) -> Reading[None]:
        yield from self._key()
        yield from self._value(name)

    def _array(self, name: str | None) -> Reading[None]:
        self._write("[")
        comma = ""
        while (yield from self._source.starts([self._notation.value_end])) is None:
            self._write(comma)
            yield from self.item(items_of(name))
            comma = ", "
        self._write("]")

    def _key(self) -> Reading[str]:
        before_key = self._notation.before_key
        yield from self._source.skip([self._notation.comma + before_key, before_key])
        return (yield from self._source.until(self._key_end))

    def _value(self, name: str | None) -> Reading[None]:
        source, notation = self._source, self._notation
        source.text = self._key_end + source.text
        before = yield from source.skip(notation.before_values)
        kinds = {k for k in self._kinds.get(name, ()) if notation.before_value(k) == before}
        if notation.item and (yield from self._nested(name, kinds)):
            yield from source.until(notation.value_end)
        elif notation.bare and "string" in kinds:
            yield from self._bare(kinds)
        else:
            yield from read_value(source, notation.values, self._write)
            yield from source.until(notation.value_end) if notation.value_end else ()
        if KEY in notation.after_value:
            yield from source.until(notation.after_value.partition(KEY)[2])

    def _nested(self, name: str | None, kinds: Collection[str]) -> Reading[bool]:
        """Read an array or an object that is written as members, if one comes next."""
        notation = self._notation
        end, item = notation.value_end, notation.before_key + notation.item + self._key_end
        found = yield from self._source.starts([end, item, notation.before_key])
        if found is None or (found == end and "string" in kinds):
            return False
        is_array = "array" in kinds and found in (end, item)
        yield from self._array(name) if is_array else self.object([end])
        return True

    def _bare(self, kinds: Collection[str]) -> Reading[None]:
        source, notation, end = self._source, self._notation, self._notation.value_end
        if (yield from source.skip([end.removeprefix(notation.shared_break)])):
            self._write('""')
        elif notation.cdata and (yield from source.skip(CDATA[:1])):
            yield from raw_string(source, CDATA[1] + end, self._write)
        elif len(kinds) == 1:
            yield from raw_string(source, end, self._write)
        else:  # Its type is known only once all of it has been read.
            text = yield from source.until(end)
            if re.fullmatch(looks(notation, kinds), text):
                self._write(as_json(notation.values, text))
            else:
                self._write(quoted(text))


def item_as_json(notation: Members, kinds: Kinds, name: str | None, text: str) -> str:
    """Rewrite the whole text of an array's item."""
    parts: list[str] = []
    next(MemberReader(Source(text + "\0"), notation, kinds, parts.append).item(name), None)
    return "".join(parts)
