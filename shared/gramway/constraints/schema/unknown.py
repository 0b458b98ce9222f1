"""Find the keywords and formats that Gramway ignores because no draft has them."""

from dataclasses import dataclass
from typing import Any

import jsonschema_specifications

from gramway.constraints.faults import child
from gramway.constraints.schema.document import Document
from gramway.constraints.schema.formats import FORMATS
from gramway.constraints.schema.tree import reachable

MOST = 100

_STANDARD = {  # The keywords of every draft from 4 on.
    keyword
    for uri, metaschema in jsonschema_specifications.REGISTRY.items()
    if "draft-03" not in uri
    for keyword in metaschema.contents.get("properties", ())
}
# What OpenAPI, Gemini, editors and form builders add. None of it rules a value out.
_NOTES = {
    *("example", "discriminator", "xml", "externalDocs", "components", "readonly", "comment"),
    *("propertyOrdering", "propertyOrder", "enumNames", "enumDescriptions", "errorMessage"),
    *("markdownDescription", "markdownEnumDescriptions", "deprecationMessage", "defaultSnippets"),
}
_NOTE_FORMATS = {"float", "double", "password", "binary", "enum"}


@dataclass(frozen=True)
class Unknown:
    """Pointers to the unknown keywords, at most `MOST` of them."""

    keywords: tuple[str, ...] = ()
    # Those that aren't known annotations, and so may be meant as constraints.
    rules: tuple[str, ...] = ()

    @staticmethod
    def of(document: Document) -> "Unknown":
        found = [
            (child(document.pointer(schema), keyword), _is_note(keyword, value))
            for schema in reachable(document.root)
            for keyword, value in schema.items()
            if not _is_known(keyword, value)
        ]
        rules = [pointer for pointer, is_note in found if not is_note]
        return Unknown(tuple(pointer for pointer, _ in found[:MOST]), tuple(rules[:MOST]))


def _is_known(keyword: str, value: Any) -> bool:
    if keyword == "format":
        return str(value) in FORMATS
    return keyword in _STANDARD or (keyword in ("nullable", "x-nullable") and type(value) is bool)


def _is_note(keyword: str, value: Any) -> bool:
    if keyword == "format":
        return str(value) in _NOTE_FORMATS
    return keyword in _NOTES or keyword.startswith("x-") or (keyword, value) == ("optional", True)
