"""Write the standard library's log records, with their fields, as text or as lines of JSON."""

import logging
import os

from structlog import contextvars, dev, processors, stdlib
from structlog.typing import Processor

_FORMATS: dict[str, Processor] = {
    "text": dev.ConsoleRenderer(
        colors=False, pad_event_to=0, pad_level=False, sort_keys=False, event_key="message"
    ),
    "json": processors.JSONRenderer(),
}

_OURS = ("gramway", "gramway_gateway")
# These loggers' warnings quote a caller's malformed headers, so they are silenced.
_QUOTING = ("opentelemetry.trace.span", "opentelemetry.baggage", "opentelemetry.util.re")


def start_logging(format: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.formatter = stdlib.ProcessorFormatter(
        processors=[
            processors.TimeStamper("iso"),
            stdlib.add_log_level,
            contextvars.merge_contextvars,
            stdlib.ExtraAdder(),
            processors.format_exc_info,  # The standard traceback, which shows no variables.
            processors.EventRenamer("message"),
            stdlib.ProcessorFormatter.remove_processors_meta,
            _FORMATS[format],
        ]
    )
    least = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(handlers=[handler], level=max(least, logging.WARNING))
    logging.captureWarnings(True)
    for name in _OURS:
        logging.getLogger(name).setLevel(least)
    for name in _QUOTING:
        logging.getLogger(name).setLevel(logging.ERROR)
    if format == "json":
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
