import os
from contextlib import closing

import pytest

from tests.serve import jpegs
from trtx.errors import TrtxError
from trtx.serve import jpeg_files
from trtx.tasks.image.frames import decode_image, read_image


@pytest.fixture(scope="module")
def reader():
    with closing(jpeg_files.Reader()) as reader:
        yield reader


def headers(reader, paths):
    reader.request([str(path) for path in paths])
    return reader.receive()


def test_sound_files_are_shared_with_their_size_and_orientation(reader, tmp_path):
    paths = jpegs.write(tmp_path, jpegs.sound())
    for path, (start, end, height, width, orientation, *_) in zip(paths, headers(reader, paths), strict=True):
        assert reader.shared[start:end].tobytes() == path.read_bytes()
        assert (height, width) == (203, 301)
        assert orientation == (int(path.stem[-1]) if path.stem.startswith("orientation") else 1)


def test_files_are_of_one_kind_only_if_a_decoder_would_take_them_alike(reader, tmp_path):
    alike = {
        "plain": jpegs.encoded(),
        "turned": jpegs.encoded(orientation=6),
        "optimised": jpegs.encoded(optimize=True),
    }
    others = {name: jpegs.sampled(name) for name in ("411", "440", "422")}
    others |= {"small": jpegs.encoded(size=(8, 8)), "grey": jpegs.encoded("L")}
    others["one_table"] = jpegs.encoded(qtables=[[30] * 64])
    kinds = [header.kind for header in headers(reader, jpegs.write(tmp_path, alike | others))]
    assert all(kinds)
    assert len(set(kinds[: len(alike)])) == 1
    assert len(set(kinds)) == 1 + len(others)


def test_what_the_cpu_names_as_broken_is_passed_over_or_left_for_the_gpu_to_check(reader, tmp_path):
    paths = [*jpegs.write(tmp_path, jpegs.broken()), tmp_path / "missing.jpg", tmp_path]
    for path, header in zip(paths, headers(reader, paths), strict=True):
        assert header is None or (header.scan and path.stem in ("piece_missing", "overwritten", "hole"))
        with pytest.raises(TrtxError):
            read_image(path)


def test_other_kinds_and_pipes_are_left_to_the_cpu(reader, tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    assert headers(reader, [*jpegs.write(tmp_path, jpegs.for_the_cpu()), tmp_path / "pipe.jpg"]) == [None] * 5


def test_a_file_that_does_not_fit_is_left_to_the_cpu(tmp_path):
    large, small = jpegs.write(tmp_path, {"large": jpegs.encoded(), "small": jpegs.encoded(size=(8, 8))})
    room = memoryview(bytearray(large.stat().st_size + 2000))
    found = jpeg_files.read([str(large), str(large), None, str(small)], room)
    assert [header and header[2:5] for header in found] == [(203, 301, 1), None, None, (8, 8, 1)]


def test_a_reader_that_is_killed_is_reported(tmp_path):
    with closing(jpeg_files.Reader()) as reader:
        reader.stop()
        with pytest.raises(TrtxError, match="ended with status -9"):
            headers(reader, [tmp_path / "a.jpg"])


def test_a_stray_marker_is_damage_inside_the_scan_and_a_quirk_after_it():
    whole = jpegs.encoded()
    for marker in (b"\xff\x55", b"\xff\xc0", b"\xff\xc4", b"\xff\xd8"):
        with pytest.raises(TrtxError, match="damaged"):
            decode_image(whole[:-3000] + marker + whole[-2998:])
    assert (decode_image(whole[:-2] + b"\xff\x55" + whole[-2:]) == decode_image(whole)).all()


def test_requests_that_wait_together_do_not_overwrite_each_other(reader, tmp_path):
    paths = jpegs.write(tmp_path, jpegs.sound())[: jpeg_files.SLOTS]
    for path in paths:
        reader.request([str(path)])
    for path, ((start, end, *_),) in zip(paths, [reader.receive() for _ in paths], strict=True):
        assert reader.shared[start:end].tobytes() == path.read_bytes()
