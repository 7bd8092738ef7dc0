"""`trtx bench`."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

import cv2

from trtx.analysis.bench import measure
from trtx.analysis.photograph import PHOTOGRAPH
from trtx.errors import TrtxError
from trtx.formats.manifest import read_engine
from trtx.tasks.end2end import nearest_size
from trtx.tasks.image.frames import frame_channels, read_image, with_channels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("engine", metavar="ENGINE", type=Path)
    add("--image", metavar="FILE", type=Path, help="the frame to time; default: a photograph at 640x480")
    add("--batch", metavar="N", type=int, help="default: the engine's opt batch")
    add("--runs", metavar="N", type=int, default=500, help="of each stage, for at most 3 s")
    add("--device", metavar="N", type=int, default=0)
    add("--json", action="store_true")


def run(arguments: argparse.Namespace) -> int:
    if arguments.runs < 1 or (arguments.batch is not None and arguments.batch < 1):
        raise TrtxError("--runs and --batch must be 1 or more")
    engine = read_engine(arguments.engine)
    channels = frame_channels(engine.manifest)
    if arguments.image:
        frame = read_image(arguments.image, channels)
    else:
        size = nearest_size(engine.manifest, (480, 640))
        if engine.manifest.preprocess.resize == "pad":  # which takes no frame larger than the network
            size = (engine.manifest.image.opt[2], engine.manifest.image.opt[3])
        frame = with_channels(cv2.resize(read_image(PHOTOGRAPH), size[::-1]), channels)
    found = measure(engine, frame, arguments.batch, arguments.runs, arguments.device)
    if arguments.json:
        print(json.dumps(asdict(found)))
        return 0
    source = "tensors" if found.frame is None else f"{found.frame[1]}x{found.frame[0]} frames"
    print(f"{found.model} in {found.precision.upper()} on {found.device}; batch {found.batch}, {source}")
    print(f"{'stage':12}{'p50 ms':>10}{'p99 ms':>10}")
    for name, took in (*found.stages.items(), ("total", found.total)):
        print(f"{name:12}{took.p50:10.3f}{took.p99:10.3f}")
    print(f"{found.images_per_second:,.0f} images a second, one batch at a time")
    if found.gpu_memory_mb is not None:
        print(f"{found.gpu_memory_mb:,.0f} MiB of GPU memory")
    return 0
