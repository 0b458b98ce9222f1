"""The `confidence` and `alternatives` fields that Gramway adds to a reply."""

from collections.abc import Iterable
from typing import Any

from gramway.protocol import Confidence, Step


class Confidences:
    """Collects the confidences of one choice from its steps."""

    def __init__(self, asked: bool, steps: Iterable[Step] = ()) -> None:
        self._asked = asked
        self._by_call: dict[int | None, Confidence] = {}
        for step in steps:
            self.add(step)

    def add(self, step: Step) -> None:
        self._by_call.update((each.call, each) for each in step.confidence)

    def fields(self, call: int | None = None) -> dict[str, Any]:
        """The fields for the tool call with this index or, with None, for the answer."""
        if not self._asked:
            return {}
        found = self._by_call.get(call) or Confidence(call, {}, {})
        others = {pointer: _rounded(each) for pointer, each in found.alternatives.items()}
        return {"confidence": _rounded(found.values), "alternatives": others}


def _rounded(chances: dict[str, float]) -> dict[str, float]:
    return {name: float(f"{chance:.6g}") for name, chance in chances.items()}
