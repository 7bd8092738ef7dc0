"""trtx beside its unfused engine, the ONNX route and tensorrtx, in FP16 at one optimisation level.

FOLDER holds MODEL.wts and upstream's exports MODEL-b1.onnx and MODEL-b32.onnx, for yolov5n and yolov8n.
Engines are kept there and built only if missing. Each figure is the median over the builds.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import over
from trtx.nvidia import cuda, nvinfer

MODELS, BATCHES = ("yolov5n", "yolov8n"), {1: "1", 32: "1:32:32"}
PEERS = {"no-fuse": "TensorRT's kernels", "onnx": "ONNX route"}


def time_tensorrtx(command: str, engine: Path, picture: np.ndarray) -> float:
    with tempfile.NamedTemporaryFile() as raw:
        picture.tofile(raw.name)
        words = [*shlex.split(command), engine, raw.name, *picture.shape[:2], harness.RUNS]
        return json.loads(subprocess.check_output(list(map(str, words))))["p50"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("image", type=Path)
    parser.add_argument("--level", type=int, default=1)
    parser.add_argument("--builds", type=int, default=1)
    parser.add_argument("--no-build", action="store_true", help="time only the engines that are there")
    parser.add_argument(
        "--tensorrtx",
        metavar="COMMAND",
        help="given ENGINE FRAME.raw HEIGHT WIDTH RUNS, it prints {'p50': ms}; "
        "its engines are FOLDER/tensorrtx-lLEVEL-*.engine",
    )
    arguments = parser.parse_args()
    folder, level = arguments.folder, arguments.level

    def engines(route: str, model: str, batch: int) -> list[Path]:
        return harness.engines(folder, route, model, batch, level, arguments.builds)

    commands = {}
    for model in MODELS:
        for batch in BATCHES:
            for route, fuse in (("trtx", "auto"), ("no-fuse", "off")):
                flags = ["--batch", BATCHES[batch], f"--set=tuning.fuse={fuse}"]
                for path in engines(route, model, batch):
                    commands[path] = harness.trtx_build(model, folder, path, level, *flags)
            for path in engines("onnx", model, batch):
                source = folder / f"{model}-b{batch}.onnx"
                commands[path] = [sys.executable, "-m", "benchmarks.onnx_route", source, path, level]
    if not arguments.no_build:
        harness.build_missing(commands)

    def report(case: str, ours: list[float], peer: str, theirs: list[float]) -> None:
        gain = round(statistics.median(theirs) / statistics.median(ours), 2) if ours and theirs else None
        print(
            json.dumps({"case": case, "trtx": ours, "peer": peer, "peer_ms": theirs, "gain": gain}),
            flush=True,
        )

    print(json.dumps({"gpu": cuda.open_driver().gpu, "tensorrt": str(nvinfer.version()), "level": level}))
    peers = sorted(folder.glob(f"tensorrtx-l{level}-*.engine")) if arguments.tensorrtx else []
    for width, height in harness.FRAMES:
        picture = harness.frame(arguments.image, width, height)
        ours = over(engines("trtx", "yolov5n", 1), partial(harness.frame_to_boxes, picture=picture))
        theirs = over(peers, partial(time_tensorrtx, arguments.tensorrtx, picture=picture))
        report(f"yolov5n, {width}x{height} frame to boxes", ours, "tensorrtx", theirs)
    for batch in BATCHES:
        for model in MODELS:
            ours = over(engines("trtx", model, batch), harness.engine_alone)
            for route, peer in PEERS.items():
                theirs = over(engines(route, model, batch), harness.engine_alone)
                report(f"{model} engine, batch {batch}", ours, peer, theirs)


if __name__ == "__main__":
    main()
