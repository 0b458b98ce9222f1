"""Choose the model for a table's rows. Also gives its names, so that a rerun notices a change."""

import os
from collections.abc import Mapping
from typing import Any

from gramway.backends import DEFAULT_MODEL
from gramway.cli.remote import Remote
from gramway.cli.rows import flags
from gramway.cli.rows.asking import Model
from gramway.names import full_name


def local_model(settings: Mapping[str, Any], loading: dict[str, Any]) -> tuple[Model, list[str]]:
    # GRAMWAY_SERVED_NAME is a name at a gateway, and GRAMWAY_MODEL is what to load.
    given = settings["model"] if flags.was_typed("model") else os.environ.get("GRAMWAY_MODEL")
    name = full_name(given or DEFAULT_MODEL)
    backend = settings["backend"] or os.environ.get("GRAMWAY_BACKEND")
    return Model(name, None, loading | {"backend": backend}), [name, backend or ""]


def gateways_model(settings: Mapping[str, Any]) -> tuple[Model, list[str]]:
    """With no --model, each row may name one of those that are served."""
    model = Model(None, settings["url"], {"api_key": settings["api_key"]})
    if settings["model"]:
        return model, [settings["model"]]
    listing = Remote(settings["url"], settings["api_key"]).get("/v1/models")["data"]
    return model, sorted(each["id"] for each in listing)
