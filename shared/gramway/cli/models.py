"""`gramway models`: list, fetch and remove the models on this disk."""

import click

from gramway import backends
from gramway.cli import options
from gramway.errors import SetupError
from gramway.units import amount


@click.group(invoke_without_command=True)
@click.pass_context
def models(context: click.Context) -> None:
    """List the models on this disk, or pull or remove one."""
    if not context.invoked_subcommand:
        context.invoke(show)


@models.command("list")
def show() -> None:
    """List what has been downloaded or converted, with sizes."""
    with backends.installed(backends.default_backend()):
        from gramway.models.stored import name_of, stored

    if not (found := stored()):
        click.echo("No model is on this disk. `gramway models pull MODEL` fetches one.")
        return
    rows = [(name_of(model), model.kind, amount(model.size)) for model in found]
    rows = [("Model", "Format", "Size"), *rows, ("Total", "", amount(sum(m.size for m in found)))]
    width = max(len(name) for name, _, _ in rows)
    for name, kind, size in rows:
        click.echo(f"{name:{width}}  {kind:15}  {size:>8}")


@models.command()
@click.argument("names", metavar="MODEL...", nargs=-1, required=True)
@options.BACKEND
def pull(names: tuple[str, ...], backend: str) -> None:
    """Download each MODEL, and convert it if need be, so that a worker can start offline."""
    for name in names:
        click.echo(f"{name} is at {backends.package(backend).pull(name)}")


@models.command()
@click.argument("names", metavar="MODEL...", nargs=-1, required=True)
def remove(names: tuple[str, ...]) -> None:
    """Delete each MODEL, named as in the list. Your own files and folders are never deleted."""
    with backends.installed(backends.default_backend()):
        from gramway.models.stored import meant_by, name_of

    # Every name is checked before anything is deleted.
    for model in dict.fromkeys([model for name in names for model in meant_by(name)]):
        try:
            model.delete()
        except OSError as error:
            raise SetupError(f"Can't remove {name_of(model)}: {error}") from None
        click.echo(f"Removed {name_of(model)} ({model.kind}, {amount(model.size)})")
