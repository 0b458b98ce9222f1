"""Lower arguments that are written as JSON, or nearly so."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from gramway.constraints.faults import invalid
from gramway.constraints.grammar import Atom, Ref, Rule, Sequence
from gramway.constraints.schema.strings import Strings
from gramway.constraints.schema.terms import Scalar, String
from gramway.constraints.schema.values import Values
from gramway.constraints.text import Text
from gramway.constraints.writer import Writer
from gramway.dialects.dialect import Literal
from gramway.dialects.grammar.spelling import Escaped, Quoting, Raw, Speller, without
from gramway.dialects.reader.literals import as_json
from gramway.errors import GramwayError
from gramway.protocol import CUSTOM_PARAMETER

# Lowers a custom tool's input, restricted to the given texts.
LowerText = Callable[[Writer, Text], Ref]


class LiteralValues(Values):
    def __init__(self, json: Values, notation: Literal, spell: Speller) -> None:
        self.comma, self.sorts_keys, self._notation = notation.comma, notation.sorts_keys, notation
        super().__init__(json.grammar, json.solver, extra_properties=json.extra_properties)
        self.as_json = partial(as_json, notation)
        unmasked = self.solver.unmasked
        self.quotings: list[Quoting] = [
            Escaped(quote, notation.python, self.grammar, unmasked)
            if notation.escapes
            else Raw(quote, quote, spell, unmasked)
            for quote in notation.quotes
        ]
        self._bare_keys = Strings(Writer(self.grammar, end=notation.colon), "", unmasked)

    def constant(self, value: Scalar) -> Sequence:
        if isinstance(value, str):
            ways = [way for quoting in self.quotings for way in quoting.constant(value)]
        elif self._notation.python and (value is None or isinstance(value, bool)):
            ways = [super().constant(value), (repr(value),)]
        else:
            return super().constant(value)
        return ways[0] if len(ways) == 1 else (self.grammar.group(*ways),)

    def string(self, shape: String) -> Rule:
        return [way for quoting in self.quotings for way in quoting.string(shape, Text())]

    def key(self, name: str) -> Atom:
        colon = self._notation.colon
        if not self._notation.bare_keys:
            atoms = (*self.constant(name), colon)
            is_text = all(isinstance(atom, str) for atom in atoms)
            return "".join(map(str, atoms)) if is_text else self.grammar.group(atoms)
        if colon in name or name.startswith("}"):
            raise unwritable(self.grammar.place, name)
        return name + colon

    def keys(self, names: String) -> Rule:
        if not self._notation.bare_keys:
            return [(*key, self._notation.colon) for key in self.string(names)]
        writable = without(*":{},\n", self._notation.quote[0])
        return self._bare_keys.lower(replace(names, text=names.text & writable))

    def custom(self, lower: LowerText) -> Rule:
        """The arguments of a custom tool."""
        return [("{", self.key(CUSTOM_PARAMETER), *way, "}") for way in self.texts(lower)]

    def texts(self, lower: LowerText) -> Rule:
        return [(each.opening, lower(each.writer, each.within)) for each in self.quotings]


def unwritable(place: str, name: str) -> GramwayError:
    return invalid(place, f"this model can't write the name {name!r}")
