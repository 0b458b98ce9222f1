"""What the grammar and the reader must agree on, for arguments that are written one by one."""

from collections.abc import Collection, Mapping
from os.path import commonprefix

from gramway.dialects.dialect import Members

CDATA = "<![CDATA[", "]]>"

# By a member's name, the kinds of value that it takes. None is for names that the model chooses.
Kinds = Mapping[str | None, Collection[str]]

# No quotes tell a bare string from another kind of value, so where both may stand it can't look so.
_LOOKS = {
    "null": "null|None",
    "boolean": "true|false|True|False",
    "number": r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?",
    "array": r"\[[\s\S]*",
    "object": r"\{[\s\S]*",
}


def looks(notation: Members, kinds: Collection[str]) -> str:
    """A pattern for the values of these kinds that a bare string could be mistaken for."""
    nested = ("array", "object") if notation.item else ()
    alike = (k for k in _LOOKS if notation.before_value(k) == notation.before_value("string"))
    return "|".join(_LOOKS[k] for k in alike if k in kinds and k not in nested) or "(?!)"


def key_end(notation: Members) -> str:
    return commonprefix(notation.before_values)  # noqa: RUF071


def items_of(name: str | None) -> str | None:
    """Stands in `Kinds` for the items of a member."""
    return None if name is None else name.removesuffix("[]") + "[]"
