"""A full disk, and what a killed download or conversion leaves."""

import errno
import os
import re
import shutil
from pathlib import Path

import huggingface_hub
import pytest
from filelock import FileLock

from gramway import disk
from gramway.disk import DiskFullError, Room
from gramway.errors import SetupError
from gramway.models.files import missing_shards
from gramway.models.sources import find
from gramway_llamacpp import convert
from gramway_llamacpp.resolve import resolve
from tests.cli.test_models import gramway, listed

FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture
def set_free(monkeypatch):
    usage = shutil.disk_usage(".")
    return lambda size: monkeypatch.setattr(
        shutil, "disk_usage", lambda _: usage._replace(free=size)
    )


def failing(error):
    def fail(*arguments, **options):
        raise error

    return fail


def test_folders_on_one_disk_must_fit_together(tmp_path, set_free):
    rooms = Room(tmp_path / "a/b", "A", 2 * 10**9), Room(tmp_path, "--b", 10**9)
    set_free(3 * 10**9)
    disk.require("work", *rooms)
    set_free(25 * 10**8)
    with pytest.raises(DiskFullError) as raised:
        disk.require("work", *rooms)
    assert str(raised.value) == (
        f"There is no room to work: the disk of {tmp_path}/a/b and {tmp_path} has 2.5 GB free. "
        "It needs 3.0 GB. Make room, or move it with A or --b."
    )


def test_a_disk_that_gives_no_size_is_not_taken_for_full(tmp_path, monkeypatch):
    usage = shutil.disk_usage(".")._replace(total=0, used=0, free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    disk.require("work", Room(tmp_path, "A", 10**9))


def test_a_new_revision_needs_no_room_for_the_files_that_it_keeps(hub, sentencepiece, set_free):
    shutil.copytree(sentencepiece[0], hub.folder("a/b"))
    with hub:
        converted = resolve("a/b")
        # As it is once another program has fetched one file of a later revision.
        (hub.cache / "models--a--b/refs/main").write_text("f" * 40)
        set_free(0)
        assert resolve("a/b") == converted


def test_a_folder_of_the_users_is_not_taken_for_a_leftover(sentencepiece, own_cache):
    (checkpoint := own_cache / "models/my-model/tmp-checkpoint-500").mkdir(parents=True)
    resolve(str(sentencepiece[0]))
    assert checkpoint.exists()


def test_another_fault_is_not_blamed_on_the_disk(tmp_path):
    with pytest.raises(KeyError), disk.scratch_folder("work", Room(tmp_path, "A"), tmp_path):
        raise KeyError
    assert not list(tmp_path.iterdir())


def test_a_conversion_is_refused_unless_both_its_files_fit(sentencepiece, set_free):
    name = str(sentencepiece[0])
    needed = sum(resolve(f"{name}:{kind}").stat().st_size for kind in ("F32", "Q4_0"))
    gramway("models", "remove", f"{name}:Q4_0")
    set_free(int(needed * 0.9))
    with pytest.raises(DiskFullError, match=r"convert .* It needs .* with GRAMWAY_CACHE"):
        resolve(f"{name}:Q4_0")
    set_free(int(needed * 1.1))
    assert resolve(f"{name}:Q4_0").is_file()
    set_free(0)
    assert resolve(f"{name}:Q4_0").is_file()


def test_nothing_is_downloaded_that_could_not_be_converted(hub, sentencepiece, set_free):
    shutil.copytree(sentencepiece[0], hub.folder("a/b"))
    set_free(sum(file.stat().st_size for file in sentencepiece[0].iterdir()) + 1000)
    with hub, pytest.raises(DiskFullError, match=r"download and convert a/b.*HF_H.* or GRAMWAY_C"):
        resolve("a/b")
    assert hub.downloaded() == []


def test_a_disk_that_fills_up_halfway_is_named(hub, sentencepiece, own_cache, monkeypatch):
    hub.add("a/b", {"m.gguf": b"x"})
    monkeypatch.setattr(huggingface_hub.file_download, "http_get", failing(FULL))
    with hub, pytest.raises(DiskFullError, match=f"download a/b.*{re.escape(str(hub.cache))}"):
        find("a/b").fetch(["m.gguf"])
    # llama.cpp doesn't say why it failed, so only a trial write shows it.
    monkeypatch.setattr(convert, "quantize", failing(SetupError("basic_ios::clear")))
    monkeypatch.setattr(disk.tempfile, "TemporaryFile", failing(FULL))
    with pytest.raises(DiskFullError, match=f"{re.escape(str(own_cache))} filled up"):
        resolve(str(sentencepiece[0]))
    assert not list(own_cache.glob("models/*/tmp*"))


def test_an_image_encoder_is_not_left_out_for_lack_of_room(sentencepiece, monkeypatch):
    monkeypatch.setattr(convert.upstream, "has_image_encoder", lambda *_: True)
    monkeypatch.setattr(convert.upstream, "write_projector", failing(FULL))
    said = gramway("models", "pull", sentencepiece[0], "--backend", "llamacpp", status=1)
    assert "no room to convert the image encoder" in said


@pytest.mark.parametrize(
    ("fetched", "lacking"),
    [
        (["config.json"], "its weights"),
        (["mmproj-F16.gguf"], "its weights"),
        (["m-00002-of-00002.gguf"], "m-00001-of-00002.gguf"),
        (["model.safetensors", "config.json"], "tokenizer.json"),
    ],
)
def test_half_a_download_is_called_that_offline(hub, fetched, lacking):
    files = ["config.json", "tokenizer.json", "model.safetensors", "mmproj-F16.gguf"]
    files += ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]
    hub.add("a/b", {file: file.encode() for file in files})
    with hub:
        find("a/b").fetch(fetched)
        hub.down = True
        with pytest.raises(SetupError, match=rf"a/b is unfinished: it lacks {lacking}\. .*404"):
            resolve("a/b")


def test_offline_a_whole_file_is_used_and_another_is_not_said_to_be_absent(hub):
    files = ["m-Q4_0.gguf", "m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"]
    hub.add("a/b", {file: file.encode() for file in files})
    with hub:
        find("a/b").fetch(files[:2])
        hub.down = True
        assert resolve("a/b").name == files[0]
        with pytest.raises(SetupError, match=r"It has: Q4_0\. That is only what has been downl"):
            resolve("a/b:Q8_0")


def test_shards_may_count_from_zero():
    assert missing_shards(f"model-0000{n}-of-00002.safetensors" for n in range(3)) == []
    assert missing_shards(f"model-0000{n}-of-00002.safetensors" for n in range(2)) == []


def test_only_abandoned_partial_downloads_are_cleared(hub):
    hub.add("a/b", {"m-Q8_0.gguf": b"x"})
    with hub:
        blob = (find("a/b").fetch(["m-Q8_0.gguf"]) / "m-Q8_0.gguf").resolve()
        kept = ["held.0a1b2c3d", "resumable", "fresh.0a1b2c3d"]
        for name in (*kept, "dead.0a1b2c3d", blob.name):
            (path := blob.with_name(f"{name}.incomplete")).write_bytes(bytes(400_000))
            if not name.startswith("fresh"):
                os.utime(path, (0, 0))
        assert re.search(r"a/b:unfinished +partial files +2 MB", gramway("models"))
        with FileLock(hub.cache / ".locks/models--a--b/held.lock"):
            resolve("a/b")
            assert {path.stem for path in blob.parent.glob("*.incomplete")} == set(kept)
            assert "still writing" in gramway("models", "remove", "a/b:unfinished", status=1)
        gramway("models", "remove", "a/b:unfinished")
        assert listed() == ["a/b:Q8_0"]


def test_a_killed_conversion_is_cleared_and_a_running_one_is_not(hub, sentencepiece):
    name = str(sentencepiece[0])
    converted = resolve(name)
    (scratch := converted.with_name("tmpabcd1234")).mkdir()
    Path(scratch, "written.gguf").write_bytes(b"half")
    with hub, FileLock(converted.with_name("tiny-Q4_0.lock")):
        resolve(name)
        assert listed() == [f"{name}:Q8_0", f"{name}:unfinished"]
    assert resolve(name) == converted
    assert not scratch.exists()
