"""Turn flags into a backend's options."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gramway.cli.files import read_text
from gramway.errors import SetupError

if TYPE_CHECKING:
    from gramway.engine.backend import BackendOptions


def options_from(flags: Mapping[str, Any]) -> "BackendOptions":
    """Flags that are missing have their defaults."""
    from gramway.engine.backend import BackendOptions

    given = {each.name: flags[each.name] for each in fields(BackendOptions) if each.name in flags}
    if path := given.get("chat_template"):
        given["chat_template"] = _template(path)
    return BackendOptions(**given)


def _template(path: Path) -> str:
    from gramway.engine.prompt.template import compile_template

    source = read_text(path)
    if "{{" not in source and "{%" not in source:
        raise SetupError(f"{path} is not a Jinja template, which --chat-template needs.")
    try:
        compile_template(source, "chat")
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None
    return source
