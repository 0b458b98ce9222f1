"""Turn what a caller gives as a schema into JSON Schema, and an answer into the caller's type."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from gramway.errors import Code, GramwayError


class Shape(NamedTuple):
    schema: object  # A JSON value, or JSON text.
    parse: Callable[[str], Any]


def shape_of(schema: Any) -> Shape:
    if isinstance(schema, Mapping | str):
        return Shape(schema if isinstance(schema, str) else dict(schema), json.loads)
    adapter: TypeAdapter[Any] = TypeAdapter(schema)

    def parse(text: str) -> Any:
        try:
            return adapter.validate_json(text)
        # From a Pydantic validator, whose rule isn't in the JSON Schema.
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            message = f"The answer was refused by {error.title}. {'; '.join(faults)}"
            raise GramwayError(Code.CONSTRAINT_VIOLATED, message) from None
        except Exception as error:  # Pydantic lets a validator's KeyError, say, pass through.
            message = f"A validator failed on the answer. {type(error).__name__}: {error}"
            raise GramwayError(Code.CONSTRAINT_VIOLATED, message) from error

    return Shape(adapter.json_schema(), parse)
