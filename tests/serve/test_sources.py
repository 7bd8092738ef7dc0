import os
from pathlib import Path

import pytest

from trtx import TrtxError
from trtx.formats import finding
from trtx.serve import sources

IMAGES = ["in/a.JPG", "in/b/c.png", "in/b/\u732b.jpeg", "in/d [1].tiff"]


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [*IMAGES, "in/notes.txt", "in/x.npy", "in/._a.JPG", "in/.cache/e.jpg", "none/a.txt"]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("in", IMAGES),
        ("i*", IMAGES),
        ("in/**", [*IMAGES, "in/x.npy"]),
        ("**/*.png", ["in/b/c.png"]),
        ("in/d [1].tiff", ["in/d [1].tiff"]),
        ("in/notes.txt", ["in/notes.txt"]),
        ("gone.jpg", ["gone.jpg"]),
    ],
)
def test_find(name, found):
    assert finding.find(name) == list(map(Path, found))


@pytest.mark.parametrize(("name", "message"), [("none", "holds no"), ("in/*.txt", "matches no")])
def test_finding_nothing(name, message):
    with pytest.raises(TrtxError, match=message):
        finding.find(name)


def test_results_are_not_searched():
    assert finding.find("in", outside=Path("in/b")) == [Path(IMAGES[0]), Path(IMAGES[3])]


@pytest.mark.parametrize("pattern", ["in/**/*", "in/**", "in/*", "**/*.*[gGf]", "i*"])
def test_a_glob_does_not_reach_into_the_results(pattern):
    found = finding.find(pattern, outside=Path("in/b").absolute())
    assert list(filter(finding.is_image, found)) == [Path(IMAGES[0]), Path(IMAGES[3])]


def test_results_that_are_asked_for_are_found():
    assert finding.find("in/b/*.png", outside=Path("in/b")) == [Path("in/b/c.png")]
    assert finding.find("in/**/*.png", outside=Path("in")) == [Path("in/b/c.png")]


def test_brackets_in_a_folders_name_are_its_own():
    Path("in").rename("Trip [2024]")
    assert finding.find("Trip [2024]/b/[a-c].png") == [Path("Trip [2024]/b/c.png")]
    assert finding.find(Path("Trip [2024]/*.JPG").absolute()) == [Path("Trip [2024]/a.JPG").absolute()]
    with pytest.raises(TrtxError, match=r"write \[\[\] for a bracket"):
        finding.find("*/d [1].*")
    assert finding.find("*/d [[]1].*") == [Path("Trip [2024]/d [1].tiff")]


def test_links_and_pipes():
    Path("in/b/loop").symlink_to("..")
    Path("none/linked").symlink_to("../in/b")
    Path("none/dangling.jpg").symlink_to("gone")
    os.mkfifo("in/pipe.jpg")
    assert finding.find("in") == list(map(Path, IMAGES))
    assert finding.find("none")[:2] == [Path("none/dangling.jpg"), Path("none/linked/c.png")]


def test_what_a_command_line_names():
    for name in ("7", "in/clip.MP4", "day=1/a.npy"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    words = ["0", "7", "/dev/video2", "RTSP://me:p@ss@camera/1?a=b.npy", "in/*.MP4", "day=1/*.npy", "none"]
    found, (error,) = sources.gather(words)
    assert found == [
        sources.Stream("/dev/video0"),
        Path("7"),
        sources.Stream("/dev/video2"),
        sources.Stream("rtsp://me:p@ss@camera/1?a=b.npy"),
        Path("in/clip.MP4"),
        Path("day=1/a.npy"),
    ]
    assert [(str(stream), stream.stem, stream.is_camera) for stream in found[2:4]] == [
        ("/dev/video2", "video2", True),
        ("rtsp://camera/1?a=b.npy", "camera-1-a-b-npy", False),
    ]
    assert "FOLDER/*.mp4" in str(error)
