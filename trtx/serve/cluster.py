"""Many images through a Ray cluster, with one predictor a GPU.

Workers only compute. Ray Data hands back each share once, running it again if its worker dies, and this
process does all the writing: so no image is lost or written twice.
"""

import logging
import math
import pickle
import signal
import socket
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trtx.errors import TrtxError
from trtx.formats.manifest import Engine
from trtx.runtime.batching import Queue
from trtx.runtime.predictor import Predictor, load
from trtx.runtime.tiling import Tiling
from trtx.serve import sources, streaming
from trtx.serve.outcomes import Outcome, failed
from trtx.tasks.image.frames import frame_channels, read_image

log = logging.getLogger(__name__)

MAX_SHARE = 128  # images in one task
MAX_RETRIES = 5  # of one share; a file that kills every worker must not hold the run for ever
_START = "start one with `ray start --head`, and give its HOST:PORT, or auto"


def predict(
    address: str,
    engine: Engine,
    found: Sequence[sources.Source],
    options: dict[str, Any],
    *,
    keep_frames: bool = False,
    tiling: Tiling | None = None,
) -> Generator[Outcome[Any], None, None]:
    """As `streaming.predict`. `options` are for `load`. Every node must see the files at the same paths."""
    paths = [_still(source) for source in found]
    # Each result refers to the manifest, and would carry its table of layers back.
    engine = replace(engine, manifest=engine.manifest.model_copy(update={"layers": ()}))
    with (
        redirect_stdout(sys.stderr),  # where Ray would print that a worker died
        _connected(address) as ray,
        streaming.progress(len(paths), "images") as bar,
    ):
        for path, outcome in zip(paths, _spread(ray, engine, paths, options, tiling), strict=True):
            if error := outcome.error:
                yield failed(path, TrtxError(error.cause, *error.hints))
            elif keep_frames:
                yield _with_frame(replace(outcome, source=path), frame_channels(engine.manifest))
            else:
                yield replace(outcome, source=path)
            bar.update()


def _still(source: sources.Source) -> Path:
    if sources.is_video(source) or sources.is_raw(source) or not isinstance(source, Path):
        raise TrtxError("is not an image, and --ray takes only images", "run it without --ray", place=source)
    return source


def _with_frame(outcome: Outcome[Path], channels: int) -> Outcome[Path]:
    """Reading the file again costs less than sending its pixels."""
    try:
        return replace(outcome, frame=read_image(outcome.source, channels))
    except TrtxError as error:
        return failed(outcome.source, error)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    if not (find_spec("ray") and find_spec("pyarrow")):
        raise TrtxError("--ray needs Ray Data", 'install it on every node: pip install "trtx[ray]"')
    if address != "auto":
        host, _, port = address.rpartition(":")
        if not port.isdecimal() or int(port) > 65_535 or "/" in host:
            raise TrtxError(f"{address!r} is not a Ray cluster's address", _START)
        try:  # Ray itself would try for many minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except (OSError, UnicodeError) as error:
            raise TrtxError(f"no Ray cluster answers: {error}", _START, place=address) from error
    import ray.data

    level = logging.INFO if log.isEnabledFor(logging.DEBUG) else logging.CRITICAL
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=level, log_to_driver=False)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise TrtxError(f"cannot be joined: {error}", _START, place=address) from error
    try:
        if signal.getsignal(signal.SIGTERM) is not on_sigterm:  # Ray puts its own handler in place of ours
            signal.signal(signal.SIGTERM, on_sigterm)
        logging.getLogger("ray.data").setLevel(level)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        context.execution_options.preserve_order = True
        yield ray
    except ray.exceptions.RayError as error:
        raise TrtxError(
            f"the cluster gave up: {str(error).strip().splitlines()[-1]}",
            "the results so far are written; check that every node has this trtx, and see Ray's logs",
            place=address,
        ) from error
    finally:
        ray.shutdown()


def _spread(
    ray: Any, engine: Engine, paths: list[Path], options: dict[str, Any], tiling: Tiling | None
) -> Iterator[Outcome[Path]]:
    resource = "GPU" if engine.manifest.tensorrt else "CPU"
    workers = min(len(paths), int(ray.cluster_resources().get(resource, 0)))
    if not workers:
        raise TrtxError(f"the cluster has no {resource}", "add a node that has one")
    log.info("running %s on %d of the cluster's %ss", engine.manifest.model, workers, resource)
    size = min(MAX_SHARE, math.ceil(len(paths) / (8 * workers)))  # several each, so that they end together
    # Pickled, since Arrow's text cannot hold every file name.
    shares = [
        {"paths": pickle.dumps([path.absolute() for path in paths[start : start + size]])}
        for start in range(0, len(paths), size)
    ]
    results = ray.data.from_items(shares, override_num_blocks=len(shares)).map(
        _Actor,
        fn_constructor_args=(ray.put(engine), options, tiling),
        compute=ray.data.ActorPoolStrategy(size=workers),
        max_task_retries=MAX_RETRIES,
        **{f"num_{resource.lower()}s": 1},
    )
    for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for share in map(pickle.loads, batch["outcomes"].to_pylist()):
            if isinstance(share, TrtxError):
                raise share
            yield from share


class _Actor:
    """Ray shows it only the GPU that it was given, as device 0."""

    def __init__(self, engine: Any, options: dict[str, Any], tiling: Tiling | None = None) -> None:
        import ray

        self._tiling = tiling
        self._loaded: tuple[Predictor, Queue] | TrtxError
        try:
            predictor = load(ray.get(engine), **options)
            self._loaded = (predictor, predictor.queue())
        except TrtxError as error:  # raised here, it would come back as the death of an actor
            self._loaded = TrtxError(error.cause, *error.hints, place=f"on {socket.gethostname()}")

    def __call__(self, share: dict[str, bytes]) -> dict[str, bytes]:
        if isinstance(self._loaded, TrtxError):
            return {"outcomes": pickle.dumps(self._loaded)}
        predictor, queue = self._loaded
        paths = pickle.loads(share["paths"])
        outcomes = list(streaming.predict(predictor, paths, queue=queue, tiling=self._tiling))
        return {"outcomes": pickle.dumps(outcomes)}
