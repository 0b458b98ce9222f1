"""Load --schema: a JSON Schema file, or a class in a Python file."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import msgspec
from pydantic import PydanticUserError, TypeAdapter

from gramway.cli.extract.aliases import output_pointers
from gramway.cli.files import decode_json, read_text
from gramway.client import Result
from gramway.errors import SetupError
from gramway.tables.answer import parse_value
from gramway.tables.fields import Field, fields_of


@dataclass(frozen=True)
class Schema:
    given: Any  # What the Python API takes.
    spelling: str  # The schema as text, by which a resumed run notices that it has changed.
    fields: list[Field]
    to_json: Callable[[Result[Any]], Any]
    # From a pointer into what the model wrote, to one into what `to_json` gives.
    output_pointer: Callable[[str], str] = str


def load_schema(name: str) -> Schema:
    file, _, attribute = name.rpartition(":")
    if file.endswith(".py"):
        return _from_class(Path(file), attribute)
    if name.endswith(".py"):
        raise SetupError(f"Say which class to fill, as in --schema {name}:Invoice.")
    text = read_text(path := Path(name))
    decode_json(path, text, msgspec.Raw)
    root = json.loads(text)
    return Schema(text, json.dumps(root), fields_of(root), lambda result: parse_value(result.text))


def _from_class(path: Path, name: str) -> Schema:
    spec = spec_from_file_location(f"gramway_schema_{path.stem}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))  # It may import the files beside it.
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise SetupError(f"Can't import {path}. {type(error).__name__}: {error}") from None
    if not isinstance(kind := getattr(module, name, None), type):
        raise SetupError(f"{path} has no class {name}.")
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(kind)
        asked, dumped = adapter.json_schema(), adapter.json_schema(mode="serialization")
    except PydanticUserError as error:
        raise SetupError(f"{path}: {name} has no JSON Schema. {error.message}") from None

    def dump(result: Result[Any]) -> Any:
        return adapter.dump_python(result.value, mode="json", by_alias=True)

    return Schema(
        kind, json.dumps([asked, dumped]), fields_of(dumped), dump, output_pointers(adapter)
    )
