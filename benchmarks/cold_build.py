"""Seconds for a first `trtx build` at level 1, with no timings, plugin or compiled kernels stored.

FOLDER holds MODEL.wts. Each engine is kept there and timed, since a quicker build must not give a slower one.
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
    parser.add_argument("jobs", nargs="+", help="a build for each of these numbers of processes")
    parser.add_argument("--model", default="yolov5n")
    arguments = parser.parse_args()
    for jobs in arguments.jobs:
        engine = arguments.folder / f"cold-{arguments.model}-{jobs}.engine"
        command = harness.trtx_build(arguments.model, arguments.folder, engine, 1, "--jobs", jobs)
        with tempfile.TemporaryDirectory() as empty:
            caches = {"TRTX_CACHE": f"{empty}/trtx", "CUDA_CACHE_PATH": f"{empty}/cuda"}
            started = time.monotonic()
            subprocess.run(list(map(str, command)), env=os.environ | caches, check=True)
            seconds = round(time.monotonic() - started)
        figures = {"jobs": int(jobs), "seconds": seconds, "engine_ms": round(harness.engine_alone(engine), 4)}
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
