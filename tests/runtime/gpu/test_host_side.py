"""Lanes, staging and the queue over them, with no GPU."""

import gc
import sys
import threading
import weakref
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import trtx
from tests.runtime.gpu import simulated
from trtx.runtime.backend import copy_rows
from trtx.runtime.futures import Future
from trtx.runtime.sizing import Sizing
from trtx.runtime.usage import Span, Usage
from trtx.tasks.image.frames import region
from trtx.tasks.image.yuv import YuvFrame
from trtx.tasks.nms import Suppression


def flat(value, size=(24, 32)):
    return np.full((*size, 3), value, np.uint8)


def values(results):
    return [int(result.boxes[0, 0]) for result in results]


@pytest.fixture
def host():
    return simulated.HostDriver()


@pytest.fixture
def predictor(monkeypatch, host):
    with simulated.predictor(monkeypatch, host) as made:
        yield made


@pytest.fixture
def gate(monkeypatch, predictor):
    """Holds each batch on the device until it is opened."""
    held = SimpleNamespace(entered=threading.Semaphore(0), opened=threading.Event())

    def launch(pipeline, frames):
        held.entered.release()
        assert held.opened.wait(20)
        simulated.first_pixels(pipeline, frames)

    monkeypatch.setattr(simulated.pipeline.Pipeline, "_launch", launch)
    yield held
    held.opened.set()


def test_frames_and_groups_from_many_threads_get_their_own_results(predictor):
    def produce(seed):
        wanted = list(range(seed, 250, 8))
        frames = [flat(value, (20 + value, 40)) for value in wanted]
        if seed % 2:
            return values(queue._commit_all(frames).result(20)) == wanted
        return values(future.result(20) for future in queue.commits(frames)) == wanted

    with predictor.queue() as queue, ThreadPoolExecutor(8) as pool:
        assert all(pool.map(produce, list(range(8)) * 4))
    assert queue._usage.frames == 1000


@pytest.mark.parametrize("size", [(24, 32), (96, 96)])  # of the larger, only some rows are copied
def test_like_arrays_from_many_threads_get_their_own_results(monkeypatch, host, size):
    def produce(seed):
        wanted = list(range(seed, 250, 8))
        committed = [queue.commit(flat(value, size if value % 23 else (10, 32))) for value in wanted]
        assert not futures.wait(committed[:: seed + 1], 20).not_done
        return values(future.result(20) for future in committed) == wanted

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with (
            simulated.predictor(monkeypatch, host, batch=8) as predictor,
            predictor.queue() as queue,
            ThreadPoolExecutor(8) as pool,
        ):
            assert all(pool.map(produce, list(range(8)) * 4))
    finally:
        sys.setswitchinterval(interval)
    assert queue._usage.frames == 1000


@pytest.mark.parametrize("size", [(24, 32), (96, 32)])
def test_vacancies_hold_what_reserving_each_place_would(predictor, size):
    settings, frames = predictor.manifest.postprocess, [flat(value, size) for value in (1, 2, 3)]
    offered, reserved = predictor._backend.lane(), predictor._backend.lane()
    for frame in frames:
        reserved.reserve(frame, settings)()
    offered.reserve(frames[0], settings)()
    _, rows, targets, _ = offered.vacancies()
    assert len(targets) == 3
    for index in 1, 2:
        copy_rows(frames[index], rows, targets[index])
    for count in 1, 2:  # as after an interrupt
        offered.occupy(count)
    step = simulated.staging._FRAME.size
    for lane in offered, reserved:
        lane.reserve(flat(4, (10, 32)), settings)()
        assert lane.full
    structs = [lane.staging._host[: 4 * step].reshape(4, step)[:, 8:] for lane in (offered, reserved)]
    np.testing.assert_array_equal(*structs)
    assert values(offered.run()) == values(reserved.run()) == [1, 2, 3, 4]


def test_a_pinned_frame_and_a_frame_with_options_take_no_vacancy(predictor, gate):
    pinned = predictor.empty_frame(24, 32)
    with predictor._queue(prepared=False) as queue:
        queue.commit(flat(0))
        assert gate.entered.acquire(timeout=20)
        committed = [queue.commit(flat(1)), queue.commit(pinned)]
        pinned[...] = 2  # shows only if it is read in place
        committed += queue.commits([flat(3)] * 2)
        committed += [queue.commit(flat(4), conf=0.5), queue.commit(flat(5))]
        assert [settings.conf for _, settings in queue._batches[-1].lane._slots] == [0.5, 0.25]
        gate.opened.set()
        assert values(future.result(20) for future in committed) == [1, 2, 3, 3, 4, 5]


def test_a_future_is_whole_and_wakes_all_who_wait():
    future = Future()
    assert all(hasattr(future, name) for name in vars(futures.Future()))
    with pytest.raises(futures.TimeoutError):
        future.result(0.001)
    with ThreadPoolExecutor(3) as pool:
        waits = [pool.submit(future.result, 20) for _ in range(2)] + [pool.submit(futures.wait, [future], 20)]
        assert not futures.wait(waits, 0.02).done
        future.set_result(5)
        assert [each.result(10) for each in waits] == [5, 5, ({future}, set())]


def test_a_full_batch_is_queued_behind_the_running_one_and_a_partial_one_waits(predictor, gate):
    with predictor._queue(1, 4, prepared=False) as queue:
        first = queue.commit(flat(0))
        assert gate.entered.acquire(timeout=20)
        second = queue.commits([flat(1)] * 3)
        assert not gate.entered.acquire(timeout=0.05)
        second += queue.commits([flat(2)] * 4)
        assert gate.entered.acquire(timeout=20)
        gate.opened.set()
        assert values(future.result(20) for future in [first, *second]) == [0, 1, 1, 1, 2, 2, 2, 2]
    assert (queue._usage.sizes, queue._usage.blanks) == ({1: 1, 4: 1, 3: 1}, 1)


def test_staging_grows_once_to_hold_a_whole_batch_of_large_frames(predictor, host):
    frames = [flat(value, (50, 50)) for value in range(41)]
    with predictor.queue(streams=1, buffers=1) as queue:
        host.allocated.clear()
        assert values(queue._commit_all(frames).result(20)) == list(range(41))
    assert queue._usage.sizes == {1: 1, 4: 10}
    assert len(host.allocated) == 1


def test_frames_still_run_when_staging_cannot_grow(predictor, host, monkeypatch):
    def refuse(size):
        raise trtx.TrtxError("out of memory")

    with predictor.queue(streams=1, buffers=1) as queue:
        monkeypatch.setattr(host, "pin", refuse)
        *fitting, huge, last = queue._commit_all(
            [flat(1, (50, 50)), flat(2, (50, 50)), flat(3, (30, 3000)), flat(4)]
        ).result(20)
    assert values([*fitting, last]) == [1, 2, 4]
    assert isinstance(huge, trtx.TrtxError)


def test_a_batch_waits_once_for_each_stream_and_a_failed_wait_fails_its_frames(predictor, host, monkeypatch):
    frames = [replace(predictor._upload(flat(value)), stream=7 + value % 2) for value in range(4)]
    with predictor.queue() as queue:
        assert values(queue._commit_all(frames).result(20)) == [0, 1, 2, 3]
        assert host.waits == [7, 8]
        monkeypatch.setattr(host, "wait_for_producer", lambda handle: 1 / (handle - 8))
        outcomes = queue._commit_all(frames).result(20)
    assert values(outcomes[::2]) == [0, 2]
    assert [type(error) for error in outcomes[1::2]] == [ZeroDivisionError] * 2


def test_closing_with_cancel_cancels_a_group_that_waits(predictor, gate):
    queue = predictor._queue(1, 2, prepared=False)
    assert queue._commit_all([]).result(0) == []
    group = queue._commit_all([flat(0)] * 5)
    assert gate.entered.acquire(timeout=20)
    group.add_done_callback(lambda _: gate.opened.set())
    queue.close(cancel=True)
    assert group.cancelled()


def test_regions_share_one_upload_whose_memory_is_reused_only_after_them(predictor, host):
    picture = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    parts = [region(whole, 7, 9, 20, 30) for whole in [predictor._upload(picture[::-1])]]
    parts.append(region(parts[0].upright(3), 0, 0, 5, 5))
    other = predictor._upload(flat(0, (60, 80)))
    found = [result.boxes[0, :3].tolist() for result in predictor.batch(parts)]
    assert found == [picture[::-1][7, 9].tolist(), picture[::-1][26, 38].tolist()]
    pointer = other.pointer
    del other
    yuv = YuvFrame.of(*(picture[..., plane] for plane in range(3)))
    converted = predictor._upload(yuv)
    assert converted.pointer == pointer
    np.testing.assert_array_equal(predictor(converted).boxes[0, :3], yuv.to_bgr()[0, 0])
    for outside in (0, 0, 61, 80), (-1, 0, 5, 5), (3, 3, 0, 5), (0, 76, 5, 5):
        with pytest.raises(trtx.TrtxError, match="no region of 80x60"):
            region(picture, *outside)


def test_closing_a_predictor_runs_its_queues_dry_and_frees_its_memory(predictor):
    found, queue = predictor(flat(5)), predictor.queue()
    future = queue.commit(flat(6))
    held = [weakref.ref(each) for each in (predictor._backend, predictor._lane.staging)]
    gc.disable()
    try:
        predictor.close()
        assert [each() for each in held] == [None, None]
    finally:
        gc.enable()
    assert values([found, future.result(0)]) == [5, 6]
    for call in (predictor, queue.commit, lambda _: predictor.queue()):
        with pytest.raises(trtx.TrtxError, match="closed"):
            call(flat(0))


def test_rows_are_copied_out_whether_there_are_none_or_the_most(host):
    suppression = Suppression(host, (2, 9, 6), 0, max_objects=2)
    written = np.asarray(suppression._results).reshape(2, 13)
    written[:] = [[0] + [9] * 12, [2, *range(12)]]
    none, most = suppression.rows(0), suppression.rows(1)
    written[:] = 0
    assert none.shape == (0, 6)
    assert most.flags.writeable
    np.testing.assert_array_equal(most, np.arange(12).reshape(2, 6))


def test_batches_are_padded_by_less_than_half():
    sizing = Sizing(simulated.manifest(40, 32))
    padded = {frames: sizing.shape(frames, (32, 32), True)[0] for frames in range(1, 41)}
    assert sorted(set(padded.values())) == [1, 2, 4, 8, 12, 16, 24, 32, 40]
    assert all(frames <= size < 1.5 * frames for frames, size in padded.items() if frames > 5)


def test_time_that_batches_share_is_busy_once():
    usage = Usage()
    for span in Span(4, 4, 1, 3), Span(3, 4, 2, 4), Span(4, 4, 5, 6):
        usage.add(span)
    assert usage.to_json() == {"batches_by_size": {3: 1, 4: 2}, "blanks": 1, "busy_share": 0.8}
    assert str(usage) == "11 frames and 1 blanks, busy for 4.000 of 5.000 s; batches: 2 of 4, 1 of 3"
