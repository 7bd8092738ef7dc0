"""Fills the timing cache from parts of a network, in processes that run at once.

TensorRT times its kernels one layer at a time, on one core. A timing depends on the layer alone, so the
build of the whole network finds in the cache what the parts have stored.
"""

from __future__ import annotations

import logging
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from trtx import cuda, nvinfer
from trtx.builder.lowering import lower
from trtx.builder.parts import parts
from trtx.builder.plan import Settings, build_plan
from trtx.builder.recipe import Recipe
from trtx.errors import TrtxError
from trtx.graph import Graph
from trtx.nvinfer import trt

log = logging.getLogger(__name__)

_MISSED = "a part of the network was not timed ahead: %s"


@dataclass(frozen=True)
class _Work:
    parts: list[Graph]
    pin_half: bool
    settings: Settings
    device: int
    claims: Path  # a process takes a part by making the file with its number here

    def share(self, builder: trt.Builder) -> None:
        """Builds each part that no other process has taken."""
        for number, part in enumerate(self.parts):
            try:
                (self.claims / str(number)).touch(exist_ok=False)
            except FileExistsError:
                continue
            log.info("timing kernels: part %d of %d", number + 1, len(self.parts))
            recipe = lower(part, nvinfer.version(), pin_half=self.pin_half, taps=part.outputs)
            build_plan(recipe, self.settings, builder)


@contextmanager
def filling_cache(
    recipe: Recipe, settings: Settings, device: int, jobs: int
) -> Iterator[Callable[[trt.Builder], None]]:
    """Starts `jobs - 1` processes, and gives a function that works beside them until every part is done.

    A part that fails only costs time.
    """
    if jobs == 1 or settings.timing_cache is None or settings.opt_level == 0:  # level 0 times nothing
        yield lambda _: None
        return
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folder = Path(temporary)
        work = _Work(parts(recipe.graph), recipe.pin_half, settings, device, folder)
        (job := folder / "work").write_bytes(pickle.dumps(work))
        # Not multiprocessing, whose children would run the user's own script again.
        command = [sys.executable, "-c", f"import {__name__} as worker; worker.main()", str(job)]
        helpers = {}
        for number in range(min(jobs, len(work.parts)) - 1):
            output = folder / f"{number}.log"
            with output.open("wb") as file:
                helpers[output] = stack.enter_context(subprocess.Popen(command, stdout=file, stderr=file))
            stack.callback(helpers[output].kill)

        def finish(builder: trt.Builder) -> None:
            try:
                work.share(builder)
            except TrtxError as error:
                log.warning(_MISSED, error)
            for output, helper in helpers.items():
                if helper.wait():
                    log.warning(_MISSED, output.read_text(encoding="utf-8", errors="replace")[-400:])

        yield finish


def main() -> None:
    work: _Work = pickle.loads(Path(sys.argv[1]).read_bytes())
    with cuda.open_driver(work.device).current():
        work.share(nvinfer.create_builder())
