"""Ask a gateway for decisions, and show them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import msgspec
from rich.text import Text

from gramway.cli.files import Keys, blaming, json_lines
from gramway.cli.remote import Remote

BAR = 30
WIDEST_LABEL = 40

# Values stay as raw JSON, so that the gateway can see and refuse a repeated key.
Request = dict[str, msgspec.Raw]


def read_requests(path: Path, labelled: bool = False) -> Iterator[tuple[str, str, Request]]:
    """Yield (place, text, request) for each request in a file."""
    from gramway_gateway.decisions.typesafe import SystemOneRequest  # It is slow to import.

    fields = SystemOneRequest.__struct_fields__
    keys = Keys([*fields, "labels"], {"labels": "labels"} if labelled else {})
    for place, text in json_lines(path):
        with blaming(place):
            request = msgspec.json.decode(text, type=Request)
        keys.check(place, request)
        yield place, text, {key: value for key, value in request.items() if key in fields}


@dataclass(frozen=True)
class Target:
    """A gateway, and the fields that choose among its workers."""

    remote: Remote
    model: str | None = None
    backend: str | None = None
    weights: str | None = None

    @staticmethod
    def of(flags: Mapping[str, Any]) -> "Target":
        remote = Remote(flags["url"], flags["api_key"])
        return Target(remote, flags["model"], flags["backend"], flags["weights"])

    def decide(self, request: Mapping[str, object], **fields: object) -> Any:
        fields |= {"model": self.model, "backend": self.backend, "weights": self.weights}
        given = {name: value for name, value in fields.items() if value is not None}
        return self.remote.post("/v1/systemone", {**request, **given})

    def candidates(self) -> dict["Target", Any]:
        """A target for each set of weights that may answer, with its model's listing."""
        found = {
            Target(self.remote, model["id"], entry["backend"], entry["weights"]): model
            for model in self.remote.get("/v1/models")["data"]
            for entry in model.get("backends", ())
            if self.model in (None, model["id"])
            and (self.backend or "").lower() in ("", entry["backend"])
            and (self.weights or "").lower() in ("", entry["weights"])
        }
        if not found:
            raise click.ClickException(
                f"No such worker is serving. See {self.remote.url}/v1/models."
            )
        return found

    def __str__(self) -> str:
        return f"{self.model} ({self.backend}, weights {self.weights})"


def distribution(answer: Mapping[str, Any]) -> dict[str, float]:
    """An answer's probabilities by option, whatever its type."""
    if answer["type"] == "noul":
        return {"true": answer["noul"], "false": 1 - answer["noul"]}
    return dict(answer["probabilities"])


def label(value: object) -> Text:
    """A user's text, made safe for a terminal: one line, truncated, with no control characters."""
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    shown = Text("".join(c if c.isprintable() else " " for c in text))
    shown.truncate(WIDEST_LABEL, overflow="ellipsis")
    return shown


def bar(share: float) -> str:
    filled = round(share * BAR)
    return "█" * filled + "·" * (BAR - filled)
