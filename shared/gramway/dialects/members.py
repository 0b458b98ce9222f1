"""What the grammar and the reader must agree on, for arguments that are written one by one."""

from collections.abc import Collection, Mapping
from os.path import commonprefix

from gramway.dialects.dialect import Members

CDATA = "<![CDATA[", "]]>"

# The JSON types that each member may have, by name. None stands for names that the model chooses.
Kinds = Mapping[str | None, Collection[str]]

# What the other types look like. A bare string has no quotes, so where one of these types is
# allowed too, the string must not match its pattern.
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
    """The key in `Kinds` for the items of an array member."""
    return None if name is None else name.removesuffix("[]") + "[]"
