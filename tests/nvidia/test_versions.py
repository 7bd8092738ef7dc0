"""What differs among TensorRT's versions is in one package, and a build for a newer CUDA is refused."""

import sys

import pytest

import trtx
from trtx.nvidia import cuda, nvinfer
from trtx.nvidia.cuda import machine
from trtx.nvidia.nvinfer import library, starting


@pytest.mark.parametrize(
    ("stamps", "expected"), [(["13.0", "13.4"], 13), (["12.9", "13.0"], None), (["%d"], None), ([], None)]
)
def test_a_library_is_refused_only_if_no_kernel_suits(stamps, expected, tmp_path):
    path = tmp_path / "libnvinfer.so.10"
    path.write_text("ELF" + "".join(f"\0Cuda compilation tools, release {stamp}, V" for stamp in stamps))
    assert library.cuda_beyond(path, 12) == expected


def test_a_cuda_13_library_with_no_wheel_is_refused_under_a_cuda_12_driver(rtx, monkeypatch):
    if starting.wheels("tensorrt_rtx")[-1:] != [13] or sys.platform != "linux":
        pytest.skip("needs TensorRT-RTX for CUDA 13, on Linux")
    monkeypatch.setattr(starting, "wheels", lambda package: [])
    monkeypatch.setattr(cuda, "device_count", lambda: 1)
    monkeypatch.setattr(machine, "driver_version", lambda: (12, 8))
    with pytest.raises(trtx.TrtxError, match="built for CUDA 13, and the driver is for CUDA 12"):
        nvinfer.create_runtime()
    assert library.cuda_beyond(library.loaded(), 13) is None
