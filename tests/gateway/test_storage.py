"""The gateway's files, on a disk that is full."""

import errno
import os
from types import SimpleNamespace

import pytest

from gramway.errors import GramwayError
from gramway_gateway.storage import Storage


def test_a_full_disk_is_named_in_the_log_and_no_part_of_a_file_is_left(tmp_path, caplog):
    storage = Storage(SimpleNamespace(files=str(tmp_path), file_lifetime=60))

    def write():
        with storage.writing("name") as file:
            file.write(b"half")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(GramwayError, match="is full") as raised:
        write()
    assert str(tmp_path) not in raised.value.message
    assert f"{tmp_path} filled up" in caplog.text
    assert not list(tmp_path.glob("*/*"))
