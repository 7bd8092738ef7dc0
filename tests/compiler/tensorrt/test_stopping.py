"""Ctrl-C during a real TensorRT build, and builds that meet a timing cache which TensorRT rejects."""

import logging
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import trtx
from tests import models
from trtx.compiler.tensorrt import progress, timing_cache
from trtx.nvidia import nvinfer
from trtx.nvidia.cuda import interrupts

# `trtx build`, which sends itself a signal when TensorRT first logs during the build.
INTERRUPTED_BUILD = """
import logging, os, sys, time
from trtx import cli
from trtx.compiler.tensorrt import plan

def interrupt(record):
    log.removeFilter(interrupt)
    os.kill(os.getpid(), int(sys.argv[1]))
    time.sleep(1)

def optimise(*arguments, real=plan.optimise):
    log.setLevel(1)
    log.addFilter(interrupt)
    return real(*arguments)

log = logging.getLogger("trtx.tensorrt")
log.propagate = False
plan.optimise = optimise
sys.exit(cli.main(sys.argv[2:]))
"""


def assert_stops(folder, number, *flags, prelude=""):
    engine = folder / "hot.engine"
    words = [int(number), "build", models.hot_cell(folder), "-o", engine, "--opt-level", 0, *flags]
    done = subprocess.run(
        [sys.executable, "-c", prelude + INTERRUPTED_BUILD, *map(str, words)],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        timeout=200,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    assert done.returncode == 130, done.stderr
    assert "Traceback" not in done.stderr
    assert not engine.exists()


def test_ctrl_c_stops_a_build(rtx, tmp_path):
    assert_stops(tmp_path, signal.SIGINT, "--target", "sm_89")


def test_sigterm_stops_a_build_that_does_not_return_in_time(rtx, tmp_path):
    impatient = "from trtx.nvidia.cuda import interrupts; interrupts._GRACE = 0"
    assert_stops(tmp_path, signal.SIGTERM, "--target", "sm_89", prelude=impatient)


@pytest.mark.gpu
def test_ctrl_c_stops_a_build_on_the_gpu(tensorrt, tmp_path):
    assert_stops(tmp_path, signal.SIGINT, "--decode", "layers")


def test_the_progress_monitor_cancels_a_build(rtx, tmp_path, monkeypatch):
    def cancelled(bar, real=progress._monitor):
        monitor, cancel = real(bar)
        cancel()
        return monitor, cancel

    monkeypatch.setattr(progress, "_monitor", cancelled)
    with pytest.raises(trtx.TrtxError, match="could not build"):
        trtx.build(models.hot_cell(tmp_path), target="sm_89", opt_level=0)


def test_a_call_that_cannot_be_cancelled_is_left_running():
    """That is every build on TensorRT 8.6. Any handler that raises will do, as the one for SIGTERM does."""
    release = threading.Event()

    def call():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        release.wait()

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            interrupts.interruptible(call)
        assert len(interrupts._abandoned) == 1
    finally:
        signal.signal(signal.SIGUSR1, before)
        release.set()
    for thread in threading.enumerate():
        if thread.name == "trtx-tensorrt":
            thread.join()
    assert not interrupts._abandoned


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_only_our_own_rejected_timing_cache_is_dropped(rtx, tmp_path, monkeypatch):
    monkeypatch.setenv("TRTX_CACHE", str(tmp_path))
    builder = nvinfer.create_builder()
    ours, theirs = timing_cache.default_path("a GPU"), tmp_path / "theirs.cache"
    ours.parent.mkdir()
    for path in (ours, theirs):
        path.write_bytes(b"stale")
    timing_cache.attach(builder.create_builder_config(), ours)
    with pytest.raises(trtx.TrtxError, match="is not a timing cache"):
        timing_cache.attach(builder.create_builder_config(), theirs)
    assert (ours.exists(), theirs.read_bytes()) == (False, b"stale")


def test_an_engine_is_not_taken_for_a_timing_cache(rtx, tmp_path):
    settings = {"target": "sm_89", "opt_level": 0, "decode": "layers"}
    engine = trtx.build(models.hot_cell(tmp_path), tmp_path / "a.engine", **settings)
    with pytest.raises(trtx.TrtxError, match="is an engine"):
        trtx.build(models.hot_cell(tmp_path), timing_cache=engine.path, **settings)
    assert engine.path.read_bytes() == engine.plan


@pytest.mark.gpu
def test_a_rejected_default_timing_cache_is_started_afresh(tensorrt, tmp_path, monkeypatch, caplog):
    if tensorrt.version.rtx:
        pytest.skip("TensorRT-RTX times nothing")
    monkeypatch.setenv("TRTX_CACHE", str(tmp_path / "cache"))
    path = timing_cache.default_path(tensorrt.driver.gpu)
    path.parent.mkdir(parents=True)
    path.write_bytes(b"not a cache" * 10)
    with caplog.at_level(logging.INFO, "trtx"):
        assert trtx.build(models.hot_cell(tmp_path), opt_level=0, decode="layers").plan
    assert "afresh" in caplog.text
    assert b"not a cache" not in path.read_bytes()
