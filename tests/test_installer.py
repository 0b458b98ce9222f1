"""The installer that `make` runs. Each run of CI also uses it for a whole install."""

import asyncio
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import venv
from pathlib import Path

import pip
import psutil
import pytest
from packaging.requirements import Requirement

from gramway.cache import cache_room
from installer import advice, llamacpp, packages, project
from installer.advice import InstallError
from installer.steps import Progress
from tests.support.processes import ROOT, free_port, process, until


@pytest.fixture
def installer(tmp_path):
    """Starts the installer in an empty environment, with only the given package index."""
    venv.create(tmp_path / "venv", symlinks=True)
    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    (packages / "pip").symlink_to(Path(pip.__file__).parent)

    def start(extra, port, **settings):
        env = {
            "PATH": os.environ["PATH"],
            "GRAMWAY_CACHE": str(tmp_path / "cache"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"http://127.0.0.1:{port}",
            "PIP_RETRIES": "1",
            **settings,
        }
        command = [tmp_path / "venv/bin/python", "-m", "installer", extra]
        return process(command, env=env, stderr=subprocess.PIPE, text=True)

    return start


def test_each_requirement_has_a_tested_version_that_it_allows():
    lines = [line for line in project.CONSTRAINTS.read_text().splitlines() if line[0] != "#"]
    assert all(re.fullmatch(r"[a-z\d-]+==[\w.]+", line) for line in lines)  # No URL, and no +cpu.
    pins = dict(line.split("==") for line in lines)
    for line in project.requirements(project.EXTRAS) + packages.left_to_pip({"dev"}):
        wanted, name = Requirement(line), project.name_of(line)
        if name != "pip" and not name.startswith(("nvidia-", "cuda-")):
            assert name in pins, f"constraints.txt lacks {name}."
            assert wanted.specifier.contains(pins[name], prereleases=True), line


def test_pip_is_asked_for_what_xgrammar_and_torch_need_except_triton():
    names = set(map(project.name_of, packages.left_to_pip({"llamacpp"})))
    assert names >= {"litestar", "numba", "gguf", "apache-tvm-ffi", "sympy"}
    assert not names & {"triton", "xgrammar", "torch", "llama-cpp-python", "mlx", "pytest"}


def test_an_extra_brings_those_that_it_includes():
    assert project.with_included(["mlx-vision"]) == {"mlx-vision", "mlx", "engine"}


def test_the_wheel_is_built_again_for_other_flags_but_not_for_a_comment(monkeypatch, tmp_path):
    key = llamacpp.key.__wrapped__
    keys, cmake = [key()], llamacpp._BUILD_CMAKE.read_text()
    monkeypatch.setattr(llamacpp, "_BUILD_CMAKE", tmp_path / "build.cmake")
    (tmp_path / "build.cmake").write_text(f"# A comment.\n{cmake}")
    assert key() == keys[0]
    (tmp_path / "build.cmake").write_text(f"{cmake}set(GGML_BLAS ON)\n")
    keys.append(key())
    for name, value in ("CMAKE_ARGS", "-DGGML_RPC=ON"), ("CXXFLAGS", "-g"), ("CXX", "c++ -DOTHER"):
        monkeypatch.setenv(name, value)
        keys.append(key())
    assert len(set(keys)) == 5


@pytest.mark.parametrize("setting", ["HOME", "XDG_CACHE_HOME", "GRAMWAY_CACHE"])
def test_the_wheel_is_kept_in_gramways_cache(monkeypatch, tmp_path, setting):
    for name in "XDG_CACHE_HOME", "GRAMWAY_CACHE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(setting, str(tmp_path))
    assert llamacpp.cache_folder() == cache_room().folder


def test_a_missing_compiler_is_named_before_anything_is_fetched(installer, tmp_path):
    with installer("llamacpp", free_port(), CXX="no-such-compiler") as child:
        said = child.communicate()[1]
    assert child.returncode == 1
    assert f"`no-such-compiler` is missing. {advice.GET_A_COMPILER}" in said
    assert not (tmp_path / "venv/logs").exists()


def test_an_environment_that_was_copied_or_moved_is_refused(installer, tmp_path):
    def said(folder):
        command = [tmp_path / folder / "bin/python", "-m", "installer", "llamacpp"]
        env = {"GRAMWAY_CACHE": str(tmp_path / "cache"), "CXX": "no-such-compiler"}
        return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True).stderr

    assert "`no-such-compiler` is missing" in said("venv")
    (tmp_path / "link").symlink_to(tmp_path / "venv")
    assert "`no-such-compiler` is missing" in said("link")
    shutil.copytree(tmp_path / "venv", tmp_path / "copy", symlinks=True)
    assert f"Delete {tmp_path / 'copy'}." in said("copy")
    (tmp_path / "venv").rename(tmp_path / "moved")
    assert f"Delete {tmp_path / 'moved'}." in said("moved")


def test_an_index_that_is_down_is_named_and_mlx_needs_no_compiler(installer):
    with installer("mlx", free_port(), CXX="no-such-compiler") as child:
        said = child.communicate()[1]
    assert child.returncode == 1
    assert "The package index can't be reached." in said
    assert "Traceback" not in said


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_build_and_the_packages_that_run_side_by_side(installer, number):
    with (
        socket.create_server(("127.0.0.1", 0)) as index,  # It never answers.
        installer("llamacpp", index.getsockname()[1]) as child,
        index.accept()[0],
        index.accept()[0],
    ):
        commands = psutil.Process(child.pid).children(recursive=True)
        child.send_signal(number)
        assert "Run the same command again" in child.communicate()[1]
    assert len(commands) == 2
    assert not any(command.is_running() for command in commands)


def test_a_cancelled_command_leaves_no_child_that_ignores_the_interrupt(tmp_path, monkeypatch):
    monkeypatch.setattr("installer.steps.GRACE", 0.1)

    async def cancelled():
        with Progress(tmp_path).step("Sleeping", "log") as step:
            task = asyncio.create_task(step.run("sh", "-c", 'sleep 600 & echo "[$!/1] "; wait'))
            await asyncio.to_thread(until, lambda: step.detail)
            sleeper = psutil.Process(int(step.detail.split()[0]))
            task.cancel()
            await asyncio.wait([task])
        return sleeper

    sleeper = asyncio.run(cancelled())
    until(lambda: not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("LC_ALL=C cat Makefile > /dev/full", "The disk is full. Free some space"),
        ("echo 'FAILED: a.o'; echo 'int a = b;' | c++ -fsyntax-only -xc++ -", "did not compile"),
        ("echo 'c++: fatal error: Killed signal terminated program'; exit 1", "PARALLEL_LEVEL=1"),
    ],
)
def test_a_failed_command_gets_its_error_its_log_and_advice(tmp_path, script, expected):
    with pytest.raises(InstallError) as raised, Progress(tmp_path).step("Work", "work") as step:
        asyncio.run(step.run("sh", "-c", f"cd '{ROOT}'; {script}"))
    first, error, *_ = str(raised.value).splitlines()
    assert first == "Work failed:"
    assert error.strip() in (tmp_path / "work.log").read_text()
    assert str(tmp_path / "work.log") in str(raised.value)
    assert expected in str(raised.value)


def test_needs_on_one_disk_are_added_up(tmp_path):
    most = 0.6 * psutil.disk_usage(str(tmp_path)).free
    advice.require_room([(tmp_path / "not/yet", most)])
    with pytest.raises(InstallError, match=r"needs [\d.]+ GB on the disk of .* GRAMWAY_CACHE"):
        advice.require_room([(tmp_path / "not/yet", most), (tmp_path, most)])


def test_a_python_without_venv_is_told_what_to_install(tmp_path):
    (tmp_path / "ensurepip.py").write_text("raise ImportError")  # As on Debian.
    command = ["make", "-f", ROOT / "Makefile", "install", f"PYTHON={sys.executable}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert re.search(r"sudo apt install python[\d.]*-venv", done.stderr)
    assert not (tmp_path / ".venv").exists()
