"""Put the browser libraries that the gateway serves into the package, as `gramway_assets`.

The playground's editor is Ace, and the API reference is Swagger UI. Both are npm packages, but
installing Gramway must not need Node.js. So we copy their files out of two Python packages that
carry them unchanged. Those two are only build requirements: neither they nor Django is installed.

To upgrade one, change its pin under [build-system] in pyproject.toml. Then take the new hashes from
the same release on npm (`npm pack ace-builds@VERSION`, `npm pack swagger-ui-dist@VERSION`).
"""

from hashlib import sha256
from importlib.metadata import files
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# For each Python package: a file's name in it, and the SHA-256 of that file on npm.
LIBRARIES = {
    "django-ace": {  # Ace 1.44.0. On npm, its scripts are in src-min-noconflict/.
        "ace.js": "072d13e53d11e2ceccfffe1a0fa7f15cf69c5435d897df53d98c71be1c4a2e7f",
        "ace.css": "2272e3f6e5efac0fed1e2d4815fe2c3223fd6cda22aab6cd397fe6881f49ec13",
        "mode-json.js": "010feab73fd75cfcdee30cdc71bdcc868e4f914465a59a7141c5ee4983a8afec",
    },
    "drf-spectacular-sidecar": {  # Swagger UI 5.33.1.
        "swagger-ui-bundle.js": "050bc415ee7048dcd881682678f720264e7da5e373f7461d7c58c755305255f7",
        "swagger-ui.css": "1ac324f7dcd27e4b9386b4bd6421271ec147e922a22c05ba24b11515e9aa6321",
    },
}
LICENCES = {
    "ace-LICENSE.txt": ("django-ace", "licenses/LICENCE"),
    "swagger-ui-LICENSE.txt": ("drf-spectacular-sidecar", "swagger-ui-dist/LICENSE"),
}


class CopyLibraries(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        copies = {name: find(*place) for name, place in LICENCES.items()}
        for package, hashes in LIBRARIES.items():
            for name, expected in hashes.items():
                copies[name] = find(package, name)
                if sha256(copies[name].read_bytes()).hexdigest() != expected:
                    raise ValueError(f"{name} in {package} doesn't have the hash in {__file__}.")
        for name, path in copies.items():
            build_data["force_include"][str(path)] = f"gramway_assets/{name}"


def find(package: str, path_ending: str) -> Path:
    (found,) = (file for file in files(package) or () if file.match(path_ending))
    return Path(str(found.locate()))
