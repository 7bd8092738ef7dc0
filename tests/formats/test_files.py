import errno
import os

import pytest

from trtx import TrtxError
from trtx.formats import files


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(OSError(errno.ENOSPC, "No space left"), TrtxError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_old_files_and_no_drafts(tmp_path, failure, seen):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(seen), files.replacing(tmp_path / "a", tmp_path / "b") as (first, _):
        first.write(b"new")
        raise failure
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"old"}


def test_folders_are_made_and_the_longest_name_works(tmp_path):
    path = tmp_path / "new folder" / ("x" * 255)
    files.write_bytes(path, b"new")
    assert path.read_bytes() == b"new"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "is a folder"),
        ("pipe", "a device or a pipe"),
        ("file/a", "cannot be written"),
        ("x" * 300, "too long"),
    ],
    ids=["folder", "pipe", "under a file", "long"],
)
def test_what_is_no_file_is_not_replaced(tmp_path, name, message):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").touch()
    with pytest.raises(TrtxError, match=message):
        files.write_bytes(tmp_path / name, b"new")
    assert (tmp_path / "pipe").is_fifo()


def test_text(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("caf\u00e9", encoding="utf-8-sig")
    assert files.read_text(path, 8) == "caf\u00e9"
    with pytest.raises(TrtxError, match="limit of 7 bytes"):
        files.read_text(path, 7)
    path.write_text("caf\u00e9", encoding="utf-16")
    with pytest.raises(TrtxError, match="save it as UTF-8"):
        files.read_text(path, 100)


def test_cache_paths_depend_on_their_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTX_CACHE", str(tmp_path))
    paths = {
        files.cache_path("kind", *key, suffix=".so") for key in [("a", "b"), ("ab",), ("../a",), ("ab",)]
    }
    assert len(paths) == 3
    assert {path.parent for path in paths} == {tmp_path / "kind"}
