"""Sets of Unicode characters."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache


class CharSet(tuple[int, ...]):
    """A set of characters, stored as the sorted code points at which its ranges start and stop.

    Stops are exclusive, so [0-9a-z] is (48, 58, 97, 123).
    """

    __slots__ = ()

    @staticmethod
    def of(characters: Iterable[str]) -> "CharSet":
        return CharSet.spanning((ord(c), ord(c)) for c in characters)

    @staticmethod
    def spanning(ranges: Iterable[tuple[int, int]]) -> "CharSet":
        """The union of inclusive ranges."""
        flips: list[int] = []
        for first, last in sorted(ranges):
            if flips and first <= flips[-1]:
                flips[-1] = max(flips[-1], last + 1)
            else:
                flips += first, last + 1
        return CharSet(flips)

    def ranges(self) -> list[tuple[int, int]]:
        return [(first, end - 1) for first, end in zip(self[::2], self[1::2], strict=True)]

    def has(self, point: int) -> bool:
        return bisect_right(self, point) % 2 == 1

    def size(self) -> int:
        return sum(self[1::2]) - sum(self[::2])

    def __or__(self, other: "CharSet") -> "CharSet":
        return _union(self, other)

    def __and__(self, other: "CharSet") -> "CharSet":
        return _overlap(self, other, True)

    def __sub__(self, other: "CharSet") -> "CharSet":
        return _overlap(self, other, False)

    def __invert__(self) -> "CharSet":
        return ANY - self


@lru_cache(maxsize=1 << 14)
def _union(a: CharSet, b: CharSet) -> CharSet:
    return CharSet.spanning(a.ranges() + b.ranges())


@lru_cache(maxsize=1 << 16)
def _overlap(a: CharSet, b: CharSet, inside: bool) -> CharSet:
    """The characters of `a` that are in `b` if `inside`, and otherwise those that are not."""
    flips: list[int] = []
    for point in sorted({*a, *b}):
        is_in = bisect_right(a, point) % 2 and bisect_right(b, point) % 2 == inside
        if is_in != len(flips) % 2:
            flips.append(point)
    return CharSet(flips)


def span(first: str, last: str) -> CharSet:
    return CharSet((ord(first), ord(last) + 1))


NONE = CharSet()
ANY = CharSet((0, 0xD800, 0xE000, 0x110000))  # Surrogates have no UTF-8 form.
