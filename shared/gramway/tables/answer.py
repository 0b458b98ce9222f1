"""The model's answer for one row of a table, or the reason that it has none."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from gramway.attachments import with_names
from gramway.errors import GramwayError


class Answer(NamedTuple):
    value: Any = None
    confidence: Mapping[str, float] = {}  # By JSON pointer.
    error: str = ""

    @staticmethod
    def failed(error: GramwayError) -> "Answer":
        """The message names no file, since rows with identical files share one answer."""
        message = with_names(error.message, ["the file"])
        return Answer(error=re.sub("^the file", "The file", message))


def parse_value(text: str) -> Any:
    """The JSON that the model wrote. A number too large for a float stays as its text."""
    return json.loads(text, parse_float=lambda n: n if math.isinf(float(n)) else float(n))
