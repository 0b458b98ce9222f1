"""Install Gramway outside the checkout, in one environment that starts empty."""

import json
import re
import shutil
import sys
from importlib import metadata

import httpx
import pytest

from installer import llamacpp, project
from tests.conftest import Stack
from tests.support import processes
from tests.support.processes import ROOT, process, run, until

SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
STATIC = ROOT / "gateway/gramway_gateway/playground/static"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a repository of this tree, a wheel of it, and an environment."""
    folder = tmp_path_factory.mktemp("install")
    clutter = shutil.ignore_patterns(".venv", ".git", ".*_cache", "__pycache__")
    clone = shutil.copytree(ROOT, folder / "repository", ignore=clutter)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *arguments, cwd=clone)
    run(sys.executable, "-m", "venv", folder / "venv")
    pip(folder, "wheel", "--no-deps", "--wheel-dir", folder, clone)
    yield folder
    shutil.rmtree(folder)


def pip(folder, *arguments):
    return run(folder / "venv/bin/pip", *arguments, cwd=folder)


def install(folder, *arguments):
    pip(folder, "install", "--no-compile", "--constraint", project.CONSTRAINTS, *arguments)


@pytest.fixture(scope="module")
def with_torch(folder):
    """Lends the tests' own torch to the environment, and tells pip that Triton is there."""
    (packages,) = folder.glob("venv/lib/python*/site-packages")
    torch = metadata.distribution("torch")
    for name in {file.parts[0] for file in torch.files} - {".."}:
        (packages / name).symlink_to(torch.locate_file(name))
    (triton := packages / "triton-0.dist-info").mkdir()
    (triton / "METADATA").write_text("Metadata-Version: 2.1\nName: triton\nVersion: 0\n")


def test_the_gateway_needs_no_runtime_and_passes_its_images_health_check(folder, scripted):
    install(folder, *folder.glob("*.whl"))
    assert not re.search(r"(?m)^(torch|xgrammar|numba|llama|mlx|[Dd]jango)", pip(folder, "freeze"))
    stage = (ROOT / "Dockerfile").read_text().partition(" AS gateway\n")[2].replace("\\\n", "")
    check, port = re.search(r"HEALTHCHECK .* CMD (.*)", stage)[1], processes.free_port()
    env = {"PATH": f"{folder}/venv/bin:/usr/bin:/bin", "GRAMWAY_PORT": str(port)}
    with pytest.raises(AssertionError, match="ConnectionRefusedError"):
        run("sh", "-c", check, env=env)
    command = [folder / "venv/bin/gramway", "gateway", "--redis", scripted.redis]
    with process(command, env=env, cwd=folder) as child:
        stack = Stack(f"http://127.0.0.1:{port}", child)
        until(lambda: stack.http.get("/ready").is_success)
        run("sh", "-c", check, env=env)
        assert stack.chat("say:ab").choices[0].message.content == "ab"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_up_answers_a_schema_and_serves_the_playground(folder, with_torch, source, tmp_path):
    (wheel,) = folder.glob("*.whl")
    # An older pip takes a git URL only with a host.
    url = {"wheel": wheel.as_uri(), "git": f"git+file://localhost{folder}/repository"}[source]
    pip(folder, "uninstall", "--yes", "gramway")
    assert llamacpp.wheel(), "Run `make check`, which builds llama.cpp for this test."
    install(folder, "--find-links", llamacpp.wheel_folder(), f"gramway[llamacpp] @ {url}")
    own = {"program": [folder / "venv/bin/gramway"], "cwd": tmp_path}
    with processes.up(tmp_path / "log", "--context", "512", **own) as (url, child):
        answer = Stack(url, child).chat("Is it on?", extra={"json_schema": SCHEMA})
        assert json.loads(answer.choices[0].message.content) in ({"ok": True}, {"ok": False})
        assert httpx.get(url).content == (STATIC / "index.html").read_bytes()
        for file in STATIC.iterdir():
            assert httpx.get(f"{url}/playground/{file.name}").content == file.read_bytes()
        for path in "playground/ace.js", "playground/swagger-ui-bundle.js", "docs/openapi.json":
            assert httpx.get(f"{url}/{path}").status_code == 200
