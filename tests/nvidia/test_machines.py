"""Drivers, compilers and TensorRTs that do not suit each other. The driver's version is stated, not read."""

import os
from importlib import metadata
from types import SimpleNamespace

import pytest

from trtx import TrtxError
from trtx.analysis import doctor
from trtx.compiler.backend import Backend
from trtx.nvidia import cuda, nvinfer, plugins
from trtx.nvidia.cuda import interface, machine, nvrtc
from trtx.nvidia.nvinfer import installing, loading, starting
from trtx.nvidia.plugins import compiler
from trtx.runtime.gpu import kernels

NOTHING = 'extern "C" __global__ void nothing() {}'


@pytest.fixture
def driver_for(monkeypatch):
    return lambda *version: monkeypatch.setattr(machine, "driver_version", lambda: version)


@pytest.fixture
def jetson(monkeypatch, driver_for):
    monkeypatch.setattr(machine.platform, "release", lambda: "5.15.148-tegra")
    driver_for(12, 6)


@pytest.fixture
def both_nvrtcs():
    for package in ("nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12"):
        if not list(metadata.distributions(name=package)):
            pytest.skip(f"{package} is not installed")


@pytest.mark.parametrize(
    ("driver", "architecture", "expected"), [(12, "sm_87", 12), (13, "sm_87", 13), (13, "sm_70", 12)]
)
def test_nvrtc_suits_the_driver_and_the_gpu(driver, architecture, expected, both_nvrtcs, driver_for):
    nvrtc.find()  # as torch does, this loads the newest
    driver_for(driver, 2)
    found = nvrtc.find(architecture)
    assert found.version[0] == expected
    assert found.compile(kernels.source("nms.cu"), architecture).startswith(b"\x7fELF")


def test_a_missing_nvrtc_is_named_for_the_driver(driver_for, monkeypatch, caplog):
    monkeypatch.setattr(nvrtc, "_installed", lambda major: ())
    driver_for(12, 2)
    with pytest.raises(TrtxError, match=r"(?s)for CUDA 12.*pip install .*nvidia-cuda-nvrtc-cu12"):
        nvrtc.find("sm_87")
    monkeypatch.setattr(cuda, "device_count", lambda: 1)
    starting._warn_without_nvrtc.__wrapped__()
    assert "nvidia-cuda-nvrtc-cu12" in caplog.text
    driver_for(11, 4)
    with pytest.raises(TrtxError, match="driver to 525 or later"):
        cuda.open_driver(0, "cuda-bindings")


def test_a_cubin_does_not_outlive_its_compiler_or_options(both_nvrtcs, driver_for, monkeypatch, tmp_path):
    from trtx.nvidia.cuda.with_bindings import BindingsDriver

    class Unloading(BindingsDriver):
        def __init__(self):
            interface.Driver.__init__(self)
            self.architecture = "sm_87"

        def load(self, cubin, name):
            return cubin

    monkeypatch.setenv("TRTX_CACHE", str(tmp_path))
    cubins = []
    for major in (13, 12, 12):
        driver_for(major, 0)
        cubins.append(Unloading().kernel(NOTHING, "nothing"))
    assert cubins[0] != cubins[1] == cubins[2]
    monkeypatch.setattr(interface, "COMPILE_OPTIONS", ("--std=c++20",))
    Unloading().kernel(NOTHING, "nothing")
    assert len(list(tmp_path.glob("kernels/*.cubin"))) == 3


def test_a_plugin_library_does_not_outlive_its_compiler_or_options(driver_for, monkeypatch, tmp_path):
    def use_nvcc(version):
        script = tmp_path / version / "nvcc"
        script.parent.mkdir()
        script.write_text(f"#!/bin/sh\necho 'release {version}, V{version}.1'\n")
        script.chmod(0o755)
        monkeypatch.setenv("PATH", str(script.parent))

    def library():
        return compiler.library_to_load(plugins.YOLO_LAYER, 10, "sm_87")

    monkeypatch.setenv("TRTX_CACHE", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(compiler, "_compile", lambda program, *_: program.encode())
    driver_for(13, 0)
    use_nvcc("13.0")
    first = library()
    driver_for(12, 6)
    with pytest.raises(TrtxError, match=r"(?s)nvcc 13.0.1.*newer than the driver.*nvcc of CUDA 12"):
        library()
    use_nvcc("12.6")
    second = library()
    assert second.read_text().endswith("12.6/nvcc")
    monkeypatch.setattr(compiler, "_OPTIONS", ("-O2",))
    third = library()
    assert len({first, second, third}) == 3
    for older in (first, second):
        os.utime(older, (0, 0))
    monkeypatch.setenv("PATH", str(tmp_path))  # with no nvcc, the latest serves
    assert library() == third


@pytest.mark.parametrize("create", [nvinfer.create_builder, nvinfer.create_runtime])
def test_tensorrt_is_not_started_without_a_gpu(create, monkeypatch):
    monkeypatch.setattr(starting, "version", lambda: nvinfer.Version(False, "10.16.1"))
    monkeypatch.setattr(cuda, "device_count", lambda: 0)
    with pytest.raises(TrtxError, match=r"(?s)10.16.1 cannot start without an NVIDIA GPU.*trtx doctor"):
        create()


def test_a_cuda_13_wheel_is_refused_under_a_cuda_12_driver(rtx, driver_for, monkeypatch):
    monkeypatch.setattr(cuda, "device_count", lambda: 1)
    driver_for(12, 8)
    with pytest.raises(TrtxError, match="built for CUDA 13, and the driver is for CUDA 12") as caught:
        nvinfer.create_runtime()
    upgrade, uninstall, install = caught.value.hints
    assert "580 or later" in upgrade
    assert "tensorrt-rtx-cu13-libs" in uninstall
    assert install == "then pip install tensorrt-rtx-cu12"
    driver_for(13, 0)
    nvinfer.check_driver()


def test_the_wheel_that_was_installed_last_counts(driver_for, monkeypatch, tmp_path):
    (tmp_path / "tensorrt").mkdir()
    (tmp_path / "tensorrt/__init__.py").touch()
    spec = SimpleNamespace(origin=tmp_path / "tensorrt/__init__.py")
    monkeypatch.setattr(installing.importlib.util, "find_spec", lambda name: spec)
    assert installing.wheels("tensorrt") == []  # as from JetPack or a tar file
    for time, major in enumerate((13, 12)):
        (record := tmp_path / f"tensorrt_cu{major}_libs-10.16.1.dist-info").mkdir()
        os.utime(record, (time, time))
    assert installing.wheels("tensorrt") == [13, 12]


def test_jetson_is_never_sent_to_pips_tensorrt(jetson, monkeypatch):
    for module in (nvinfer, loading):
        monkeypatch.setattr(module, "installed", lambda: None)
    monkeypatch.setattr(nvrtc, "_installed", lambda major: ())
    monkeypatch.setattr(cuda, "device_count", lambda: 0)
    monkeypatch.setattr(compiler, "find_nvcc", lambda: None)
    remedies = {finding.name: " ".join(finding.remedy) for finding in doctor.findings("0")}
    assert "--system-site-packages" in remedies["TensorRT"]
    assert "nvidia-jetpack" in remedies["kernels"]
    with pytest.raises(TrtxError, match="JetPack 6") as absent:
        loading.package.__wrapped__()
    others = [*absent.value.hints, *nvinfer.replace_remedy("tensorrt_rtx"), nvinfer.rtx_remedy()]
    for choice in ({"name": "tensorrt"}, {"target": "sm_87"}):
        with pytest.raises(TrtxError) as refused:
            Backend.choose(**choice)
        others += refused.value.hints
    assert [text for text in (*remedies.values(), *others) if "pip install" in text] == []
