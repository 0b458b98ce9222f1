"""Lower a dialect's fixed texts, and strings between its quotes."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from gramway.constraints import regex
from gramway.constraints.grammar import Atom, Grammar, Rule, Tokens
from gramway.constraints.schema.strings import Strings, quoted
from gramway.constraints.schema.terms import String
from gramway.constraints.text import Text
from gramway.constraints.writer import Writer


class Speller:
    """Lowers a fixed text. A marker that is in the vocabulary must be written as that token."""

    def __init__(self, grammar: Grammar, tokens: Mapping[str, int]) -> None:
        self.grammar, self._tokens = grammar, tokens
        longest_first = sorted(tokens, key=len, reverse=True)
        self._markers = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def __call__(self, text: str) -> Atom:
        if len(parts := self._markers.split(text)) == 1:
            return text
        atoms = (
            Tokens(frozenset({self._tokens[part]}), False, part) if index % 2 else part
            for index, part in enumerate(parts)
        )
        return self.grammar.group(tuple(atoms))


class Quoting:
    """One way to quote a string. `within` is the set of texts that can be quoted this way."""

    def __init__(
        self, opening: Atom, writer: Writer, within: Text, unmasked: dict[str, None]
    ) -> None:
        self.opening, self.writer, self.within = opening, writer, within
        self._strings = Strings(writer, opening, unmasked)

    def string(self, shape: String, within: Text) -> Rule:
        return self._strings.lower(replace(shape, text=shape.text & self.within & within))

    def constant(self, text: str) -> Rule:
        return [(self.opening, text, self.writer.end)] * self.within.matches(text)


class Raw(Quoting):
    """A string with no escapes, which therefore can't contain the text that closes it."""

    def __init__(
        self, opening: str, closing: str, spell: Speller, unmasked: dict[str, None]
    ) -> None:
        writer = Writer(spell.grammar, end=spell(closing), merges=False)
        super().__init__(spell(opening), writer, without(closing), unmasked)


class Escaped(Quoting):
    def __init__(
        self, quote: str, python: bool, grammar: Grammar, unmasked: dict[str, None]
    ) -> None:
        super().__init__(quote, quoted(grammar, quote, line_breaks=python), Text(), unmasked)

    def constant(self, text: str) -> Rule:
        inside = json.dumps(text, ensure_ascii=False)[1:-1]
        if self.opening == "'":
            inside = inside.replace('\\"', '"').replace("'", "\\'")
        return [(f"{self.opening}{inside}{self.opening}",)]


def without(*texts: str) -> Text:
    """The strings that contain none of these texts."""
    return not_starting(rf"[\s\S]*(?:{'|'.join(map(escape, texts))})")


def not_starting(pattern: str) -> Text:
    return regex.texts(rf"(?!{pattern})[\s\S]*", whole=True)


def escape(text: str) -> str:
    return "".join(f"\\u{{{ord(character):x}}}" for character in text)
