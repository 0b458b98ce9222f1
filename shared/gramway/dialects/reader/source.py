"""Text that arrives in pieces. Its readers are generators, which yield to wait for more."""

from collections.abc import Callable, Collection, Generator
from typing import TypeVar

T = TypeVar("T")
Reading = Generator[None, None, T]
Write = Callable[[str], object]


class Source:
    def __init__(self, text: str = "") -> None:
        self.text = text  # The text that has arrived and is still unread.

    def take(self, count: int = 1) -> Reading[str]:
        while len(self.text) < count:
            yield
        taken, self.text = self.text[:count], self.text[count:]
        return taken

    def peek(self) -> Reading[str]:
        while not self.text:
            yield
        return self.text[0]

    def starts(self, options: Collection[str]) -> Reading[str | None]:
        """The longest option that the unread text starts with, or None. Nothing is consumed."""
        while any(each.startswith(self.text) and each != self.text for each in options):
            yield
        return max(filter(self.text.startswith, options), key=len, default=None)

    def skip(self, options: Collection[str]) -> Reading[str | None]:
        """Like `starts`, but it reads past the option."""
        found = yield from self.starts(options)
        self.text = self.text.removeprefix(found or "")
        return found

    def copy_until(self, end: str, write: Write) -> Reading[None]:
        """Read past `end`, and write what comes before it."""
        while end not in self.text:
            cut = max(len(self.text) - len(end), 0)
            while not end.startswith(self.text[cut:]):
                cut += 1
            write((yield from self.take(cut)))
            yield
        before, _, self.text = self.text.partition(end)
        write(before)

    def until(self, end: str) -> Reading[str]:
        parts: list[str] = []
        yield from self.copy_until(end, parts.append)
        return "".join(parts)
