from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from tests import videos
from tests.tasks.test_drawing import info
from trtx import TrtxError
from trtx.serve.outcomes import Outcome
from trtx.serve.recording import Recording
from trtx.serve.video import Video
from trtx.serve.writers import Pictures
from trtx.tasks.detect import Detections
from trtx.tasks.drawing import colour
from trtx.tasks.image.frames import Moment
from trtx.tasks.image.yuv import YuvFrame, from_bgr

WIDE = Fraction(64, 45)  # a pixel of 16:9 PAL


@pytest.mark.parametrize("size", [(64, 96), (65, 97)])
@pytest.mark.parametrize("aspect", [Fraction(1), WIDE, 1 / WIDE])
def test_a_recording_keeps_the_shape_of_a_pixel(tmp_path, size, aspect):
    with closing(Recording(tmp_path / "a.mp4", Fraction(10), aspect)) as recording:
        recording.add(np.zeros((*size, 3), np.uint8), 0)
    assert videos.pixel_aspects(tmp_path / "a.mp4") == (aspect, aspect)


def test_a_recording_keeps_times_and_colours_and_plays_before_it_is_closed(tmp_path):
    path, times = tmp_path / "a.mp4", [index**2 / 100 for index in range(50)]
    with closing(Recording(path, Fraction(10))) as recording:
        for index, seconds in enumerate(times):
            recording.add(np.full((65, 97, 3) if index < 9 else (8, 8, 3), (40, 30, 200), np.uint8), seconds)
        assert len(videos.read(path)) >= 20
    frames = videos.read(path)
    assert [seconds for seconds, _ in frames] == pytest.approx(times)
    np.testing.assert_allclose([rgb for _, rgb in frames], np.full((50, 66, 98, 3), (200, 30, 40)), atol=6)


def test_a_full_disk():
    with (
        pytest.raises(TrtxError, match="cannot be written: No space"),
        closing(Recording(Path("/dev/full"), Fraction(10))) as recording,
    ):
        recording.add(videos.picture(0), 0)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", ["bt601", "bt709", "bt2020"])
def test_a_recording_has_its_source_s_colour_space(tmp_path, matrix, full_range):
    bgr, path = np.full((120, 200, 3), (40, 200, 30), np.uint8), tmp_path / "a.mp4"
    frame = YuvFrame.of(
        *np.moveaxis(from_bgr(bgr, matrix, full_range), 2, 0).copy(), matrix=matrix, full_range=full_range
    )
    with closing(Recording(path, Fraction(10))) as recording:
        recording.add(frame, 0, Detections(np.float32([[20, 40, 180, 90, 0.9, 0]]), info(["_" * 12])))
        recording.add(bgr, 0.1)
    (_, first), (_, second) = Video(path).frames()
    assert (first.matrix, first.full_range) == (matrix, full_range)
    np.testing.assert_allclose(second.to_bgr()[100:], bgr[100:], atol=6)
    np.testing.assert_allclose(first.to_bgr()[100:], bgr[100:], atol=6)
    np.testing.assert_allclose(np.median(first.to_bgr()[30:34, 24:70], (0, 1)), colour(0)[::-1], atol=20)


def test_videos_that_run_together_each_get_a_file(tmp_path):
    sources = [Path("one/a.mp4"), Path("two/a.mp4"), Path("one/a.mp4")]
    nothing = Detections(np.zeros((0, 6), np.float32), info())
    with closing(Pictures(tmp_path)) as pictures:
        for index in range(12):
            for number, source in enumerate(sources):
                frame, moment = (
                    np.full((32, 32, 3), 100 * number, np.uint8),
                    Moment(index, index / 10, Fraction(10)),
                )
                pictures.write(Outcome(source, [nothing], frame=frame, moment=moment))
        pictures.finish(sources[0])
        assert len(videos.read(tmp_path / "a.mp4")) == 12
    for number, name in enumerate(["a.mp4", "a-2.mp4", "a-3.mp4"]):
        shades = [rgb.mean() for _, rgb in videos.read(tmp_path / name)]
        assert shades == pytest.approx([100 * number] * 12, abs=4)
