"""The letterbox and NMS kernels against OpenCV, Pillow and NumPy. They need no TensorRT."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from trtx.formats.manifest import Postprocess, Preprocess, TensorInfo
from trtx.nvidia.engines import layout
from trtx.runtime.gpu import kernels
from trtx.runtime.gpu.staging import Staging, sampled_rows
from trtx.tasks import masks
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.placement import place
from trtx.tasks.image.preprocess import to_tensor
from trtx.tasks.nms import Suppression, suppress, to_frame

NETWORK = (64, 96)
PLACEMENT = place((148, 150), NETWORK, Preprocess())
FRAMES = [
    (64, 96),
    (48, 64),
    (192, 288),
    (128, 192),
    (301, 203),
    (211, 500),
    (1, 1),
    (1, 700),
    (900, 2),
    (7, 5),
    (700, 900),
]


def picture(size, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def staged(driver, capacity, preprocess):
    with driver.current():
        stream = driver.stream()
    return stream, Staging(driver, stream, capacity, preprocess, 1)


def letterboxed(driver, frames, preprocess, tensor, channels=3, capacity=1, twins=None):
    """Yields what the kernel makes of each frame, and what the CPU does of it, or of its twin on the host."""
    shape = (1, channels, *NETWORK)
    stream, staging = staged(driver, capacity, preprocess)
    for index, frame in enumerate(frames):
        placement = place(frame.shape[:2], NETWORK, preprocess)
        twin = twins[index] if twins else frame
        expected = layout.pack(tensor, to_tensor(twin, placement, preprocess, channels)[None])
        actual = np.empty_like(expected)
        staging.clear()
        staging.reserve(frame, placement, Postprocess())()
        with driver.current():
            memory = driver.allocate(actual.nbytes)
            driver.upload(memory.pointer, np.zeros_like(actual), stream)  # HWC8's padding is never written
            staging.upload(1)
            kernels.Letterbox(driver, tensor, shape, memory.pointer, preprocess).enqueue(
                staging.frames, stream
            )
            driver.download(actual, memory.pointer, stream)
            driver.synchronize(stream)
        yield actual, expected


def crowd(count, classes, seed, extras=0):
    random = np.random.default_rng(seed)
    corner = random.uniform(-5, 80, (count, 2))
    scores = random.integers(0, 200, (count, 1)) / 200  # many are equal
    columns = [
        corner,
        corner + random.uniform(0, 30, (count, 2)),
        scores,
        random.integers(0, classes, (count, 1)),
    ]
    return np.hstack([*columns, random.normal(0, 1, (count, extras))]).astype(np.float32)


def suppressed(driver, candidates, settings, runs=1, prototypes=None, **options):
    """For each run, each image's rows; with prototypes, its masks' words."""
    stream, staging = staged(driver, len(candidates), Preprocess())
    for one in settings:
        staging.reserve(DeviceFrame(0, PLACEMENT.frame, (0, 0, 0), None, None), PLACEMENT, one)()
    with driver.current():
        memory = driver.allocate(candidates.nbytes)
        nms = Suppression(driver, candidates.shape, memory.pointer, settings[0].max_objects, **options)
        driver.upload(memory.pointer, candidates, stream)
        staging.upload(len(candidates))
        results = []
        for _ in range(runs):
            nms.enqueue(staging.frames, stream)
            driver.synchronize(stream)
            results.append([nms.rows(index) for index in range(len(candidates))])
        if prototypes is None:
            return results
        uploaded = driver.allocate(prototypes.nbytes)
        driver.upload(uploaded.pointer, prototypes, stream)
        masking = masks.Masking(driver, prototypes.shape, uploaded.pointer, nms, NETWORK)
        masking.enqueue(staging.frames, stream)
        driver.synchronize(stream)
    return results[0], masking.words


@pytest.mark.parametrize("name", ["letterbox.cu", "nms.cu", "masks.cu", "maps.cu", "rows.cu"])
@pytest.mark.parametrize("architecture", ["sm_87", "sm_90"])
def test_nvrtc_compiles_them(name, architecture):
    bindings = pytest.importorskip("trtx.nvidia.cuda.with_bindings")
    assert bindings.compile_source(kernels.source(name), architecture).startswith(b"\x7fELF")


def test_a_1080p_frame_is_sampled_in_a_third_of_its_rows():
    assert sampled_rows(place((1080, 1920), (640, 640), Preprocess())).tolist() == [
        [3 * y + 1] for y in range(360)
    ]


@pytest.mark.gpu
@pytest.mark.parametrize("resize", ["letterbox", "letterbox-corner", "stretch", "crop"])
@pytest.mark.parametrize(("skip_rows", "capacity"), [(True, 1), (True, 2), (False, 1)])
def test_letterbox_equals_opencv_exactly(driver, resize, skip_rows, capacity):
    preprocess = Preprocess(resize=resize, skip_rows=skip_rows)
    frames = [*map(picture, FRAMES), picture((400, 400))[::-2, 10:300:2, ::-1]]
    for actual, expected in letterboxed(
        driver, frames, preprocess, TensorInfo(name="x", shape=()), 3, capacity
    ):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("fold", "channels_last", "channels"), [(1, False, 1), (1, True, 3), (2, False, 3), (2, True, 3)]
)
def test_letterbox_writes_each_layout(driver, fold, channels_last, channels):
    tensor = TensorInfo(name="x", shape=(), dtype="float16", fold=fold, channels_last=channels_last)
    preprocess = Preprocess(
        order="bgr", pad=7, mean=(0.1, 0.2, 0.3)[:channels], std=(0.5, 0.6, 0.7)[:channels]
    )
    for actual, expected in letterboxed(driver, [picture((301, 203))], preprocess, tensor, channels):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("interpolation", ["pil-bilinear", "pil-bicubic"])
def test_crop_equals_pillow_to_a_rounding(driver, interpolation):
    preprocess = Preprocess(resize="crop", crop=0.875, interpolation=interpolation, divide=1)
    for actual, expected in letterboxed(
        driver, map(picture, FRAMES), preprocess, TensorInfo(name="x", shape=())
    ):
        assert np.abs(actual - expected).max() <= 2
        assert np.abs(actual - expected).mean() < 0.05


@pytest.mark.gpu
@pytest.mark.parametrize(("count", "max_objects"), [(1, 300), (700, 300), (9000, 40), (9000, 3000)])
def test_nms_equals_numpy(driver, count, max_objects):
    candidates = np.stack([crowd(count, classes, seed) for seed, classes in enumerate((1, 5, 80, 3))])
    candidates[1, ::7, 4], candidates[1, ::11, 2] = np.nan, np.inf
    thresholds = [(0.25, 0.45), (0.0, 0.65), (0.001, 0.1), (1.0, 0.5)]
    settings = [Postprocess(conf=conf, iou=iou, max_objects=max_objects) for conf, iou in thresholds]
    (results,) = suppressed(driver, candidates, settings)
    for actual, rows, one in zip(results, candidates, settings, strict=True):
        np.testing.assert_array_equal(actual, to_frame(suppress(rows, one), PLACEMENT))
    assert len(results[3]) == 0


@pytest.mark.gpu
@pytest.mark.parametrize(("extras", "point_size", "rotated"), [(51, 3, False), (10, 2, False), (1, 0, True)])
def test_nms_carries_keypoints_and_rotated_boxes(driver, extras, point_size, rotated):
    candidates = np.stack([crowd(700, 3, seed, extras) for seed in range(2)])
    candidates[..., 6:] *= 1 if rotated else 50
    (results,) = suppressed(driver, candidates, [Postprocess()] * 2, point_size=point_size, rotated=rotated)
    for actual, rows in zip(results, candidates, strict=True):
        expected = to_frame(suppress(rows, Postprocess(), rotated), PLACEMENT, point_size, rotated)
        assert 20 < len(expected) < (rows[:, 4] > 0.25).sum()
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.gpu
def test_masks_equal_numpy(driver):
    candidates = np.stack([crowd(60, 3, seed, 8) for seed in range(2)])
    prototypes = np.random.default_rng(0).standard_normal((2, 8, 16, 24), np.float32)
    kept, words = suppressed(driver, candidates, [Postprocess()] * 2, prototypes=prototypes)
    for rows, actual, own in zip(kept, words, prototypes, strict=True):
        expected = masks.decode(rows, own, PLACEMENT).words
        wrong, inside = (
            np.unpackbits(x.view(np.uint8)).sum() for x in (expected ^ actual[: expected.size], expected)
        )
        assert wrong <= 2 < 5000 < inside


@pytest.mark.gpu
def test_equal_scores_give_one_answer(driver):
    candidates = crowd(3000, 2, 0)[None]
    candidates[..., 4] = 0.5
    first, *others = suppressed(driver, candidates, [Postprocess(max_objects=20)], runs=100)
    assert len(first[0]) == 20
    assert all(np.array_equal(first[0], other[0]) for other in others)


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_clean_under_compute_sanitizer(tool):
    sanitizer = shutil.which(
        "compute-sanitizer", path=os.pathsep.join([os.environ["PATH"], "/usr/local/cuda/bin"])
    )
    if sanitizer is None:
        pytest.skip("compute-sanitizer is not installed")
    files = [__file__, Path(__file__).parents[2] / "nvidia/plugins/test_yolo_layer.py"]
    chosen = "bindings and not 3000" if tool == "memcheck" else "bindings and nms and (700 or rotated)"
    command = [
        sanitizer,
        f"--tool={tool}",
        "--error-exitcode=9",
        "--report-api-errors=no",
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "gpu",
    ]
    done = subprocess.run([*command, "-k", chosen, *files], capture_output=True, text=True, check=False)
    if "Device not supported" in done.stdout:
        pytest.skip("compute-sanitizer does not support this machine")
    assert done.returncode == 0, done.stdout[-3000:]
    assert " passed" in done.stdout
    assert "SUMMARY: 0 " in done.stdout
