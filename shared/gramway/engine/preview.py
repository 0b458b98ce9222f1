"""What a backend can tell of a model without its weights."""

from collections.abc import Callable
from dataclasses import dataclass

from gramway.engine.sizing import Footprints, Size
from gramway.engine.vocabulary import Vocabulary
from gramway.protocol import SamplingDefaults


@dataclass(frozen=True)
class Needs:
    size: Size | None  # None for a decision model, of which only the weights are counted.
    memory: Footprints


@dataclass(frozen=True)
class Preview:
    file: str  # What would be loaded, in words for the operator.
    vocabulary: Vocabulary
    chat_template: str  # Empty if it has none.
    sampling: SamplingDefaults  # The values that the model's authors recommend.
    # Estimates the memory, and raises any error that would stop a worker from loading the model.
    # Call it while the preview is open.
    needs: Callable[[], Needs]
