"""A real worker on the scripted backend. Under the name "thinker", its template can think."""

import os
from collections import deque

from gramway.calibration import Calibration
from gramway.cli.signals import until_signal
from gramway.limits import ConstraintLimits
from gramway.telemetry import export
from gramway.telemetry.logs import start_logging
from gramway.worker import Settings, Worker
from tests.support.scripted import TEMPLATE, THINKING_TEMPLATE, Scripted, spell


class Fragile(Scripted):
    """The script "fatal:" ends its process."""

    def logits(self, tokens):
        if b"fatal:" in spell(tokens):
            os._exit(1)
        return super().logits(tokens)


def serve(
    redis, name, calibration=None, slots=2, template=TEMPLATE, log_level="warning", **settings
):
    start_logging("json", log_level)
    tracing, backend = export.start_tracing("worker"), Fragile(slots, context=4096)
    backend.passes = deque(maxlen=0)  # Nobody reads them here, and they would look like a leak.
    backend.seconds_per_token = settings.pop("seconds_per_token", 0)
    backend.chat_template = THINKING_TEMPLATE if name == "thinker" else template
    limits = ConstraintLimits(max_compile_seconds=5, max_mask_ms=100)
    calibration = calibration and Calibration.read(calibration)
    settings = Settings(limits, calibration, prefix_cache_mb=16, **{"drain_seconds": 1} | settings)
    until_signal(Worker(backend, redis, name, settings).run)
    export.stop(tracing)
    os._exit(0)
