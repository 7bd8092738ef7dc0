import itertools
import json
import signal
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from tests import mediamtx, models, videos
from trtx.formats.catalog import ROOT
from trtx.serve.video import Video

PICTURES = [videos.picture(index) for index in range(40)]


@pytest.fixture(autouse=True)
def engine(trtx, tmp_path):
    trtx("build --batch 1:4:4 --set labels=[other,red]", models.hot_cell(tmp_path))


def test_videos_among_images(trtx):
    name = "12:30 \u732b.MOV"
    videos.write(name, [np.rot90(picture) for picture in PICTURES], shown={"degrees": -90}, format="mov")
    Path("a.ppm").write_bytes(b"P6 96 64 255 " + PICTURES[3].tobytes())
    ran = trtx("run hot.engine --json --save out --yolo labels *.MOV a.ppm", name)
    lines = [json.loads(line) for line in ran.out.splitlines()]
    moments = [(name, index, index / 10) for index in range(40)]
    assert [(line["source"], line.get("frame"), line.get("time")) for line in lines] == [
        *moments,
        ("a.ppm", None, None),
        *moments,
    ]
    boxes = [found["box"] for line in lines[:41] for found in line["detections"]]
    assert boxes == [videos.box(index) for index in (*range(40), 3)]
    assert "0/40" in ran.err
    for saved in ("12:30 \u732b.mp4", "12:30 \u732b-2.mp4"):
        frames = videos.read(Path("out", saved))
        assert [seconds for seconds, _ in frames] == pytest.approx(np.arange(40) / 10)
        assert frames[0][1].shape == (64, 96, 3)
        assert frames[5][1][8:14, 44:60].mean() > 40  # the caption
    assert Path("labels/12:30 \u732b_000039.txt").read_text() == "1 0.875 0.3125 0.166667 0.125\n"


def test_videos_together_are_tracked_and_saved_apart(trtx):
    pytest.importorskip("trackers")
    counts = {"a/clip.mp4": 40, "b/clip.mp4": 33}
    for name, count in counts.items():
        Path(name).parent.mkdir()
        videos.write(name, PICTURES[:count])
    ran = trtx("run hot.engine */clip.mp4 --together --track --json --save out")
    lines = [json.loads(line) for line in ran.out.splitlines()]
    assert len(list(itertools.groupby(line["source"] for line in lines))) > 2
    for name, count in counts.items():
        found = [line["detections"][0] for line in lines if line["source"] == name]
        assert [one["box"] for one in found] == [videos.box(index) for index in range(count)]
        # Every ten frames the cell jumps back to the start, and is a new object.
        assert [one["track"] for one in found] == [n // 10 if n % 10 else None for n in range(count)]
    assert sorted(len(videos.read(path)) for path in Path("out").iterdir()) == [33, 40]


def test_only_objects_are_tracked(trtx, tmp_path):
    trtx("build", models.classifier(tmp_path), "-o", "classes.engine")
    assert "finds none" in trtx("run classes.engine a.mp4 --track --save out", status=2).err
    assert not Path("out").exists()


@pytest.mark.parametrize(("degrees", "shown"), [(0, Fraction(16, 9)), (90, Fraction(9, 16))])
def test_an_anamorphic_video_is_saved_with_its_aspect(trtx, degrees, shown):
    videos.write("wide.mov", PICTURES[:3], aspect=Fraction(32, 27), shown={"degrees": degrees})
    trtx("run hot.engine wide.mov --save out")
    height, width, _ = videos.read("out/wide.mp4")[0][1].shape
    assert [aspect * Fraction(width, height) for aspect in videos.pixel_aspects("out/wide.mp4")] == [
        shown
    ] * 2


def test_a_cut_video_is_named_after_its_frames_have_run(trtx):
    path = videos.write(Path("cut.mkv"), [models.frame(seed=seed) for seed in range(40)])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    ran = trtx("run hot.engine cut.mkv --save out", status=1)
    assert "cut.mkv: is cut short" in ran.err
    assert 10 < ran.out.count("cut.mkv, frame") == len(videos.read("out/cut.mp4"))


def test_a_stream_s_password_is_never_shown(trtx):
    data = videos.write(Path("a.h264"), PICTURES).read_bytes()
    with videos.serving(lambda: [data], [("Content-Length", len(data))]) as server:
        ran = trtx(
            f"run hot.engine http://me:secret@{server}/../live http://me:secret@{server}/missing "
            "--json --save out --coco out/coco.json",
            status=1,
        )
    last = json.loads(ran.out.splitlines()[-1])
    assert (last["source"], last["frame"]) == (f"http://{server}/../live", 39)
    assert f"http://{server}/missing: cannot be opened: Server returned 404" in ran.err
    saved = sorted(path.name for path in Path("out").iterdir())
    assert saved == [f"127-0-0-1-{server.split(':')[1]}-live.mp4", "coco.json"]
    assert "secret" not in ran.out + ran.err + Path("out/coco.json").read_text()


def test_a_dropped_rtsp_connection_fails_and_keeps_what_has_run(trtx, tmp_path, monkeypatch):
    real_frames = Video.frames

    def frames(video):
        for count, item in enumerate(real_frames(video)):
            yield item
            if count == 3:
                server.stop()

    monkeypatch.setattr(Video, "frames", frames)
    with mediamtx.Server(tmp_path) as server:
        ran = trtx("run hot.engine --json --save out --retry 0", server.url(), status=1)
    assert f"{server.url()}: broke off" in ran.err
    (saved,) = Path("out").iterdir()
    assert len(videos.read(saved)) == ran.out.count('"label": "red"') >= 4


def test_ctrl_c_leaves_a_playable_video_and_whole_results(tmp_path):
    data = videos.write(Path("a.ts"), PICTURES * 2).read_bytes()

    def endless():
        for start in itertools.cycle(range(0, len(data), 188)):
            time.sleep(0.002)
            yield data[start : start + 188]

    with videos.serving(endless) as server:
        flags = ["--json", "--save", tmp_path / "out", "--coco", tmp_path / "coco.json"]
        with subprocess.Popen(
            [sys.executable, "-m", "trtx", "run", tmp_path / "hot.engine", f"http://{server}/live", *flags],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        ) as process:
            lines = list(itertools.islice(process.stdout, 30))
            process.send_signal(signal.SIGINT)
            lines += process.stdout
    assert process.returncode == 130
    (saved,) = Path("out").iterdir()
    assert len(videos.read(saved)) - len(lines) in (0, 1)
    assert len(json.loads(Path("coco.json").read_text())["images"]) - len(lines) in (0, 1)
