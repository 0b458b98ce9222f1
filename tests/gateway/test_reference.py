"""The OpenAPI document. tests/checks/test_reference_page.py has the page that shows it."""

import pytest

from gramway_gateway.reference import wording


@pytest.fixture(scope="module")
def operations(scripted):
    paths = scripted.http.get("/docs/openapi.json").json()["paths"]
    return {
        f"{method.upper()} {path}": paths[path][method] for path in paths for method in paths[path]
    }


def json_body(operation):
    return operation.get("requestBody", {}).get("content", {}).get("application/json", {})


def fields(operation):
    parameters = {each["name"]: each for each in operation.get("parameters", ())}
    return parameters | json_body(operation).get("schema", {}).get("properties", {})


def test_every_route_and_field_is_described(operations):
    assert operations.keys() == wording()["routes"].keys()
    bare = [
        f"{route}: {name}"
        for route, operation in operations.items()
        for name, field in fields(operation).items()
        if not field.get("description")
    ]
    assert bare == []


def test_no_description_is_of_a_field_that_is_gone(operations):
    def described(words):
        return {name for names in words.get("fields", ()) for name in names.split()}

    for route, words in wording()["routes"].items():
        assert described(words) <= fields(operations[route]).keys(), route
    assert described(wording()) <= {name for each in operations.values() for name in fields(each)}


def test_the_examples_work(operations, scripted):
    # These two need what the example can't hold: an embedding model, and an uploaded file.
    refusals = {"/v1/embeddings": "unsupported_by_model", "/v1/batches": "file_not_found"}
    for route, operation in operations.items():
        if body := json_body(operation):
            assert body["examples"], route
        for example in body.get("examples", {}).values():
            reply = scripted.http.post(path := route.split()[1], json=example["value"])
            assert reply.json().get("error") is None or path in refusals, reply.text
            assert (reply.json().get("error") or {}).get("code") == refusals.get(path)
            assert "x-gramway-ignored" not in reply.headers


def test_errors_have_the_shape_that_the_document_gives(scripted):
    document = scripted.http.get("/docs/openapi.json").json()
    responses = document["paths"]["/v1/files"]["get"]["responses"]
    assert list(responses) == ["200", "default"]
    name = responses["default"]["content"]["application/json"]["schema"]["$ref"].split("/")[-1]
    refusal = scripted.http.get("/v1/files", params={"limit": 0}).json()
    assert list(refusal) == document["components"]["schemas"][name]["required"]
