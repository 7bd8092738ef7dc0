"""Milliseconds from a frame to its boxes in examples/detect.cpp, beside `trtx.load`. It builds no engine.

ENGINE has `layout: end2end`. Each OTHER, such as the same model in the default layout, is timed in Python.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import cv2

import trtx
from trtx.analysis.bench import latency, on_host
from trtx.formats import files
from trtx.formats.manifest import read_engine
from trtx.nvidia import nvinfer, plugins
from trtx.nvidia.plugins import compiler

EXAMPLES = Path(__file__).parents[1] / "examples"


def program() -> Path:
    """Compiles the example, once, for the TensorRT that Python has. pip's has no libnvinfer.so to link to."""
    specs = filter(None, map(importlib.util.find_spec, ("tensorrt", "tensorrt_libs")))
    folders = [*(Path(str(spec.origin)).parent for spec in specs), *Path("/usr/lib").glob("*-linux-gnu")]
    name = f"libnvinfer.so.{nvinfer.version().major}"
    folder = next(folder for folder in folders if (folder / name).exists())
    sources = [path.read_bytes() for path in sorted(EXAMPLES.glob("*.?pp"))]
    path = files.cache_path("examples", sources, folder / name, suffix="")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        root = os.environ.get("TENSORRT_ROOT")
        options = ["-std=c++17", "-w", *[f"-I{root}/include"] * bool(root), EXAMPLES / "detect.cpp"]
        linking = [f"-L{folder}", f"-l:{name}", "-ldl", "-Xlinker", f"-rpath={folder}", "-o", path]
        subprocess.run(list(map(str, [compiler.find_nvcc(), *options, *linking])), check=True)
    return path


def detect(engine: Path, picture: Path, **environment: str) -> subprocess.CompletedProcess[str]:
    """Runs the example with the engine's own thresholds and libraries."""
    built = read_engine(engine)
    settings, libraries = built.manifest.postprocess, plugins.libraries(built).values()
    command = map(str, [program(), engine, picture, settings.conf, settings.iou, *libraries])
    return subprocess.run(
        list(command), env=os.environ | environment, capture_output=True, text=True, check=False
    )


def main() -> None:
    from benchmarks import harness  # which the example's tests do without

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", metavar="ENGINE", type=Path)
    parser.add_argument("image", metavar="IMAGE", type=Path)
    parser.add_argument("others", metavar="OTHER", type=Path, nargs="*")
    arguments = parser.parse_args()
    predictors = {path.name: trtx.load(path) for path in (arguments.engine, *arguments.others)}
    for width, height in harness.FRAMES:
        frame = harness.frame(arguments.image, width, height)
        with tempfile.TemporaryDirectory() as folder:
            cv2.imwrite(f"{folder}/frame.ppm", frame)
            done = detect(arguments.engine, Path(folder, "frame.ppm"), RUNS=str(harness.RUNS))
        if done.returncode:
            raise SystemExit(done.stderr)
        times = {"detect.cpp": float(done.stderr.split()[-1])}
        for name, predictor in predictors.items():
            pinned = predictor.empty_frame(height, width)  # as the program's frame is
            pinned[...] = frame
            times[name] = round(latency(on_host(partial(predictor, pinned)), harness.RUNS).p50, 4)
        print(json.dumps({"frame": f"{width}x{height}", "ms": times}))


if __name__ == "__main__":
    main()
