"""Lower arguments that are written one by one, as tags or as Python keyword arguments."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

from gramway.constraints import regex
from gramway.constraints.grammar import Atom, Ref, Rule, Sequence
from gramway.constraints.schema import atoms
from gramway.constraints.schema.strings import Strings
from gramway.constraints.schema.terms import Array, Constants, Object, Scalar, String, Term, all_of
from gramway.constraints.schema.values import Values
from gramway.constraints.text import Text
from gramway.constraints.writer import Writer
from gramway.dialects.dialect import KEY, KINDS, Members
from gramway.dialects.grammar.literals import LiteralValues, LowerText, unwritable
from gramway.dialects.grammar.spelling import Raw, Speller, escape, not_starting, without
from gramway.dialects.members import CDATA, items_of, key_end, looks
from gramway.dialects.reader.members import item_as_json
from gramway.protocol import CUSTOM_PARAMETER


class MemberValues(Values):
    braces = "", ""

    def __init__(self, json: Values, notation: Members, spell: Speller) -> None:
        self.comma, self.sorts_keys = notation.comma, notation.sorts_keys
        super().__init__(json.grammar, json.solver, extra_properties=json.extra_properties)
        self.kinds: dict[str | None, set[str]] = defaultdict(set)
        self.notation, self._spell = notation, spell
        self._literals = LiteralValues(json, notation.values, spell)
        self._keys = Strings(Writer(self.grammar), spell(notation.before_key), self.solver.unmasked)
        self._writable = regex.texts(rf"[\w$@][^{escape(key_end(notation)[0])}\n]*", whole=True)
        self._items: dict[str | None, _Items] = {}
        ends = [("", ""), CDATA][: 1 + notation.cdata] if notation.bare else []
        self._quotings = [
            Raw(opening, closing + notation.value_end, spell, self.solver.unmasked)
            for opening, closing in ends
        ]

    def key(self, name: str) -> Atom:
        if key_end(self.notation) in name:
            raise unwritable(self.grammar.place, name)
        before = self._spell(self.notation.before_key)
        return before + name if isinstance(before, str) else self.grammar.group((before, name))

    def keys(self, names: String) -> Rule:
        return self._keys.lower(replace(names, text=names.text & self._writable))

    def member(self, name: str | None, term: Term) -> Ref:
        return self.named(name, name, term)

    def named(self, key: str | None, name: str | None, term: Term) -> Ref:
        """Lower a member's value.

        `key` is written in the call, and `name` is its key in `kinds`.
        """
        kinds = {shape.kind for shape in self.solver.shapes(term)}
        self.kinds[name] |= kinds

        def body() -> Iterator[Sequence]:
            for kind in filter(kinds.__contains__, KINDS):
                before = self._spell(self.notation.before_value(kind))
                ways = self._value(name, kind, all_of(term, atoms.types(kind)))
                yield from ((before, *way, *self._closing(key)) for way in ways)

        return self.grammar.rule((self, key, name, term), body)

    def custom(self, lower: LowerText) -> Rule:
        """The arguments of a custom tool."""
        notation, self.kinds[CUSTOM_PARAMETER] = self.notation, {"string"}
        if notation.bare:
            ways: Rule = [
                (each.opening, lower(each.writer, each.within & self._unmistakable(each, ())))
                for each in self._quotings
            ]
        else:
            ways = [(*way, self._spell(notation.value_end)) for way in self._literals.texts(lower)]
        before = self.key(CUSTOM_PARAMETER), self._spell(notation.before_value("string"))
        return [(*before, *way, *self._closing(CUSTOM_PARAMETER)) for way in ways]

    def _value(self, name: str | None, kind: str, term: Term) -> Iterator[Sequence]:
        """A value of one kind, and the notation's `value_end`."""
        notation, shapes = self.notation, self.solver.shapes(term)
        end = self._spell(notation.value_end)
        if kind == "string" and notation.bare:
            # The body is late, because it needs the kinds of every member with this name.
            yield (
                self.grammar.rule((self, name, term), partial(self._bare, name, term), late=True),
            )
        elif kind == "object" and notation.item:
            objects = [shape for shape in shapes if isinstance(shape, Object)]
            yield from ((*way, end) for way in self.objects.lower(objects))
        elif kind == "array" and notation.item:
            if name not in self._items:
                self._items[name] = _Items(self, notation.item, items_of(name))
            for array in (shape for shape in shapes if isinstance(shape, Array)):
                yield from ((*way, end) for way in self._items[name].arrays.lower(array))
        else:
            yield self._literals.of(term), end
            # Templates print these as True, False and None, so a model may too.
            for shape in shapes if kind in ("boolean", "null") else ():
                assert isinstance(shape, Constants)
                yield from ((repr(value), end) for value in shape.values)

    def _bare(self, name: str | None, term: Term) -> Iterator[Sequence]:
        notation = self.notation
        if notation.shared_break and self.solver.admits(term, ""):
            yield (self._spell(notation.value_end.removeprefix("\n")),)
        for quoting in self._quotings:
            within = self._unmistakable(quoting, self.kinds[name])
            for shape in self.solver.shapes(term):
                if isinstance(shape, String):
                    yield from quoting.string(shape, within)
                elif isinstance(shape, Constants):
                    for text in filter(within.matches, map(str, shape.values)):
                        yield from quoting.constant(text)

    def _unmistakable(self, quoting: Raw, kinds: Collection[str]) -> Text:
        """The bare strings that the reader can't mistake for another kind of value, or a tag."""
        notation = self.notation
        if quoting.opening:
            return without(CDATA[1])
        starts = [notation.value_end.removeprefix(notation.shared_break)]
        starts += [CDATA[0]] * notation.cdata + [notation.before_key] * bool(notation.item)
        return not_starting("|".join([f"(?:{looks(notation, kinds)})$", *map(escape, starts)]))

    def _closing(self, key: str | None) -> Sequence:
        """What follows `value_end`, such as the name in a closing tag.

        If the model chose the name, any name is allowed here, since a grammar can't make the two
        match.
        """
        _, repeated, rest = self.notation.after_value.partition(KEY)
        if not repeated:
            return ()
        return Writer(self.grammar).lower(self._writable) if key is None else key, self._spell(rest)


class _Items(Values):
    """The items of an array, each written as a member."""

    brackets = "", ""

    def __init__(self, members: MemberValues, key: str, name: str | None) -> None:
        self.comma, self._members, self._key, self._name = members.comma, members, key, name
        self.as_json = partial(item_as_json, members.notation, members.kinds, name)
        super().__init__(members.grammar, members.solver, extra_properties=members.extra_properties)

    def of(self, term: Term) -> Ref:
        members = self._members
        return self.grammar.group(
            (members.key(self._key), members.named(self._key, self._name, term))
        )

    def constant(self, value: Scalar) -> Sequence:
        return (self.of(atoms.constants("#", [value])),)
