"""Refuse a wrong value of an enum with a list of the right ones, which msgspec's errors lack."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any

import msgspec
from litestar.params import QueryParameter
from msgspec import Raw, inspect

from gramway.errors import Code, GramwayError
from gramway_gateway.refusals import invalid

# A list's `order` parameter. `newest_first` checks it, since Litestar's error wouldn't list the
# values.
Order = Annotated[str, QueryParameter(schema_extra={"enum": ["asc", "desc"]})]

_STEP = re.compile(r"\.(\w+)|\[(\d+|\.\.\.)\]")  # msgspec writes "[...]" for any key of a dict.


def require(field: str, value: object, allowed: Sequence[object]) -> None:
    if value not in allowed:
        raise wrong_value(field, value, allowed)


def newest_first(order: str) -> bool:
    require("order", order, ("asc", "desc"))
    return order == "desc"


def wrong_value(field: str, value: object, allowed: Iterable[object]) -> GramwayError:
    return invalid(field, f"must be {_listed(allowed)}, not {_shown(value)}")


def unsupported_type(place: str, type: str, supported: Iterable[str]) -> GramwayError:
    """Refuse an object whose `type` other servers may support, but Gramway doesn't."""
    problem = f"has the type {_shown(type)}, which is not supported. Use {_listed(supported)}"
    return GramwayError(Code.UNSUPPORTED_FIELD, f"{place} {problem}.", place)


def explained(error: Exception, data: bytes, kind: type, place: str = "") -> GramwayError | None:
    """If decoding `data` as `kind` failed on an enum's value, an error that lists the options.

    `place` is the path of `data` in the request, if it is only a part of that.
    """
    # Split at the last match, since the reason may quote the caller's text.
    reason, _, path = str(error).rpartition(" - at `$")
    # An error that starts "Object " is about a field's name.
    if not reason or reason.startswith("Object "):
        return None
    steps = [name or index for name, index in _STEP.findall(path)]
    with suppress(msgspec.DecodeError, RecursionError):  # The JSON may break further on.
        return next(_search(_type_of(kind), Raw(data), steps, place), None)
    return None


@cache
def _type_of(kind: type) -> inspect.Type:
    return inspect.type_info(kind)


def _search(type: inspect.Type, value: Raw, steps: list[str], place: str) -> Iterator[GramwayError]:
    """Follow the error's path (`steps`) through the type and the value together."""
    choices = list(_choices(type))
    if not steps:
        yield from _if_wrong(choices, value, place.removeprefix("."))
        return
    step, *rest = steps
    structs = [each for each in choices if isinstance(each, inspect.StructType)]
    if step.isdigit():
        item = msgspec.json.decode(value, type=list[Raw])[int(step) :][:1]
        for each in choices:
            if isinstance(each, inspect.CollectionType) and item:
                yield from _search(each.item_type, item[0], rest, f"{place}[{step}]")
        return
    members = msgspec.json.decode(value, type=dict[str, Raw])
    if step == "...":
        for each in choices:
            if isinstance(each, inspect.DictType):
                for key, member in members.items():
                    yield from _search(each.value_type, member, rest, f"{place}.{key[:64]}")
    elif step in members and structs:
        inner = _field(structs, members, step)
        yield from _search(inner, members[step], rest, f"{place}.{step}")


def _if_wrong(choices: list[inspect.Type], value: Raw, field: str) -> Iterator[GramwayError]:
    literals = [each for each in choices if isinstance(each, inspect.LiteralType)]
    allowed = [value for each in literals for value in each.values]
    is_optional = inspect.NoneType() in choices
    only_enum = len(choices) == len(literals) + is_optional
    if allowed and (only_enum or bytes(value).startswith(b'"')):
        given = msgspec.json.decode(value)
        if given not in allowed and not (given is None and is_optional):
            yield wrong_value(field, given, allowed)


def _field(structs: list[inspect.StructType], members: dict[str, Raw], name: str) -> inspect.Type:
    """The type of a field. In a tagged union, it is from the struct that the object's tag names."""
    if (tag_field := structs[0].tag_field) == name:
        return inspect.LiteralType(tuple[Any, ...](each.tag for each in structs))
    if tag_field in members:
        structs = [each for each in structs if each.tag == msgspec.json.decode(members[tag_field])]
    types = (field.type for each in structs for field in each.fields if field.encode_name == name)
    return next(types, inspect.AnyType())


def _choices(type: inspect.Type) -> Iterator[inspect.Type]:
    if isinstance(type, inspect.Metadata):
        yield from _choices(type.type)
    elif isinstance(type, inspect.UnionType):
        for each in type.types:
            yield from _choices(each)
    else:
        yield type


def _listed(values: Iterable[object]) -> str:
    *others, last = map(_shown, values)
    return f"{', '.join(others)} or {last}" if others else last


def _shown(value: object) -> str:
    text = msgspec.json.encode(value).decode()
    return text if len(text) <= 64 else f"{text[:64]}..."
