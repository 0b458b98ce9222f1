"""What the checkout asks for: the requirements in pyproject.toml, and their tested versions."""

import hashlib
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).parents[1]
CONSTRAINTS = ROOT / "constraints.txt"

_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS: dict[str, list[str]] = _PROJECT["optional-dependencies"]


def name_of(requirement: str) -> str:
    """As in `llama-cpp-python`, for `llama_cpp_python==0.3.38`."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def with_included(extras: Iterable[str]) -> set[str]:
    """These extras, and those that they include through a line such as `gramway[engine]`."""
    found = set(extras)
    for extra in list(found):
        for requirement in EXTRAS[extra]:
            if included := re.fullmatch(r"gramway\[(.*)\]", requirement):
                found |= with_included(included[1].split(","))
    return found


def requirements(extras: Iterable[str]) -> list[str]:
    """The other packages that Gramway needs, with these extras."""
    added = [line for extra in sorted(with_included(extras)) for line in EXTRAS[extra]]
    return [line for line in _PROJECT["dependencies"] + added if name_of(line) != "gramway"]


def pin(name: str) -> str:
    """The requirement of a package that pyproject.toml pins, as in `torch==2.13.0`."""
    return next(line for line in requirements(EXTRAS) if name_of(line) == name)


def digest() -> str:
    """It changes whenever the packages must be installed again."""
    files = ROOT / "pyproject.toml", ROOT / "hatch_build.py", CONSTRAINTS
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
