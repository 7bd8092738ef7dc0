"""The whole way from frame to result, on a small engine."""

import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import trtx
from tests.primitives import HEADS, written
from tests.runtime.gpu.conftest import DETECTOR
from tests.tasks.image.test_yuv import planes
from trtx.analysis import bench
from trtx.compiler.backend import Backend
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise
from trtx.nvidia.cuda import machine
from trtx.runtime.predictor import results_of_tensors
from trtx.tasks.image.frames import region
from trtx.tasks.image.yuv import YuvFrame

pytestmark = pytest.mark.gpu

SIZES = [(48, 64), (300, 200), (64, 96), (1, 1), (1080, 1920), (100, 333), (4320, 7680)]


@pytest.fixture(scope="module")
def frames():
    random = np.random.default_rng(0)
    return [cv2.resize(random.integers(0, 256, (12, 12, 3), np.uint8), size[::-1]) for size in SIZES]


def rows(result):
    return np.column_stack([result.boxes, result.scores, result.classes])


def assert_equal(results, expected):
    assert any(map(len, expected))
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(rows(actual), rows(wanted))


class OnDevice:
    """Any object with `__cuda_array_interface__` will do. This one holds its colours as planes."""

    def __init__(self, driver, frame):
        planes = np.ascontiguousarray(frame.transpose(2, 0, 1))
        with driver.current():
            self.memory, self.stream = driver.allocate(planes.nbytes), driver.stream()
            driver.upload(self.memory.pointer, planes, self.stream)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": frame.shape,
            "typestr": "|u1",
            "strides": (frame.shape[1], 1, frame[..., 0].size),
            "data": (self.memory.pointer, False),
            "stream": self.stream.handle,
        }


def test_nms_on_the_gpu_equals_nms_on_the_cpu(detector, driver, frames):
    on_gpu, on_cpu = (trtx.load(detector, nms=place, driver=driver.name) for place in ("gpu", "cpu"))
    for conf, iou in [(0.25, 0.45), (0.001, 0.7), (0.4, 0.1)]:
        assert_equal(*([each(frame, conf=conf, iou=iou) for frame in frames] for each in (on_gpu, on_cpu)))


def test_a_batch_equals_each_frame_alone(detector, driver, frames):
    predictor = trtx.load(detector, driver=driver.name)
    alone = [predictor(frame) for frame in frames]
    for count in (7, 3, 2):
        assert_equal(predictor.batch(frames[:count]), alone[:count])


def test_nothing_lingers_from_a_busy_frame(detector, frames):
    predictor = trtx.load(detector)
    assert len(predictor(frames[1], conf=0.001)) == 300
    assert len(predictor(frames[1], conf=0.9999)) == 0


def test_threads_and_predictors_do_not_disturb_each_other(detector, driver, frames):
    alone = trtx.load(detector).batch(frames[:6]) * 16
    predictors = [trtx.load(detector, driver=driver.name) for _ in range(2)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda index: predictors[index // 3 % 2](frames[index % 6]), range(96)))
    assert_equal(results, alone)


def test_cuda_arrays_pinned_frames_and_paths_equal_host_arrays(detector, driver, frames, tmp_path):
    predictor, frame = trtx.load(detector, driver=driver.name), frames[1]
    pinned = predictor.empty_frame(*frame.shape[:2])
    pinned[...] = frame
    cv2.imwrite(str(tmp_path / "frame.png"), frame)
    assert_equal(
        predictor.batch([OnDevice(driver, frame), pinned, tmp_path / "frame.png"]), [predictor(frame)] * 3
    )


def test_yuv_frames_equal_their_conversions(detector):
    predictor = trtx.load(detector)
    for size, orientation in ((1080, 1920), 1), ((101, 333), 6):
        frame = YuvFrame.of(*planes(size, "nv12"), matrix="bt709", orientation=orientation)
        assert_equal([predictor(frame)], [predictor(frame.to_bgr())])


def test_a_model_of_five_channels_finds_what_its_tensor_gives(tensorrt):
    built = written([5, 64, 96], *DETECTOR, precision="fp16")
    predictor = trtx.load(make_engine(built, optimise(built, tensorrt), tensorrt), conf=0.01)
    frame = predictor.empty_frame(64, 96)
    frame[...] = np.random.default_rng(0).integers(0, 256, frame.shape, np.uint8)
    tensor = frame.transpose(2, 0, 1)[None] / np.float32(255)
    expected = results_of_tensors(predictor, {"x": tensor}, predictor.manifest.postprocess)
    found = predictor(frame.copy())
    np.testing.assert_allclose(found.scores, expected[0].scores, atol=1e-3)
    assert_equal([predictor(frame)], [found])


def test_frames_allocate_nothing(detector, frames, monkeypatch):
    predictor, driver = trtx.load(detector), trtx.nvidia.cuda.open_driver()
    first = predictor(frames[4])
    for name in ("allocate", "pin", "capture", "launch", "download"):
        monkeypatch.setattr(driver, name, None)  # one upload and one graph launch are all that is left
    for frame in frames[:6]:
        predictor(frame, conf=0.1)
    assert_equal([predictor(frames[4])], [first])


def test_a_fresh_process_finds_the_plugin_and_imports_no_torch(detector, frames, tmp_path):
    detector.save(tmp_path / "a.engine")
    np.save(tmp_path / "frame.npy", frames[0])
    script = (
        "import sys, numpy, trtx; found = trtx.load(sys.argv[1])(numpy.load(sys.argv[2]));"
        "print(len(found), 'torch' in sys.modules, 'trtx.netdef' in sys.modules)"
    )
    command = [sys.executable, "-c", script, tmp_path / "a.engine", tmp_path / "frame.npy"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.split() == [str(len(trtx.load(detector)(frames[0]))), "False", "False"]


def test_a_classifier_equals_the_cpus(tensorrt, frames):
    preprocess = {"resize": "crop", "crop": 0.9, "interpolation": "pil-bicubic", "mean": 0.5, "std": 0.25}
    lines = ("a: CBR(c=8, k=3, s=2)", "fc as y: Linear(flatten(), c=10)")
    built = written([3, 32, 32], *lines, task="classify", precision="fp32", preprocess=preprocess)
    on_gpu, on_cpu = (trtx.load(make_engine(built, optimise(built, b), b)) for b in (tensorrt, Backend()))
    for frame in frames[:6]:
        assert on_gpu(frame).classes[0] == on_cpu(frame).classes[0]
        np.testing.assert_allclose(on_gpu(frame).scores, on_cpu(frame).scores, atol=2e-3)


@pytest.mark.parametrize("nms", ["gpu", "cpu"])
def test_the_queue_equals_each_frame_alone(detector, driver, frames, nms):
    predictor = trtx.load(detector, driver=driver.name, nms=nms, max_objects=20)
    alone = [predictor(frame) for frame in frames[:6]] * 50
    with predictor.queue(streams=3) as batches, ThreadPoolExecutor(8) as pool:
        committed = list(pool.map(batches.commit, frames[:6] * 50))
    assert_equal([future.result(0) for future in committed], alone)


@pytest.mark.parametrize("size", [(64, 96), (1080, 1920)])  # of the larger, only some rows are uploaded
def test_arrays_of_one_size_keep_their_own_results_in_the_queue(detector, frames, size):
    alike = [cv2.resize(frame, size[::-1]) for frame in frames[:5]]
    with trtx.load(detector, max_objects=20) as predictor:
        alone = [predictor(frame) for frame in alike] * 60
        with predictor.queue() as batches, ThreadPoolExecutor(8) as pool:
            committed = list(pool.map(batches.commit, alike * 60))
    assert_equal([future.result(0) for future in committed], alone)


def test_groups_of_large_frames_fill_the_batches_of_a_queue_that_was_not_prepared(detector, frames):
    with trtx.load(detector, max_objects=20) as predictor:
        chosen = [frames[index] for index in (0, 5, 4, 4, 4, 4, 1)] * 8
        alone, queue = [predictor(frame) for frame in chosen], predictor._queue(prepared=False)
        with ThreadPoolExecutor(4) as pool:
            for group in pool.map(queue._commit_all, [chosen] * 4):
                outcomes = group.result(60)
                assert [each for each in outcomes if isinstance(each, Exception)] == []
                assert_equal(outcomes, alone)
    assert queue._usage.sizes.most_common(1)[0][0] == 4, str(queue._usage)
    assert queue._usage.busy > 0


def test_regions_of_one_upload_equal_the_hosts_slices(detector, driver, frames):
    boxes = [(0, 0, 1080, 1920), (101, 33, 64, 96), (1079, 1919, 1, 1), (500, 7, 333, 1001)]
    with trtx.load(detector, driver=driver.name) as predictor:
        whole = predictor._upload(frames[4])
        assert_equal(*(predictor.batch([region(x, *box) for box in boxes]) for x in (whole, frames[4])))


@pytest.mark.parametrize("first", [True, False])
def test_a_batch_outlives_a_capture_that_another_thread_spoils(detector, frames, monkeypatch, caplog, first):
    expected = trtx.load(detector).batch(frames[:2])
    predictor = trtx.load(detector, driver="cuda-bindings")
    driver = predictor._backend.driver
    capture = driver.capture

    def wait_for_the_whole_gpu():
        with driver.current():
            machine.libcuda().cuCtxSynchronize()

    def spoilt(work, stream):
        def enqueue(stream):
            if not first:
                work(stream)
            with ThreadPoolExecutor(1) as pool:
                pool.submit(wait_for_the_whole_gpu).result()
            if first:
                work(stream)

        return capture(enqueue, stream)

    with monkeypatch.context() as patch, caplog.at_level(logging.DEBUG, "trtx"):
        patch.setattr(driver, "capture", spoilt)
        assert_equal(predictor.batch(frames[:2]), expected)
    assert "no CUDA graph" in caplog.text
    assert_equal(predictor.batch(frames[1::-1]), expected[::-1])


def test_bench_times_every_stage(detector, frames):
    found = bench.measure(detector, frames[4], None, 20)
    assert list(found.stages) == ["copy", "upload", "letterbox", "engine", "postprocess"]
    assert all(0 < took.p50 <= took.p99 for took in (*found.stages.values(), found.total))
    assert found.batch == 2


@pytest.mark.parametrize("name", ["grid-masks", "keypoints", "angle"])
def test_each_task_on_the_gpu_equals_its_postprocessing_on_the_cpu(name, tensorrt, frames):
    lines = ("a: Conv(c=14, k=8, s=8, p=0)", "maps: abs(a) * 2 - 0.5", "z: slice(a, stop=6)")
    arguments = HEADS[name].replace("x,", "maps,")
    built = written([3, 64, 96], *lines, f"y: yolo_layer({arguments})", outputs="y, z", batch=2)
    engine = make_engine(built, optimise(built, tensorrt), tensorrt)
    chosen = frames[:5] + [cv2.resize(frames[1], (4000, 3000))] * (
        name == "grid-masks"
    )  # outgrows the masks' buffer
    on_gpu, on_cpu = (trtx.load(engine, nms=place, max_objects=30).batch(chosen) for place in ("gpu", "cpu"))
    assert_equal(on_gpu, on_cpu)
    for actual, expected in zip(on_gpu, on_cpu, strict=True):
        np.testing.assert_array_equal(actual.keypoints, expected.keypoints)
        np.testing.assert_array_equal(actual.angles, expected.angles)
        assert all(
            (a != b).mean() < 1e-3 for a, b in zip(actual.each_mask(), expected.each_mask(), strict=True)
        )
