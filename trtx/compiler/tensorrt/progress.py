"""A build's progress bar, on standard error, and the means to cancel the build."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from trtx.nvidia import nvinfer
from trtx.nvidia.nvinfer import trt

log = logging.getLogger(__name__)


@contextmanager
def showing(config: Any) -> Iterator[Callable[[], None] | None]:
    """Shows TensorRT's phases while it builds, and yields a function that cancels the build.

    TensorRT 8.6 has no progress monitor, so it shows the time alone and yields None.
    """
    interval = 1 if sys.stderr.isatty() else 30
    bar = tqdm(
        desc="building",
        bar_format="{desc} [{elapsed}]",
        leave=False,
        delay=1,
        mininterval=interval,
        miniters=0,
        disable=not log.isEnabledFor(logging.INFO),
    )
    finished = threading.Event()

    def tick() -> None:
        while not finished.wait(interval):
            bar.update(0)

    cancel = None
    if nvinfer.version().reports_progress:
        monitor, cancel = _monitor(bar)  # the config keeps no reference, and `cancel` does
        config.progress_monitor = monitor
    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield cancel
    finally:
        finished.set()
        ticker.join()
        bar.close()


def _monitor(bar: tqdm) -> tuple[trt.IProgressMonitor, Callable[[], None]]:
    phases: dict[str, tuple[int, int]] = {}  # outermost first: steps done, and in all

    class Monitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.cancelled = False

        def cancel(self) -> None:
            self.cancelled = True

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            phases[phase_name] = (0, num_steps)

        def step_complete(self, phase_name: str, step: int) -> bool:
            phases[phase_name] = (step + 1, phases.get(phase_name, (0, 0))[1])
            shown = (f"{name} {done}/{steps}" for name, (done, steps) in list(phases.items())[:3])
            bar.set_description_str(" > ".join(shown), refresh=False)
            return not self.cancelled

        def phase_finish(self, phase_name: str) -> None:
            phases.pop(phase_name, None)

    monitor = Monitor()
    return monitor, monitor.cancel
