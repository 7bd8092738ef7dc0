import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import trtx
from tests import models
from trtx.serve import feeds, streaming


@pytest.fixture
def predictor(tmp_path):
    return trtx.load(trtx.build(models.hot_cell(tmp_path), backend="cpu", batch="1:4:4"))


@pytest.fixture
def decoded(monkeypatch):
    """File N is a frame that is red in column N % 10 + 1. This lists those that have been read."""
    frames = []

    def read(path, channels):
        frame, left = np.zeros((64, 96, 3), np.uint8), 8 * (int(path.stem) % 10 + 1)
        frame[16:24, left : left + 8, 2] = 255
        frames.append(weakref.ref(frame))
        return frame

    monkeypatch.setattr(feeds, "_DECODERS", 2)
    monkeypatch.setattr(feeds, "read_image", read)
    return frames


def paths(count):
    return [Path(f"{number}.png") for number in range(count)]


@pytest.mark.parametrize("keep_frames", [False, True])
def test_order_is_kept_and_memory_is_bounded(predictor, decoded, keep_frames):
    for number, outcome in enumerate(streaming.predict(predictor, paths(200), keep_frames=keep_frames)):
        assert outcome.source.stem == str(number)
        assert outcome.results[0].boxes[0, 0] == 8 * (number % 10) + 4
        assert (outcome.frame is not None) == keep_frames
        assert len(decoded) <= number + 64
        assert sum(frame() is not None for frame in list(decoded)) <= 32
    assert number == 199


def test_stopping_early_leaves_no_thread(predictor, decoded):
    outcomes = streaming.predict(predictor, paths(1000))
    before = set(threading.enumerate())
    next(outcomes)
    outcomes.close()
    assert len(decoded) <= 64
    assert not [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("trtx")]


def test_one_source_needs_no_queue(predictor, decoded, monkeypatch):
    monkeypatch.setattr(predictor, "_queue", None)
    assert [len(outcome.results[0]) for outcome in streaming.predict(predictor, paths(1))] == [1]
