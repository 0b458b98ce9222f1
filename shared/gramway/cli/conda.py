"""Install programs from conda-forge into the user's cache."""

import asyncio
import sys
from pathlib import Path

from filelock import FileLock

from gramway.cache import cache_folder, cache_room
from gramway.disk import naming_a_full_disk
from gramway.errors import SetupError


def installed(package: str, versions: str) -> Path:
    """Install a package if it isn't installed yet, and return the folder of its programs."""
    with (
        naming_a_full_disk(f"install {package}", cache_room()),
        FileLock(cache_folder("programs") / f"{package}.lock"),
    ):
        prefix = cache_folder("programs", package)
        if not (done := prefix / "installed").exists():
            print(f"Installing {package} from conda-forge, once.", file=sys.stderr)
            try:
                asyncio.run(_install(f"{package} {versions}", prefix))
            except Exception as error:  # rattler's errors have no common base.
                raise SetupError(f"Can't install {package} from conda-forge: {error}.") from None
            done.touch()
    return prefix / "bin"


async def _install(wanted: str, prefix: Path) -> None:
    import rattler

    packages = cache_folder("conda")
    records = await rattler.solve(
        ["conda-forge"],
        [wanted],
        gateway=rattler.Gateway(cache_dir=packages / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=packages)
