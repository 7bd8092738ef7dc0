import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from trtx.errors import TrtxError
from trtx.formats.catalog import ROOT
from trtx.formats.files import beside
from trtx.weights import Metadata, read, reader, write

CLEAN = "3\na.weight 3 3f800000 00000000 c0200000\nempty 0\nb/c 1 3e800000\n"
ARRAYS = {"a.weight": np.array([[1, 0, -2.5]]), "empty": np.zeros(0), "b/c": np.array(0.25)}
METADATA = Metadata(
    shapes={"a.weight": (1, 3)}, labels=("chat", "猫"), task="pose", params={"keypoints": [5, 2]}
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.weights"


def refusal(path):
    with pytest.raises(TrtxError) as caught:
        read(path)
    assert caught.value.hints
    return str(caught.value)


def test_writes_tensorrtx_text(path):
    write(path, ARRAYS)
    assert path.read_text() == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(" ", "  "),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n", " \n\n"),
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("3f8", "3F8").replace("c02", "C02"),
        "3\nb/c 1 0X3E800000\nempty 0 \na.weight 3 0x3f800000 0x0 0xc0200000",
    ],
)
def test_dialects_give_the_same_weights(path, text):
    write(path, ARRAYS)
    digest = read(path).digest
    path.write_bytes(text.encode())
    weights = read(path)
    assert {name: array.tolist() for name, array in weights.arrays.items()} == {
        "a.weight": [1, 0, -2.5],
        "empty": [],
        "b/c": [0.25],
    }
    assert all(array.dtype == np.float32 for array in weights.arrays.values())
    assert (weights.digest, weights.facts) == (digest, Metadata())


@pytest.mark.parametrize("spell", ["{:08x}".format, hex])
def test_every_bit_survives_any_piece_boundary(path, monkeypatch, spell):
    random = np.random.default_rng(0)
    bits = random.integers(0, 0x7F000000, 200) >> random.integers(0, 32, 200)
    path.write_text(f"2\na 200 {' '.join(map(spell, bits))}\r\nb 200  {' '.join(map(spell, bits))} \n")
    for piece in range(16, 60):
        monkeypatch.setattr(reader, "PIECE", piece)
        assert [array.view(np.uint32).tolist() for array in read(path).arrays.values()] == [bits.tolist()] * 2


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (b"", 1, "empty"),
        (b"2\na 1 3f800000\n", 1, "says 2 entries, but the file has 1"),
        (b"1\na 0\nb 0\n", 1, "says 1 entries, but the file has 2"),
        (b"1\n\na 2 3f800000\n", 3, "holds 1 values"),
        (b"1\na 1 3f800000 3f800000\n", 2, "holds 2 values"),
        (b"1\na 999999999999999 3f800000\n", 2, "holds 1 values"),
        (b"1\na 2 3f800000", 2, "truncated"),
        (b"1\na 1 0x3f80", 2, "truncated"),
        (b"2\na 0\nb.wei", 3, "truncated"),
        (b"2\na 0\na 0\n", 3, "duplicate of the entry on line 2"),
        (b"1\na 1 3f80000g\n", 2, "'3f80000g'"),
        (b"1\na 2 3f8000 003f800000\n", 2, "'3f8000'"),
        (b"1\na 1 0.125000\n", 2, "'0.125000'"),
        (b"1\na 64\n", 2, "no values"),
        (b"1\na -1\n", 2, "expected a name, a count"),
        (b"3\na 1 7fc00000\nb 0\nc 1 ff800000\n", 2, "NaN or infinity in a (line 2), c (line 4)"),
        (b"PK\x03\x04\x00", 1, "is a checkpoint"),
        (b"version https://git-lfs.github.com/spec/v1\n", 1, "Git LFS"),
        (CLEAN.replace("\n", "\r").encode(), 1, "carriage returns"),
        (CLEAN.encode("utf-16"), 1, "UTF-16"),
    ],
)
def test_refusals_name_the_line(path, text, line, cause):
    path.write_bytes(text)
    message = refusal(path)
    assert message.startswith(f"{path}:{line}: ")
    assert cause in message


def test_no_truncation_passes(path):
    for length in range(len(CLEAN) - 1):
        path.write_text(CLEAN[:length])
        assert refusal(path).startswith(f"{path}:")


def test_missing_file_says_how_to_make_one(path):
    assert "python tools/gen_wts.py" in refusal(path)


def test_facts_come_and_go_with_their_weights(path):
    write(path, ARRAYS, METADATA)
    path.write_bytes(CLEAN.replace("\n", "\r\n").encode())
    assert read(path).facts == METADATA
    write(path, ARRAYS)
    assert read(path).facts == Metadata()


def test_sidecar_of_other_weights_is_ignored_aloud(path, caplog):
    write(path, ARRAYS, METADATA)
    path.write_text(CLEAN.replace("3e8", "3f8"))
    assert read(path).facts == Metadata()
    assert "describes other weights" in caplog.text


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"version": 3}, "version 3"), ({"task": "fly"}, "task"), ({"shapes": {"b/c": [2]}}, "shape [2]")],
)
def test_bad_sidecar(path, change, cause):
    write(path, ARRAYS, METADATA)
    beside(path).write_text(json.dumps(json.loads(beside(path).read_bytes()) | change))
    assert refusal(path).startswith(f"{beside(path)}: ")
    assert cause in refusal(path)


def test_refused_write_keeps_the_old_file(path):
    write(path, ARRAYS, METADATA)
    with pytest.raises(TrtxError, match="'a b'"):
        write(path, {"a b": np.ones(1)})
    assert read(path).facts == METADATA


def test_one_large_tensor_streams(path):
    array = np.arange(1_000_000, dtype=np.float32)
    tracemalloc.start()
    write(path, {"a": array}, Metadata())
    writing = tracemalloc.get_traced_memory()[1]
    weights = read(path)
    reading = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(weights.arrays["a"], array)
    assert writing < array.nbytes / 2
    assert reading < array.nbytes * 1.5


def test_needs_no_torch():
    code = "import sys, trtx.weights; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "False\n"


def test_paths_may_be_text(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write("~/a.wts", {"w": np.arange(3)}, Metadata(labels=("cat",)))
    found = read(str(tmp_path / "a.wts"))
    assert (found.path, found.facts.labels) == (tmp_path / "a.wts", ("cat",))
    assert found.arrays["w"].tolist() == [0, 1, 2]
    with pytest.raises(TrtxError, match="no such weight file"):
        read("~/absent.wts")


def test_importing_trtx_is_enough_to_reach_it(tmp_path):
    (tmp_path / "a.wts").write_text(CLEAN)
    script = "import sys, trtx; print(len(trtx.weights.read(sys.argv[1]).arrays))"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.wts"], text=True) == "3\n"
