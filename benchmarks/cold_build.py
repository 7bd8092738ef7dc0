"""Seconds for a first `trtx build`, with no timings, plugin or compiled kernels stored.

FOLDER holds MODEL.wts. The engine is kept there and timed, since a quicker build must not give a slower one.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import harness


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="yolov5n")
    parser.add_argument("--level", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as in `trtx build`")
    arguments = parser.parse_args()
    engine = arguments.folder / f"cold-{arguments.model}.engine"
    flags = [f"--set={setting}" for setting in arguments.set]
    command = harness.trtx_build(arguments.model, arguments.folder, engine, arguments.level, *flags)
    with tempfile.TemporaryDirectory() as empty:
        caches = {"TRTX_CACHE": f"{empty}/trtx", "CUDA_CACHE_PATH": f"{empty}/cuda"}
        started = time.monotonic()
        subprocess.run(list(map(str, command)), env=os.environ | caches, check=True)
        seconds = round(time.monotonic() - started)
    print(json.dumps({"seconds": seconds, "engine_ms": round(harness.engine_alone(engine), 4)}))


if __name__ == "__main__":
    main()
