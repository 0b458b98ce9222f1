"""A Pydantic field may have one name in what the model writes, and another in the output."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from gramway.tables.fields import parts_of, steps

_OUTPUT_NAMES = "x-output-names"


def output_pointers(adapter: TypeAdapter[Any]) -> Callable[[str], str]:
    """A function from a JSON pointer in the model's answer to the same value's in the output.

    Names inside a list stay as they are, since the whole list is one cell.
    """
    root = adapter.json_schema(schema_generator=_NotingOutputNames)

    @lru_cache(maxsize=1024)
    def renamed(pointer: str) -> str:
        schemas, path = [root], []
        for key in steps(pointer):
            owners = [part for part in parts_of(root, schemas) if key in part.get("properties", ())]
            path.append(owners[0].get(_OUTPUT_NAMES, {}).get(key, key) if owners else key)
            schemas = [owner["properties"][key] for owner in owners]
        return "".join(f"/{key.replace('~', '~0').replace('/', '~1')}" for key in path)

    return renamed


class _NotingOutputNames(GenerateJsonSchema):
    def model_fields_schema(self, schema: Any) -> JsonSchemaValue:
        return super().model_fields_schema(schema) | _note(schema["fields"].items())

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return super().typed_dict_schema(schema) | _note(schema["fields"].items())

    def dataclass_args_schema(self, schema: Any) -> JsonSchemaValue:
        fields = ((field["name"], field) for field in schema["fields"])
        return super().dataclass_args_schema(schema) | _note(fields)


def _note(fields: Iterable[tuple[str, Any]]) -> JsonSchemaValue:
    names = {_input_name(name, f): f.get("serialization_alias") or name for name, f in fields}
    return {_OUTPUT_NAMES: names}


def _input_name(name: str, field: Any) -> str:
    """As Pydantic chooses it: the first alias that is one key, and not a path of several."""
    alias = field.get("validation_alias") or name
    if isinstance(alias, str):
        return alias
    keys = (path[0] for path in alias if isinstance(path, list) and len(path) == 1)
    return next((key for key in keys if isinstance(key, str)), name)
