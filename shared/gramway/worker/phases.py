"""Trace a job in two spans: "prefill" until its first sampled token, and then "decode"."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace
from opentelemetry import context
from opentelemetry.util.types import Attributes

from gramway.protocol import Step
from gramway.telemetry.spans import span
from gramway.worker.service import Publish


@contextmanager
def phased(publish: Publish, attributes: Attributes) -> Iterator[Publish]:
    """Yields a wrapper of `publish` that switches spans at the first sampled token."""
    parent, began, decoding = context.get_current(), time.monotonic(), False

    def relay(step: Step) -> None:
        nonlocal decoding
        if not decoding and not all(step.forced):
            decoding, step = True, replace(step, prefill=time.monotonic() - began)
            phase.close()
            phase.enter_context(span("decode", attributes, parent))
        publish(step)

    with ExitStack() as phase:
        phase.enter_context(span("prefill", attributes, parent))
        yield relay
