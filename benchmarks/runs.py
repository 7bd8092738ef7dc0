"""Times one `trtx run --json` until it exits: from its launch, and from its first line of output."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks.profiling import CpuTimes

_USAGE = re.compile(r"and ([\d,]+) blanks, busy for ([\d.]+) of ([\d.]+) s; batches: (.*)")
_STEP = 0.5  # seconds between looks at the run


def run(words: Sequence[object], frames: int) -> dict[str, Any]:
    """Returns the rates and the profile of a run that must give this many lines."""
    with (
        tempfile.TemporaryFile("w+") as log,
        tempfile.TemporaryFile() as output,
        tempfile.NamedTemporaryFile() as places,
    ):
        command = [sys.executable, "-m", "benchmarks.profiling", places.name, "run", *words, "--json", "-v"]
        started = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=output, stderr=log) as process:
            cpu = CpuTimes(process.pid)
            while process.poll() is None and not output.tell():
                time.sleep(0.002)
            marks = [(time.perf_counter(), output.tell())]  # how many bytes had been printed by then
            while process.returncode is None:
                cpu.look()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_STEP)
                marks.append((time.perf_counter(), output.tell()))
        log.seek(0)
        output.seek(0)
        logged, printed, found = log.read(), output.read(), Path(places.name).read_text()
    if process.returncode or printed.count(b"\n") != frames or len(marks) < 2:
        raise RuntimeError(f"{len(printed.splitlines())} lines for {frames} frames: {logged[-2000:]}")
    (first, early), (ended, _) = marks[0], marks[-1]
    return {
        "frames": frames,
        "with_start_up": round(frames / (ended - started)),
        "after_start_up": round(printed.count(b"\n", early) / (ended - first)),
        "start_up_seconds": round(first - started, 2),
        "seconds": round(ended - started, 2),
        "objects_per_frame": round(printed.count(b'"score"') / frames, 1),
        **_logged_usage(logged),
        "profile": {
            "rates": [
                round(printed.count(b"\n", a, b) / (then - now)) for (now, a), (then, b) in pairwise(marks)
            ],
            "cpu_seconds": cpu.to_json(),
            "places": json.loads(found),
        },
    }


def _logged_usage(log: str) -> dict[str, Any]:
    """Reads what the queue logged as it closed."""
    blanks, busy, seconds, sizes = _USAGE.findall(log)[-1]
    batches = re.findall(r"(\d+) of (\d+)", sizes.replace(",", ""))
    return {
        "batches_by_size": {size: int(count) for count, size in reversed(batches)},
        "blanks": int(blanks.replace(",", "")),
        "busy_share": round(float(busy) / (float(seconds) or 1), 3),
    }
