"""Fill the schema for each task."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gramway.backends import DEFAULT_MODEL
from gramway.cli.extract.schemas import Schema
from gramway.cli.remote import Remote
from gramway.cli.rows.asking import Model
from gramway.cli.rows.tasks import Task
from gramway.client import Failure, Gramway, Result
from gramway.client.bodies import Part, Prompt
from gramway.errors import SetupError
from gramway.names import full_name
from gramway.protocol import Effort
from gramway.tables.answer import Answer


def find_model(name: str | None, url: str | None, settings: dict[str, Any]) -> Model:
    """Resolve the model's name now, so that a resumed run can tell whether it has changed."""
    if not url:
        return Model(full_name(name or DEFAULT_MODEL), None, settings)
    if not name:
        listing = Remote(url, settings["api_key"]).get("/v1/models")["data"]
        if len(served := [model["id"] for model in listing]) != 1:
            advice = "Name one with --model." if served else "Start a worker."
            raise SetupError(f"{url} serves {', '.join(served) or 'no model'}. {advice}")
        name = served[0]
    return Model(name, url, settings)


@dataclass(frozen=True)
class Extracting:
    schema: Schema
    system: str | None
    max_tokens: int
    reasoning_effort: Effort | None

    def answers(self, gramway: Gramway, tasks: Iterator[Task]) -> Iterator[Answer]:
        results = gramway.extract_many(
            map(_prompt, tasks),
            self.schema.given,
            system=self.system,
            max_tokens=self.max_tokens,
            reasoning_effort=self.reasoning_effort,
        )
        return map(self._answer, results)

    def as_output(self, answer: Answer) -> Answer:
        """The answer, with its confidences keyed by the output's field names."""
        rename = self.schema.output_pointer
        return answer._replace(confidence={rename(at): p for at, p in answer.confidence.items()})

    def _answer(self, result: Result[Any] | Failure) -> Answer:
        if isinstance(result, Failure):
            return Answer.failed(result.error)
        confidence = {pointer: round(chance, 3) for pointer, chance in result.confidence.items()}
        try:
            return Answer(self.schema.to_json(result), confidence)
        except Exception as error:  # A class's serializers and computed fields are the user's code.
            return Answer(error=f"The answer can't be written. {type(error).__name__}: {error}")


def _prompt(task: Task) -> Prompt:
    if not task.file:
        return task.text
    parts: list[Part] = [*task.attachments()]
    return [*parts, task.text] if task.text else parts
