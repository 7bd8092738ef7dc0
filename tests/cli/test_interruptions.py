"""Commands that are stopped or killed, or run out of room or memory."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import safetensors.numpy
import torch

import trtx
from tests import models, videos
from tests.networks import for_tensorrt
from trtx.cli import main, run
from trtx.formats import files
from trtx.nvidia.plugins import compiler
from trtx.serve import writers

# A write past this size is refused, as on a full disk; or, with the signal's default, it kills the writer.
LIMITED = """
import resource, signal, sys
from trtx.cli import main
sys.dont_write_bytecode = True
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[1]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
sys.exit(main(sys.argv[2:]))
"""


def commands(folder, seed):
    """Each writes into `out`, and what it writes depends on the seed."""
    out, config = folder / "out", models.detector(folder, seed=seed)
    safetensors.numpy.save_file({"a.weight": np.full((40, 40), seed, np.float32)}, folder / "a.safetensors")
    engine = for_tensorrt(trtx.build(config, backend="cpu")).save(folder / "a.engine")
    return {
        "wts": ["wts", folder / "a.safetensors", "-o", out / "a.wts"],
        "build": ["build", config, "--backend", "cpu", "-o", out / "a.engine"],
        "export": ["export", "triton", engine.path, "-o", out],
    }


def limited(words, action):
    command = [sys.executable, "-c", LIMITED, action, *words]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def contents(folder, glob="*"):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob(glob)}


@pytest.mark.parametrize("command", ["wts", "build", "export"])
def test_the_old_files_stay_whole(command, tmp_path):
    assert main(list(map(str, commands(tmp_path, 1)[command]))) == 0
    before, words = contents(tmp_path / "out"), commands(tmp_path, 2)[command]
    full = limited(words, "SIG_IGN")
    assert (full.returncode, "enough free space" in full.stderr) == (2, True), full.stderr
    assert contents(tmp_path / "out") == before
    assert limited(words, "SIG_DFL").returncode == -signal.SIGXFSZ
    assert contents(tmp_path / "out", "[!.]*") == before
    assert main(list(map(str, words))) == 0
    assert contents(tmp_path / "out", "[!.]*") != before


def test_a_first_export_that_fails_leaves_no_empty_model(tmp_path):
    assert limited(commands(tmp_path, 1)["export"], "SIG_IGN").returncode == 2
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_timings_that_cannot_be_kept_do_not_cost_the_engine(rtx, tmp_path, caplog):
    (tmp_path / "timings.lock").mkdir()
    assert trtx.build(models.hot_cell(tmp_path), target="sm_89", timing_cache=tmp_path / "timings").plan
    assert "timings were not kept" in caplog.text


@pytest.mark.skipif(not compiler.find_nvcc(), reason="no nvcc")
def test_a_plugin_with_no_room_to_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTX_CACHE", str(tmp_path))
    full = limited(["plugin", "build", "--target", "sm_89", "--tensorrt", "10", "-o", tmp_path], "SIG_IGN")
    assert (full.returncode, "enough free space" in full.stderr) == (2, True), full.stderr


def test_two_builds_may_fill_one_cache_entry_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTX_CACHE", str(tmp_path))
    path = files.cache_path("plugins", "the same source", suffix=".so")
    with files.replacing(path) as (slower,):
        slower.write(b"slo")
        slower.flush()
        assert not path.exists()
        files.write_bytes(path, b"quicker")
        assert path.read_bytes() == b"quicker"
        slower.write(b"wer")
    assert contents(path.parent) == {path: b"slower"}


@pytest.fixture
def running(tmp_path):
    """The words of a run over 40 pictures."""
    engine = trtx.build(models.hot_cell(tmp_path), tmp_path / "hot.engine", backend="cpu")
    for index in range(40):
        cv2.imwrite(str(tmp_path / f"{index}.png"), videos.picture(index % 8)[..., ::-1])
    return ["run", str(engine.path), str(tmp_path / "*.png")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize(("step", "images"), [("_append", 1), ("_copy_list", 40)])
def test_a_signal_in_the_midst_of_writing_keeps_whole_results(
    running, tmp_path, monkeypatch, request, number, step, images
):
    usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    previous = signal.signal(number, usual)  # the tests may be run in the background, or under nohup
    request.addfinalizer(lambda: signal.signal(number, previous))
    write = getattr(writers, step)

    def signalled(*arguments):
        assert callable(signal.getsignal(number))
        signal.raise_signal(number)
        write(*arguments)

    monkeypatch.setattr(writers, step, signalled)
    assert main([*running, "--coco", str(tmp_path / "found.json")]) == 130
    found = json.loads((tmp_path / "found.json").read_text())
    assert (len(found["images"]), len(found["annotations"])) == (images, images)
    assert signal.getsignal(number) == usual


@pytest.mark.parametrize("repeats", [1, 4], ids=["at the end", "on the way"])
def test_a_full_disk_keeps_the_older_coco_file(running, tmp_path, repeats):
    flags = ["--coco", str(tmp_path / "out/found.json")]
    assert main([*running, *flags, "--conf", "1"]) == 0
    before = contents(tmp_path / "out")
    full = limited([*running, *running[-1:] * (repeats - 1), *flags], "SIG_IGN")
    assert (full.returncode, "Traceback" in full.stderr) == (2, False), full.stderr
    assert "found.json: cannot be written" in full.stderr
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("options", [[], ["-u"]], ids=["buffered", "unbuffered"])
def test_a_full_disk_under_standard_output(options):
    command = [sys.executable, *options, "-m", "trtx", "--help"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
        assert subprocess.run(command, stdout=full, stderr=full).returncode == 2
    assert (done.returncode, done.stderr.splitlines()[:-1]) == (
        2,
        ["standard output: cannot be written: No space left on device"],
    )


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: bytes(1 << 60), "not enough memory"),
        (lambda: np.empty(1 << 60, np.uint8), "not enough memory"),
        (lambda: torch.empty(1 << 60, dtype=torch.uint8), "not enough memory"),
        (lambda: cv2.resize(np.zeros((2, 2), np.uint8), (1 << 30, 1 << 30)), "not enough memory"),
        (lambda: Path("/dev/full").write_text("a"), "enough free space"),
    ],
    ids=["Python", "NumPy", "PyTorch", "OpenCV", "any file"],
)
def test_what_the_machine_refuses_is_a_message(monkeypatch, capsys, fail, message):
    monkeypatch.setattr(run, "run", lambda _: fail())
    assert main(["run", "a.engine", "a.jpg"]) == 2
    assert message in capsys.readouterr().err
