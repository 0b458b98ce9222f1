"""The API reference: a page at /docs, and the OpenAPI document that it shows.

Litestar works out the document's routes and types from the code. wording.toml has its words and
its examples.
"""

import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from litestar import Litestar, Response, Router, get
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.response import Redirect

from gramway_gateway import playground
from gramway_gateway.context import HttpRequest

Json = dict[str, Any]

_ERROR = {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorBody"}}}


def describing(routes: Sequence[HTTPRouteHandler]) -> Router:
    """The reference's own two routes, which describe `routes`."""

    @cache
    def built() -> Json:
        config = OpenAPIConfig("Gramway", version("gramway"))
        app = Litestar(routes, openapi_config=config, logging_config=None)
        return _worded(app.openapi_schema.to_schema(), wording())

    @get("/openapi.json", media_type="application/vnd.oai.openapi+json")
    async def document() -> Json:
        return built()

    return Router("/docs", route_handlers=[page, document])


@get("/")
async def page(request: HttpRequest) -> Response[Any]:
    if request.scope["raw_path"].endswith(b"/"):  # The page's relative links would all be wrong.
        return Redirect("../docs")
    return playground.served("docs.html")


def wording() -> Json:
    return tomllib.loads((files(__name__) / "wording.toml").read_text("utf-8"))


def _worded(document: Json, words: Json) -> Json:
    """The document with its routes in the order of `words`, and those that `words` lacks last."""
    paths: Json = {}
    for name, route in words["routes"].items():
        method, path = name.split()
        paths[path] = document["paths"][path]
        _word_route(paths[path][method.lower()], route, words)
    document["paths"] = paths | document["paths"]
    document["info"]["description"] = words["introduction"]
    document["tags"] = [{"name": name, "description": s} for name, s in words["sections"].items()]
    key = {"type": "http", "scheme": "bearer", "description": words["key"]}
    document["components"]["securitySchemes"] = {"key": key}
    return document


def _word_route(operation: Json, route: Json, words: Json) -> None:
    operation["tags"], operation["summary"] = [route["section"]], route["summary"]
    operation["description"] = route.get("description", "")
    operation["security"] = [{"key": []}] if route.get("needs_key", True) else []

    responses = operation["responses"]
    responses["200"]["description"] = route["reply"]
    responses.pop("400", None)  # Litestar adds this with its own shape of error, not ours.
    responses["default"] = {"description": words["error"], "content": _ERROR}

    if "form" in route:  # Its handler reads the body as a stream, so there is no type to go by.
        content = {"multipart/form-data": {"schema": route["form"]}}
        operation["requestBody"] = {"required": True, "content": content}

    meanings = _meanings(route, words)
    for parameter in operation.get("parameters", ()):
        parameter["description"] = meanings.get(parameter["name"], "")
    if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
        fields = body["schema"]["properties"]
        described = {n: fields[n] | {"description": meanings[n]} for n in meanings if n in fields}
        rest = {name: field for name, field in fields.items() if name not in described}
        body["schema"] = body["schema"] | {"properties": described | rest}
        body["examples"] = {name: {"value": v} for name, v in route.get("examples", {}).items()}


def _meanings(route: Json, words: Json) -> dict[str, str]:
    """By a field's name. The route's own come first, then those that it borrows, then the rest."""
    lender = words["routes"].get(route.get("fields_like"), {})
    meanings: dict[str, str] = {}
    for source in (route, lender, words):
        for names, text in source.get("fields", {}).items():
            meanings |= {name: text for name in names.split() if name not in meanings}
    return meanings
