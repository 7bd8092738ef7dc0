"""Sets frames running on the engine, and feeds it files of images and of tensors."""

import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from trtx.errors import TrtxError
from trtx.formats import finding, tensorfile
from trtx.formats.manifest import Postprocess
from trtx.runtime.batching import Queue
from trtx.runtime.crops import views
from trtx.runtime.predictor import Predictor, results_of_tensors
from trtx.runtime.tiling import Tiling
from trtx.serve import nvjpeg
from trtx.serve.decoders import Decoding, cores
from trtx.serve.multiplexing import Chunk, Feed
from trtx.serve.outcomes import Outcome, failed
from trtx.serve.sources import Named
from trtx.tasks.filtering import settings_for
from trtx.tasks.image.frames import Frame, frame_channels, read_image
from trtx.tasks.results import Result

T = TypeVar("T")
Running: TypeAlias = Callable[[], Sequence[Result | BaseException]]  # waits for some frames' results
_DECODERS = min(8, cores())
_SHARE = 8  # files that a thread decodes in one task


@dataclass(frozen=True)
class Feeder:
    """The way to the engine, which all the feeds of a run share."""

    predictor: Predictor
    decoding: Decoding
    queue: Queue | None  # None for one image alone, since a queue's buffers take a while to make
    tiling: Tiling | None
    options: Mapping[str, Any]  # as for `Predictor.batch`

    @cached_property
    def settings(self) -> Postprocess:
        return settings_for(self.predictor.manifest, **self.options)

    @property
    def channels(self) -> int:
        return frame_channels(self.predictor.manifest)

    def window(self, chunk: int) -> int:
        """Returns how many chunks of this many frames keep the engine busy. Kept frames take memory."""
        if self.decoding.keep_frames:
            return 2
        return max(2, math.ceil(4 * self.predictor.manifest.max_batch / chunk))

    def start(self, outcomes: list[Outcome[Any]], frames: Sequence[Any]) -> Chunk:
        """Sets each outcome's frame running."""
        keep_frames = self.decoding.keep_frames
        for outcome, frame in zip(outcomes, frames, strict=True):
            outcome.size = frame.shape[:2]
            if keep_frames:
                outcome.frame = frame
        if self.tiling is None:
            return partial(_finish, outcomes, self._commit(frames))
        tiled = zip(outcomes, frames, strict=True)
        return partial(_joined, [self._start_tiles(*each, self.tiling) for each in tiled])

    def _start_tiles(self, outcome: Outcome[Any], frame: Frame, tiling: Tiling) -> Chunk:
        try:
            tiles = tiling.tiles((frame.shape[0], frame.shape[1]))
            running = self._commit(views(frame, tiles, self.predictor._upload))
        except TrtxError as error:
            return partial(_finish, [outcome], [error].copy)

        def merge() -> Sequence[Result | BaseException]:
            results = running()
            errors = [result for result in results if isinstance(result, BaseException)]
            return errors[:1] or [tiling.merged(results, tiles, self.settings)]

        return partial(_finish, [outcome], merge)

    def _commit(self, frames: Sequence[Frame]) -> Running:
        if self.queue is None:
            return partial(self.predictor.batch, frames, **self.options)
        return self.queue._commit_all(frames, self.settings).result if frames else list


def _finish(outcomes: list[Outcome[Any]], running: Running) -> list[Outcome[Any]]:
    try:
        results = running()
    except TrtxError as error:
        results = [error] * len(outcomes)
    for outcome, result in zip(outcomes, results, strict=True):
        if isinstance(result, Result):
            outcome.results = [result]
        elif isinstance(result, TrtxError):
            outcome.error = failed(outcome.source, result).error
        else:
            raise result
    return outcomes


def _joined(chunks: Sequence[Chunk]) -> list[Outcome[Any]]:
    return [outcome for chunk in chunks for outcome in chunk()]


class ImageFeed(Feed):
    """Image files, decoded on the GPU or on several threads."""

    def __init__(self, feeder: Feeder, paths: Sequence[Path]) -> None:
        self._feeder, self._paths, self.length = feeder, paths, len(paths)

    def chunks(self, stopped: threading.Event) -> Generator[Chunk, None, None]:
        if self._feeder.channels == 3 and nvjpeg.is_chosen(self._paths, self._feeder.decoding):
            return self._on_gpu()
        return self._on_cpu()

    def _on_cpu(self) -> Generator[Chunk, None, None]:
        paths, keep_frames = self._paths, self._feeder.decoding.keep_frames
        size = 1 if keep_frames else max(1, min(_SHARE, len(paths) // (16 * _DECODERS)))
        self.window = self._feeder.window(size)
        shares = (paths[start : start + size] for start in range(0, len(paths), size))
        return _in_parallel((partial(self._start, share) for share in shares), _DECODERS)

    def _on_gpu(self) -> Generator[Chunk, None, None]:
        """What the GPU does not decode goes to the CPU, which decodes it or names it as broken."""
        paths = iter(self._paths)
        with ExitStack() as stack:
            batches = stack.enter_context(nvjpeg.decoded(self._paths, self._feeder.decoding))
            pool = ThreadPoolExecutor(_DECODERS, "trtx-decode")
            stack.callback(pool.shutdown, cancel_futures=True)
            for frames in batches:
                self.window = max(3, self._feeder.window(max(len(frames), _SHARE)))
                outcomes = [Outcome(path) for path in itertools.islice(paths, len(frames))]
                decoded, others = [], {}
                for index, frame in enumerate(frames):
                    if frame is None:
                        others[index] = pool.submit(self._start, [outcomes[index].source])
                    else:
                        decoded.append(outcomes[index])
                running = self._feeder.start(decoded, [frame for frame in frames if frame is not None])
                yield partial(_mixed, running, {index: other.result for index, other in others.items()})
            pool.shutdown()

    def _start(self, paths: Sequence[Path]) -> Chunk:
        """Commits each image as soon as it is decoded, so that a thread holds only one."""
        chunks, channels = [], self._feeder.channels
        for path in paths:
            try:
                chunks.append(self._feeder.start([Outcome(path)], [read_image(path, channels)]))
            except TrtxError as error:
                chunks.append([failed(path, error)].copy)
        return partial(_joined, chunks)


def _mixed(running: Chunk, others: dict[int, Callable[[], Chunk]]) -> list[Outcome[Any]]:
    """Puts the outcomes of the images that the CPU decoded in their places among the rest."""
    outcomes = running()
    for index, started in others.items():
        outcomes[index:index] = started()()
    return outcomes


def _in_parallel(tasks: Iterable[Callable[[], T]], threads: int) -> Generator[T, None, None]:
    """Yields the tasks' results in order. `Executor.map` would start every task at once."""
    pool = ThreadPoolExecutor(threads, "trtx-decode")
    pending: deque[Callable[[], T]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(task).result)
            if len(pending) == 2 * threads:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()
    finally:
        pool.shutdown(cancel_futures=True)


class TensorFeed(Feed):
    """Files of tensors, which the network takes as they are."""

    unit = "tensors"

    def __init__(self, feeder: Feeder, found: Sequence[Path | Named]) -> None:
        self._feeder, self._found, self.length = feeder, found, len(found)

    def chunks(self, stopped: threading.Event) -> Generator[Chunk, None, None]:
        for source in self._found:
            yield [self._run(source)].copy

    def _run(self, source: Path | Named) -> Outcome[Any]:
        predictor = self._feeder.predictor
        try:
            inputs = _read_inputs(source, [tensor.name for tensor in predictor.manifest.inputs])
            return Outcome(source, results_of_tensors(predictor, inputs, self._feeder.settings))
        except TrtxError as error:
            return failed(source, error)


def _read_inputs(source: Path | Named, names: list[str]) -> dict[str, np.ndarray]:
    if isinstance(source, Named):
        return {name: tensorfile.read(path) for name, path in source.paths.items()}
    if finding.is_tensor(source):
        if len(names) > 1:
            remedy = f"give an .npz, or {' '.join(f'{name}=FILE' for name in names)}"
            raise TrtxError(f"is one tensor, and the engine takes {len(names)}", remedy)
        return {names[0]: tensorfile.read(source)}
    arrays = tensorfile.read_archive(source)
    for array in arrays.values():
        tensorfile.check_real(array, source)
    return dict(zip(names, arrays.values(), strict=True)) if len(arrays) == len(names) == 1 else arrays
