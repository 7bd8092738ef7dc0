import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trtx
from tests import models
from trtx.runtime.cpu import CpuBackend
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.frames import region


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    return trtx.load(
        trtx.build(models.detector(tmp_path_factory.mktemp("model")), backend="cpu", batch="1:2:4")
    )


@pytest.fixture(scope="module")
def frames():
    random = np.random.default_rng(0)
    return [random.integers(0, 256, (40 + 9 * index, 90, 3), np.uint8) for index in range(6)]


class Gate:
    """Holds the network back, so that a test decides when the queue drains."""

    def __init__(self):
        self.entered, self.opened, self.batches = threading.Event(), threading.Event(), []


@pytest.fixture
def gate(monkeypatch):
    held, infer = Gate(), CpuBackend.infer

    def gated(backend, inputs):
        held.batches.append(len(inputs["images"]))
        held.entered.set()
        assert held.opened.wait(20)
        return infer(backend, inputs)

    monkeypatch.setattr(CpuBackend, "infer", gated)
    yield held
    held.opened.set()


def filled(batches, gate, frames):
    """One frame in the worker's hands, and four in the only other buffer."""
    first = batches.commit(frames[0])
    assert gate.entered.wait(20)
    return [first, *batches.commits(frames[1:5])]


def assert_same(result, expected):
    assert len(result) == len(expected) > 0
    np.testing.assert_allclose(result.boxes, expected.boxes, atol=1e-3)


def test_eight_threads_get_what_each_frame_gives_alone(predictor, frames):
    alone = [predictor(frame) for frame in frames]
    with predictor.queue() as batches, ThreadPoolExecutor(8) as pool:
        committed = list(pool.map(lambda index: batches.commit(frames[index % 6]), range(120)))
    for index, future in enumerate(committed):
        assert_same(future.result(0), alone[index % 6])


def test_what_waits_is_run_as_one_batch(predictor, frames, gate):
    with predictor.queue(streams=1, buffers=2) as batches:
        filled(batches, gate, frames)
        gate.opened.set()
    assert gate.batches == [1, 4]


def test_a_full_queue_refuses_times_out_or_waits(predictor, frames, gate):
    with predictor.queue(streams=1, buffers=2) as batches, ThreadPoolExecutor(1) as pool:
        filled(batches, gate, frames)
        for timeout in (0, 0.02):
            with pytest.raises(queue.Full, match="full"):
                batches.commit(frames[5], timeout=timeout)
        assert isinstance(batches.commits(frames[:1], timeout=0)[0].exception(), queue.Full)
        patient = pool.submit(batches.commit, frames[5])
        assert not patient.done()
        gate.opened.set()
        assert_same(patient.result(20).result(20), predictor(frames[5]))


def test_an_array_may_be_reused_once_committed(predictor, frames, gate):
    with predictor.queue() as batches:
        future = batches.commit(scratch := frames[0].copy())
        scratch[...] = 0
        gate.opened.set()
    assert_same(future.result(), predictor(frames[0]))


def test_a_bad_frame_fails_only_its_own_future(predictor, frames, tmp_path):
    class OnDevice:
        @property
        def __cuda_array_interface__(self):
            return {"shape": (4, 4, 3), "typestr": "|u1", "data": (0, False)}

    with predictor.queue() as batches:
        first, *bad, last = batches.commits(
            [frames[0], tmp_path / "absent.jpg", np.zeros(3), None, OnDevice(), frames[1]]
        )
    assert [type(future.exception()) for future in bad] == [trtx.TrtxError] * 4
    assert_same(first.result(), predictor(frames[0]))
    assert_same(last.result(), predictor(frames[1]))


def test_a_group_spans_batches_and_a_refused_frame_fails_only_its_own_place(predictor, frames, caplog):
    picture, refused = predictor._upload(frames[5]), DeviceFrame(0, (4, 4), (12, 3, 1), None, None)
    given = [*frames, region(picture, 5, 10, 60, 70)]
    with caplog.at_level("DEBUG", "trtx"), predictor.queue(streams=1, buffers=1) as batches:
        outcomes = batches._commit_all([*given[:2], refused, *given[2:]]).result(20)
    assert "cannot read a CUDA array" in str(outcomes.pop(2))
    for outcome, frame in zip(outcomes, given, strict=True):
        assert_same(outcome, predictor(frame))
    assert "the queue ran 7 frames" in caplog.text


def test_a_failed_batch_does_not_stop_the_queue(predictor, frames, monkeypatch):
    with predictor.queue(streams=1, buffers=1) as batches:
        with monkeypatch.context() as patch:
            patch.setattr(CpuBackend, "infer", None)
            assert isinstance(batches.commit(frames[0]).exception(20), TypeError)
        assert_same(batches.commit(frames[0]).result(20), predictor(frames[0]))


def test_closing_with_cancel_settles_every_future(predictor, frames, gate):
    batches = predictor.queue(streams=1, buffers=2)
    running, *waiting = filled(batches, gate, frames)
    waiting[-1].add_done_callback(lambda _: gate.opened.set())
    batches.close(cancel=True)
    assert len(running.result(0)) > 0
    assert all(future.cancelled() for future in waiting)
    with pytest.raises(trtx.TrtxError, match="closed"):
        batches.commit(frames[0])


def test_thresholds_belong_to_each_frame(predictor, frames):
    with predictor.queue() as batches:
        strict, lax = batches.commit(frames[0], conf=1), batches.commit(frames[0], conf=0.01)
    assert len(strict.result()) == 0
    assert_same(lax.result(), predictor(frames[0], conf=0.01))


def test_futures_are_awaitable(predictor, frames):
    async def gather(batches):
        return [await batches.commit(frames[0]), *await asyncio.gather(*batches.commits(frames[1:3]))]

    with predictor.queue() as batches:
        for result, frame in zip(asyncio.run(gather(batches)), frames, strict=False):
            assert_same(result, predictor(frame))


@pytest.mark.parametrize(("streams", "buffers"), [(1, 1), (2, 2)])
def test_callbacks_may_commit_more_than_the_queue_holds_and_wait(predictor, frames, gate, streams, buffers):
    batches, counts = predictor.queue(streams=streams, buffers=buffers), queue.SimpleQueue()

    def crop(_):
        counts.put([len(future.result(20)) for future in batches.commits(frames * 2, timeout=20)])

    for index in range(streams):
        batches.commit(frames[index]).add_done_callback(crop)
    gate.opened.set()
    expected = [len(predictor(frame)) for frame in frames] * 2
    assert [counts.get(timeout=30) for _ in range(streams)] == [expected] * streams
    batches.close()


def test_slow_callbacks_hold_producers_back_and_closing_waits_for_them(predictor, frames, gate):
    release, called = threading.Event(), []
    with predictor.queue(streams=1, buffers=1) as batches:
        committed = 0
        with pytest.raises(queue.Full):
            while committed < 10:
                gate.opened.clear()
                future = batches.commit(frames[0], timeout=0.2)
                future.add_done_callback(lambda _: called.append(release.wait(20)))
                committed += 1
                gate.opened.set()
                future.result(20)
        release.set()
    assert called == [True] * committed


def test_a_callback_may_fail_or_close_the_queue(predictor, frames, gate, caplog):
    with predictor.queue(streams=1) as batches:
        future = batches.commit(frames[0])
        future.add_done_callback(lambda _: 1 / 0)
        future.add_done_callback(lambda _: batches.close())
        gate.opened.set()
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((9, 9, 3), np.uint8),
        np.zeros((9, 9), np.uint8),
        "a.jpg",
        Path("a.jpg"),
        Image.new("L", (9, 9)),
    ],
    ids=["colour", "grey", "text", "path", "pil"],
)
def test_one_image_is_not_several(predictor, image):
    with predictor.queue() as batches:
        for call in (predictor.batch, batches.commits):
            with pytest.raises(trtx.TrtxError, match=r"(?s)one image.*put it in a list"):
                call(image)


def test_stacked_images_are_several(predictor, frames):
    stack = np.stack([frames[0]] * 2)
    assert len(predictor.batch(stack)) == len(predictor.batch(stack[..., 0])) == 2


def test_a_truncated_pil_image_fails_only_its_own_future(predictor, frames, tmp_path):
    Image.fromarray(frames[0]).save(path := tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[:-500])
    with predictor.queue() as batches, Image.open(path) as cut:
        bad, good = batches.commits([cut, frames[0]])
    with pytest.raises(trtx.TrtxError, match=r"cut\.jpg.*cut short"):
        bad.result()
    assert_same(good.result(), predictor(frames[0]))
