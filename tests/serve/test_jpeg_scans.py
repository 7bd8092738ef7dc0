"""The kernel that finds damage against libjpeg, on the GPU and on an emulation of one."""

import cv2
import numpy as np
import pytest
import simplejpeg

from tests.serve import jpegs, scans
from trtx.nvidia.cuda import nvrtc
from trtx.serve import jpeg_files, jpeg_scans


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    return scans.Emulated(tmp_path_factory.mktemp("scans"))


def passed(driver, folder, contents):
    """Returns the names of the files that may go to the GPU's decoder, and of those that the kernel saw."""
    shared = np.zeros(sum(map(len, contents.values())) + 1, np.uint8)
    headers = jpeg_files.read(list(map(str, jpegs.write(folder, contents))), shared.data)
    whole = jpeg_scans.ScanChecker(driver, len(headers)).whole(shared, headers)
    seen = {name for name, header in zip(contents, headers, strict=True) if header and header.scan}
    return {name for name, header in zip(contents, whole, strict=True) if header}, seen


def check_sound_files(driver, folder):
    noise = np.random.default_rng(0).integers(0, 256, (300, 420, 3), np.uint8)
    plain = jpegs.sound() | {
        "one_pixel": jpegs.encoded(size=(1, 1)),
        "own_tables": jpegs.encoded(optimize=True),
        "flat": simplejpeg.encode_jpeg(np.full((900, 900, 3), 255, np.uint8), colorsubsampling="420"),
        **{
            f"noise{kind}": simplejpeg.encode_jpeg(noise, 100, colorsubsampling=kind)
            for kind in ("444", "411", "440")
        },
    }
    others = {
        "restarts": cv2.imencode(".jpg", noise, [cv2.IMWRITE_JPEG_RST_INTERVAL, 4])[1].tobytes(),
    }
    assert passed(driver, folder, plain | others) == ({*plain, *others}, {*plain})


def check_damaged_files(driver, folder):
    whole, random = jpegs.encoded(), np.random.default_rng(0)
    contents = jpegs.broken() | {"whole": whole, "last_byte": whole[:-3] + whole[-2:]}
    for at in random.integers(700, len(whole) - 200, 8).tolist():
        contents[f"ended{at}"] = whole[:at] + whole[-2:]
        contents[f"gap{at}"] = whole[:at] + whole[at + 150 :]
        contents[f"twice{at}"] = whole[: at + 150] + whole[at:]
        contents[f"marker{at}"] = whole[:at] + b"\xff\xd3" + whole[at:]
    found, seen = passed(driver, folder, contents)
    assert found == {"whole"}
    assert len(seen) > 32


@pytest.mark.parametrize("check", [check_sound_files, check_damaged_files])
def test_only_whole_scans_pass_in_emulation(check, emulated, tmp_path):
    check(emulated, tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("check", [check_sound_files, check_damaged_files])
def test_only_whole_scans_pass_on_the_gpu(check, driver, tmp_path):
    check(driver, tmp_path)


def test_nvrtc_compiles_it():
    assert b"check_scans" in nvrtc.find("sm_90").compile(jpeg_scans.SOURCE.read_text(), "sm_90")
