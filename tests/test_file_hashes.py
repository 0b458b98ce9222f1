"""A kept hash is used only while its file is unchanged."""

import os
from hashlib import sha256

import pytest

from gramway import file_hashes
from gramway.file_hashes import file_hash
from tests.support.processes import until


@pytest.fixture
def weights(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAMWAY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(file_hashes, "LARGE", 3)
    monkeypatch.setattr(file_hashes, "SETTLED", -1)
    (tmp_path / "weights").write_bytes(b"one")
    return tmp_path / "weights"


def test_a_large_file_is_read_once(weights, monkeypatch):
    first = file_hash(weights)
    monkeypatch.delattr(file_hashes, "_read")
    assert file_hash(weights) == first == sha256(b"one").digest()


def test_a_change_that_keeps_the_size_and_the_date_is_noticed(weights):
    file_hash(weights)
    before = weights.stat()

    def rewritten():
        weights.write_bytes(b"two")
        os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
        return weights.stat().st_ctime_ns != before.st_ctime_ns

    until(rewritten)
    assert file_hash(weights) == sha256(b"two").digest()


def test_the_hash_of_a_file_that_was_just_written_is_not_kept(weights, monkeypatch, tmp_path):
    monkeypatch.setattr(file_hashes, "SETTLED", 3600)
    assert file_hash(weights) == sha256(b"one").digest()
    assert not list(tmp_path.glob("cache/hashes/*"))


def test_a_record_that_was_cut_short_or_a_cache_that_cant_be_written_does_no_harm(
    weights, monkeypatch, tmp_path
):
    expected = file_hash(weights)
    (record,) = tmp_path.glob("cache/hashes/*")
    whole = record.read_text()
    for length in range(len(whole)):
        record.write_text(whole[:length])
        assert file_hash(weights) == expected
    monkeypatch.setenv("GRAMWAY_CACHE", str(weights))  # A file, so no folder can be made in it.
    assert file_hash(weights) == expected
