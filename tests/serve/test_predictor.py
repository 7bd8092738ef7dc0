"""`predictor.stream`: many sources at once, live ones that are lost, and tracks."""

import gc
import itertools
import pickle
import subprocess
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import pytest

import trtx
from tests import mediamtx, models, videos
from trtx import TrtxError
from trtx.formats.catalog import ROOT
from trtx.serve import streaming, video_feed
from trtx.serve.video import Video


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    return trtx.build(models.hot_cell(folder), folder / "hot.engine", backend="cpu", batch="1:4:4")


@pytest.fixture
def predictor(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(video_feed, "FIRST_PAUSE", 0.05)
    monkeypatch.setattr(video_feed, "LONGEST_PAUSE", 0.2)
    return trtx.load(engine)


def clip(name, count, first=0):
    return str(videos.write(name, [videos.picture(first + index) for index in range(count)]))


def by_source(items):
    found = defaultdict(list)
    for item in items:
        found[item.source].append((item.frame, item.result.boxes.tolist()))
    return found


def expected(count, first=0):
    return [(index, [videos.box(first + index)]) for index in range(count)]


def feed_threads():
    return [thread for thread in threading.enumerate() if thread.name == "trtx-feed"]


def test_images_and_frames_come_in_turn(predictor):
    cv2.imwrite("a.png", videos.picture(3)[..., ::-1])
    items = list(predictor.stream([Path("a.png"), clip("b.mp4", 3), "*.png"]))
    moments = [("a.png", None, None), *(("b.mp4", n, n / 10) for n in range(3)), ("a.png", None, None)]
    assert [(item.source, item.frame, item.time) for item in items] == moments
    assert [item.result.boxes.tolist() for item in items] == [[videos.box(n)] for n in (3, 0, 1, 2, 3)]
    assert items[0].result.plot().shape == (64, 96, 3)
    with pytest.raises(TrtxError, match="images=True"):
        _ = items[1].image


@pytest.mark.parametrize("options", [{"conf": 1.0}, {"classes": [0]}])
def test_a_stream_has_its_own_thresholds(predictor, options):
    cv2.imwrite("a.png", videos.picture(3)[..., ::-1])
    np.save("a.npy", np.float32(videos.picture(3).transpose(2, 0, 1)[None] / 255))
    for name in ("a.png", "a.npy", clip("a.mp4", 1)):
        assert [len(item.result) for item in predictor.stream(name, **options)] == [0]
        assert [len(item.result) for item in predictor.stream(name)] == [1]


def test_the_pixels_are_kept_on_request(predictor):
    for item in predictor.stream(clip("a.mp4", 3), images=True):
        np.testing.assert_array_equal(item.image[..., 2] > 128, videos.picture(item.frame)[..., 0] > 128)
        assert (item.result.plot() != item.image).any()
    assert item.frame == 2


def test_a_result_keeps_the_requested_pixels_without_its_item_and_pickles_without_them(predictor):
    results = [item.result for item in predictor.stream(clip("a.mp4", 3), images=True)]
    gc.collect()
    assert [result[:1].plot().shape for result in results] == [(64, 96, 3)] * 3
    with pytest.raises(TrtxError, match="does not keep its image"):
        pickle.loads(pickle.dumps(results[0])).plot()


@pytest.mark.parametrize("limit", [2, 16])
def test_together_each_keeps_its_order(predictor, monkeypatch, limit):
    monkeypatch.setattr(streaming, "MAX_FILES", limit)
    names, items = [clip(f"{n}.mp4", 41 + n, first=n) for n in range(4)], []
    for item in predictor.stream(names, together=True):
        items.append(item)
        assert len(feed_threads()) <= limit
    assert by_source(items) == {name: expected(41 + n, n) for n, name in enumerate(names)}
    assert len(list(itertools.groupby(item.source for item in items))) > 4


def test_a_failure_is_raised_or_handed_over(predictor):
    Path("bad.mp4").write_text("no video")
    names, errors = [clip("a.mp4", 2), "bad.mp4", "none/*.jpg", clip("b.mp4", 2)], []
    with pytest.raises(TrtxError, match="matches no images"):
        predictor.stream(names)
    with pytest.raises(TrtxError, match=r"bad\.mp4: is not a video"):
        list(predictor.stream(names[:2]))
    found = by_source(predictor.stream(names, together=True, on_error=errors.append))
    assert found == {"a.mp4": expected(2), "b.mp4": expected(2)}
    assert [str(error.place) for error in errors] == ["none/*.jpg", "bad.mp4"]


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (videos.picture(0), {}, "ndarray is not a path"),
        ([b"JFIF"], {}, "bytes is not a path"),
        ("a.mp4", {"retry": -1}, "retry is -1"),
        ("a.jpg", {"track": True}, "no source is one"),
    ],
    ids=["pixels", "bytes", "retry", "track"],
)
def test_bad_arguments(predictor, sources, options, message):
    with pytest.raises(TrtxError, match=message):
        list(predictor.stream(sources, **options))


def test_a_slow_reader_holds_the_run_back(predictor, monkeypatch):
    real_frames, read = Video.frames, []

    def frames(video):
        for item in real_frames(video):
            read.append(None)
            yield item

    monkeypatch.setattr(Video, "frames", frames)
    items = predictor.stream([clip("a.mp4", 200)] * 3, together=True)
    next(items)
    time.sleep(0.5)
    assert len(read) <= 3 * 16
    items.close()
    assert len(read) <= 3 * 16
    assert not feed_threads()


def test_closing_the_predictor_ends_its_streams(predictor):
    items = predictor.stream(clip("a.mp4", 100))
    next(items)
    predictor.close()
    with pytest.raises(TrtxError, match=r"^the predictor is closed"):
        list(items)


@pytest.mark.slow
def test_a_program_may_end_in_the_midst_of_a_stream(predictor, engine):
    code = "import sys, trtx; s = trtx.load(sys.argv[1]).stream(sys.argv[2:], together=True); next(s)"
    words = [sys.executable, "-c", code, engine.path, *[Path(clip("a.mp4", 100)).absolute()] * 2]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


def test_each_video_has_its_own_tracks(predictor):
    pytest.importorskip("trackers")
    pictures = [videos.picture(index) for index in range(9)]
    for index, picture in enumerate(pictures[3:]):  # a second object, which is the better one by turns
        picture[48:56, 8:16, 0] = 255 if index % 2 else 150
        picture[16:24] //= 255
        picture[16:24] *= 200
    videos.write("a.mp4", pictures)
    tracks = defaultdict(list)
    for item in predictor.stream(["a.mp4", clip("b.mp4", 9)], together=True, track=True):
        for box, track in zip(item.result.boxes.tolist(), item.result.tracks.tolist(), strict=True):
            tracks[item.source, box[1]].append(track)
    (first,), (second,) = set(tracks["a.mp4", 16][1:]), set(tracks["a.mp4", 48][1:])
    assert 0 <= first < second
    assert tracks == {
        ("a.mp4", 16): [-1] + [first] * 8,
        ("a.mp4", 48): [-1] + [second] * 5,
        ("b.mp4", 16): [-1] + [first] * 8,
    }


@pytest.fixture
def servers(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    with mediamtx.Server(tmp_path / "a") as one, mediamtx.Server(tmp_path / "b") as other:
        yield one, other


def test_a_camera_that_drops_comes_back_while_the_other_goes_on(predictor, servers, caplog):
    (steady, flaky), errors, seen = servers, [], defaultdict(list)
    items = predictor.stream([steady.url(), flaky.url()], retry=0.1, on_error=errors.append)

    def read(server, count, until=lambda: True):
        deadline, wanted = time.monotonic() + 60, len(seen[server.url()]) + count
        while len(seen[server.url()]) < wanted or not until():
            item = next(items)
            seen[item.source].append((item.frame, item.time))
            assert len(item.result) == 1 and time.monotonic() < deadline

    read(flaky, 3)
    flaky.stop()
    read(steady, 25, until=lambda: errors)  # for longer than `retry`, which counts only once nothing plays
    flaky.start()
    read(flaky, 3)
    assert [(str(error.place), error.cause[:9]) for error in errors] == [(flaky.url(), "broke off")]
    assert f"{flaky.url()}: is back" in caplog.text
    assert all((np.diff(moments, axis=0) > 0).all() for moments in seen.values())
    steady.stop()
    flaky.stop()
    list(items)
    assert sum("did not come back in 0.1 s" in error.cause for error in errors) == 2


def test_a_camera_that_starts_late_joins_the_others(predictor, servers):
    (late, steady), errors = servers, []
    late.stop()
    with pytest.raises(TrtxError, match="Connection refused"):
        list(predictor.stream(late.url()))
    items = predictor.stream([late.url(), steady.url()], on_error=errors.append)
    assert {item.source for item in itertools.islice(items, 5)} == {steady.url()}
    late.start()
    assert late.url() in (item.source for item in itertools.islice(items, 3000))
    items.close()
    assert [error.cause for error in errors] == ["cannot be opened: Connection refused"]


def test_a_lone_camera_is_tried_again_with_growing_pauses(predictor, tmp_path, monkeypatch, caplog):
    real_wait, pauses = threading.Event.wait, []

    def wait(event, timeout=None):
        if threading.current_thread().name == "trtx-feed" and timeout:
            pauses.append(timeout)
            if len(pauses) == 4:
                server.start()
        return real_wait(event, timeout)

    monkeypatch.setattr(threading.Event, "wait", wait)
    with mediamtx.Server(tmp_path) as server:
        items = predictor.stream(server.url())
        next(itertools.islice(items, 2, None))
        server.stop()
        while "is back" not in caplog.text:
            next(items)
        items.close()
    assert pauses[:4] == [0.05, 0.1, 0.2, 0.2]
    assert caplog.text.count("broke off") == 1


@pytest.mark.gpu
@pytest.mark.parametrize("decoder", ["cpu", "auto"])
def test_videos_together_equal_each_alone_on_the_gpu(tensorrt, tmp_path, decoder):
    pictures = [videos.picture(index).repeat(4, 0).repeat(4, 1) for index in range(60)]
    names = [str(videos.write(tmp_path / f"{n}.mp4", pictures[n : 50 + 2 * n])) for n in range(5)]
    config = models.hot_cell(tmp_path)
    with trtx.load(trtx.build(config, batch="1:16:16", opt_level=0)) as predictor:
        alone = by_source(item for name in names for item in predictor.stream(name, decoder=decoder))
        together = by_source(predictor.stream(names, together=True, decoder=decoder))
    for n, name in enumerate(names):
        right = [(index, [[4 * x for x in videos.box(n + index)]]) for index in range(50 + n)]
        for way, found in (("alone", alone[name]), ("together", together[name])):
            assert [(index, np.round(boxes).tolist()) for index, boxes in found] == right, f"{name}, {way}"
