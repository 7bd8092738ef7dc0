"""Python's switch interval is short only while it helps, and is then the program's again."""

import sys

import numpy as np
import pytest

from tests import videos
from tests.runtime.gpu import simulated
from tests.serve import jpegs
from trtx.runtime import gil
from trtx.serve import streaming


def interval():
    return round(sys.getswitchinterval(), 6)


@pytest.fixture(autouse=True)
def _programs_own():
    before = sys.getswitchinterval()
    sys.setswitchinterval(0.004)
    yield
    sys.setswitchinterval(before)


@pytest.fixture
def predictor(monkeypatch):
    with simulated.predictor(monkeypatch, simulated.HostDriver()) as made:
        yield made


def test_the_last_queue_to_close_restores_it(predictor):
    queues = [predictor.queue(), predictor.queue()]
    for queue in queues:
        queue.commit(np.zeros((24, 32, 3), np.uint8)).result()
    queues[0].close()
    assert interval() == gil.INTERVAL
    queues[1].close()
    assert interval() == 0.004


def test_an_interval_that_the_program_sets_is_kept():
    with gil.short_switch_interval():
        sys.setswitchinterval(0.002)
    assert interval() == 0.002
    sys.setswitchinterval(0.00005)
    with gil.short_switch_interval():
        assert interval() == 0.00005
    assert interval() == 0.00005


def test_a_run_shortens_it_for_videos_and_not_for_images(predictor, tmp_path):
    images = jpegs.write(tmp_path, {"a": jpegs.encoded(), "b": jpegs.encoded()})
    assert {interval() for _ in streaming.predict(predictor, images)} == {0.004}
    videos.write(video := tmp_path / "a.mp4", [videos.picture(index) for index in range(3)])
    assert {interval() for _ in streaming.predict(predictor, [video], decoder="cpu")} == {gil.INTERVAL}
    assert interval() == 0.004
