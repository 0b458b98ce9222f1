"""What is written beside the main work, when its disk is full."""

import errno
import os
import sqlite3

import numba
import pytest

from gramway.cli.rows.output import replacing
from gramway.cli.rows.resume import opened
from gramway.disk import DiskFullError
from gramway.engine.choosing.compiling import INT, compiled
from gramway.tables.answer import Answer


def fill_up(*arguments):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_the_sampler_compiles_without_its_cache(monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "save", fill_up)
    assert compiled(INT)(lambda number: number + 1)(1) == 2
    assert "filled up" in caplog.text


def test_an_output_that_does_not_fit_leaves_the_earlier_one(tmp_path):
    (output := tmp_path / "out.csv").write_text("earlier")
    cause = r"filled up.* --output\. The answers are kept"
    with pytest.raises(DiskFullError, match=cause), replacing(output) as part:
        fill_up(part.write_text("half"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_resume_file_that_is_full_keeps_its_answers(tmp_path):
    def overfill():
        with opened(path) as resume:
            resume.keep(b"first", Answer("a"))
            resume._run("PRAGMA max_page_count = 1")
            resume.keep(b"second", Answer("a" * 100_000))

    path = tmp_path / "out.resume"
    with pytest.raises(DiskFullError, match=r"keep answers in .* --output"):
        overfill()
    assert sqlite3.connect(path).execute("SELECT key FROM answers").fetchall() == [(b"first",)]
