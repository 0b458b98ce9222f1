"""The contract between a worker and an embedding model's runtime."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from gramway.engine.backend import Description
from gramway.engine.preview import Preview
from gramway.engine.vocabulary import Vocabulary
from gramway.protocol import VectorShape

Vectors = NDArray[np.float32]  # One row for each input.


@runtime_checkable
class Embedder(Protocol):
    vocabulary: Vocabulary  # Its `tokenize` takes a whole text, and may add a space before it.
    opening: Sequence[int]  # The tokens that stand around each text, such as [CLS] and [SEP].
    closing: Sequence[int]
    description: Description
    shape: VectorShape
    slots: int  # The most inputs in one pass.
    context: int  # The most tokens in one input.
    batch: int  # The most tokens in a pass of several inputs. A longer input has its own pass.

    def embed(self, inputs: Sequence[Sequence[int]]) -> Vectors:
        """Run one pass. The vectors are pooled, and not yet normalized.

        Any thread may call it, but only one at a time.
        """


@dataclass(frozen=True, kw_only=True)
class EmbedderPreview(Preview):
    shape: VectorShape
