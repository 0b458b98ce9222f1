"""One page of a list, in OpenAI's shape."""

from collections.abc import AsyncIterator
from typing import Any, Protocol


class _Identified(Protocol):
    @property
    def id(self) -> str: ...


async def page(items: AsyncIterator[_Identified], limit: int) -> dict[str, Any]:
    data: list[_Identified] = []
    while len(data) < limit and (item := await anext(items, None)):
        data.append(item)
    first, last = (data[0].id, data[-1].id) if data else (None, None)
    more = await anext(items, None) is not None
    return {"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": more}
