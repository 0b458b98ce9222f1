"""`gramway status`."""

import json

import click
from rich import box
from rich.console import Console
from rich.table import Table

from gramway.cli import options
from gramway.cli.remote import Remote


@click.command()
@options.several(options.REMOTE)
@click.option("--json", "as_json", is_flag=True, help="Print the gateway's reply as JSON.")
def status(url: str, api_key: str | None, as_json: bool) -> None:
    """Show the models, workers, slots and queues behind a gateway."""
    fleet = Remote(url, api_key).get("/v1/status")
    if as_json:
        click.echo(json.dumps(fleet, ensure_ascii=False, indent=2))
        return
    if not fleet["waiting"]:
        raise click.ClickException("No worker is serving a model.")
    models = Table("Model", "Workers", "Running", "Slots", "Waiting", "Serves", box=box.SIMPLE_HEAD)
    for name, waiting in fleet["waiting"].items():
        own = [worker for worker in fleet["workers"] if worker["model"] == name]
        totals = (sum(worker[field] for worker in own) for field in ("jobs", "slots"))
        kinds = dict.fromkeys(kind for worker in own for kind in worker.get("kinds", ()))
        serves = ", ".join([*kinds, *["vision"] * any(worker.get("sees") for worker in own)])
        models.add_row(name, *map(str, (len(own), *totals, waiting)), serves)
    workers = Table(
        "Worker", "Model", "Backend", "Weights", "Device", "Running", box=box.SIMPLE_HEAD
    )
    for worker in fleet["workers"]:
        about = (worker[field] for field in ("model", "backend", "weights", "device"))
        workers.add_row(worker["id"][:8], *about, f"{worker['jobs']}/{worker['slots']}")
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = max(console.width, 120)
    console.print(models, workers)
