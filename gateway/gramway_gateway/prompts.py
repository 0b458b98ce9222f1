"""The four forms of a completion's `prompt` and of an embedding's `input`."""

from typing import Annotated, cast

from msgspec import Meta

from gramway.protocol import Prompt
from gramway_gateway.refusals import invalid

TokenId = Annotated[int, Meta(ge=0, le=2**31 - 1)]
# A text, a list of token ids, or a list of either.
Prompts = str | list[str | TokenId | list[TokenId]]


def listed(given: Prompts, field: str) -> tuple[Prompt, ...]:
    if isinstance(given, str):
        return (given,)
    if not given:
        raise invalid(field, "is an empty list")
    types = set(map(type, given))
    if types == {int}:
        return (tuple(cast(list[int], given)),)
    if int in types:
        raise invalid(field, "mixes token ids with texts or lists")
    texts_or_lists = cast(list[str | list[int]], given)
    return tuple(each if isinstance(each, str) else tuple(each) for each in texts_or_lists)
