"""The store's metrics, which come from its ledger."""

from collections.abc import Iterator

from opentelemetry.metrics import Meter, Observation

from gramway.bus.ledger import Ledger


def report_store(meter: Meter, ledger: Ledger) -> None:
    def up(_: object) -> Iterator[Observation]:
        yield Observation(int(ledger.fault is None))

    def used(_: object) -> Iterator[Observation]:
        if ledger.used is not None:
            yield Observation(ledger.used)

    def limit(_: object) -> Iterator[Observation]:
        yield Observation(ledger.limit)

    def refusals(_: object) -> Iterator[Observation]:
        for cause, count in ledger.refusals.items():
            yield Observation(count, {"gramway.cause": cause})

    gauge = meter.create_observable_gauge
    gauge("gramway.store.up", [up], description="1 while the store's Redis takes writes.")
    gauge("gramway.store.used", [used], "By", "What the store's records take.")
    gauge("gramway.store.limit", [limit], "By", "The most that they may take.")
    about = "Responses, files and batches for which the store had no room."
    meter.create_observable_counter("gramway.store.refusals", [refusals], description=about)
