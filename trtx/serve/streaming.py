"""Many sources through a predictor: decoded on threads, batched by the queue, and given back in order."""

import itertools
import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from tqdm import tqdm

from trtx.errors import TrtxError
from trtx.formats import finding, tensorfile
from trtx.runtime.batching import Queue
from trtx.runtime.predictor import Predictor, results_of_tensors
from trtx.serve import nvjpeg, sources
from trtx.serve.decoders import Decoder, Decoding
from trtx.tasks.image.frames import Moment, frame_channels, read_image
from trtx.tasks.results import Result

log = logging.getLogger(__name__)

T = TypeVar("T")
S = TypeVar("S", bound=sources.Source)
_DECODERS = min(8, os.cpu_count() or 1)


@dataclass(frozen=True)
class Outcome(Generic[S]):
    """What became of one source, or of one frame of a video: its results, or else an error that names it."""

    source: S
    results: Sequence[Result] = ()  # a tensor has one for each image of its batch
    size: tuple[int, ...] | None = None  # an image's height and width
    frame: np.ndarray | None = None
    moment: Moment | None = None
    error: TrtxError | None = None
    pixel_aspect: Fraction = Fraction(1)  # a pixel's width over its height, which anamorphic video sets


def predict(
    predictor: Predictor,
    found: Sequence[S],
    *,
    keep_frames: bool = False,
    queue: Queue | None = None,
    decoder: Decoder = "auto",
) -> Generator[Outcome[S], None, None]:
    """Each outcome, in order. Only a fixed number are under way, however many there are.

    Close the generator to stop early. A `queue` that is given is used, and left open.
    """
    decoding = Decoding.of(predictor, decoder, keep_frames=keep_frames)
    with ExitStack() as stack:
        # A queue's buffers take a while to make, so it is opened only once there is work for it.
        run = _Run(predictor, cache(lambda: queue or stack.enter_context(predictor.queue())), decoding)
        for moving, group in itertools.groupby(found, sources.is_video):
            if moving:
                for source in group:
                    yield from run.video(source)
            else:
                yield from run.stills(list(group))


@dataclass(frozen=True)
class _Run:
    predictor: Predictor
    queue: Callable[[], Queue]
    decoding: Decoding

    @property
    def ahead(self) -> int:
        """The queue copies a frame, so one that is not kept costs nothing while it waits for a full batch."""
        return (
            2 * _DECODERS if self.decoding.keep_frames else _DECODERS + 4 * self.predictor.manifest.max_batch
        )

    def stills(self, group: Sequence[Any]) -> Iterator[Outcome[Any]]:
        if frame_channels(self.predictor.manifest) == 3 and nvjpeg.is_chosen(group, self.decoding):
            with closing(self._start_on_gpu(group)) as waits, progress(len(group), "images") as bar:
                for wait in waits:
                    yield wait()
                    bar.update()
            return
        if len(group) == 1:
            yield _finish(group[0], partial(self._start, None, group[0]))
            return
        queue = None if all(map(sources.is_raw, group)) else self.queue()
        started = _in_parallel((partial(self._start, queue, source) for source in group), self.ahead)
        with closing(started), progress(len(group), "images") as bar:
            for source, future in zip(group, started, strict=True):
                yield _finish(source, future.result)
                bar.update()

    def _start_on_gpu(self, group: Sequence[Any]) -> Generator[Callable[[], Outcome[Any]], None, None]:
        """Commits frames as the GPU decodes them, and yields what waits for each source's outcome."""
        pending: deque[Callable[[], Outcome[Any]]] = deque()
        remaining, step, ahead = iter(group), self.predictor.manifest.max_batch, self.ahead
        with ExitStack() as stack:
            batches = stack.enter_context(nvjpeg.decoded(group, self.decoding))
            queue, pool = self.queue(), ThreadPoolExecutor(_DECODERS, "trtx-decode")
            stack.callback(pool.shutdown, cancel_futures=True)
            for frames in (batch[n : n + step] for batch in batches for n in range(0, len(batch), step)):
                futures = iter(queue.commits([frame for frame in frames if frame is not None]))
                for frame, source in zip(frames, remaining, strict=False):
                    if frame is None:
                        started = pool.submit(self._start, queue, source)
                        pending.append(partial(_finish, source, started.result))
                    else:
                        kept = frame if isinstance(frame, np.ndarray) else None
                        pending.append(partial(_outcome, source, next(futures), frame.shape[:2], kept))
                while len(pending) > ahead:
                    yield pending.popleft()
            yield from pending

    def video(self, source: Any) -> Iterator[Outcome[Any]]:
        from trtx.serve.video import Video  # FFmpeg takes a while to load

        pending: deque[Callable[[], Outcome[Any]]] = deque()
        try:
            if (channels := frame_channels(self.predictor.manifest)) != 3:
                raise TrtxError(f"is a video, and the model takes {channels} channels", "give it TIFF files")
            video = Video(source, self.decoding)
            # A live frame is run alone and at once: any that waited behind it would be stale.
            queue, ahead = (None, 1) if video.live else (self.queue(), self.ahead)
            with closing(video.frames()) as frames, progress(video.length or None, "frames") as bar:
                try:
                    for moment, frame in frames:
                        pending.append(self._commit(queue, source, frame, moment, video.pixel_aspect))
                        bar.update()
                        if len(pending) == ahead:
                            yield pending.popleft()()
                except TrtxError as error:  # the frames before it come first
                    pending.append(partial(failed, source, error))
                yield from (wait() for wait in pending)
        except TrtxError as error:
            yield failed(source, error)

    def _start(self, queue: Queue | None, source: Path | sources.Named) -> Callable[[], Outcome[Any]]:
        """Reads a source and sets it running. What it returns waits for the outcome."""
        manifest = self.predictor.manifest
        if isinstance(source, Path) and not sources.is_raw(source):
            return self._commit(queue, source, read_image(source, frame_channels(manifest)))
        inputs = _read_inputs(source, [tensor.name for tensor in manifest.inputs])
        return partial(Outcome, source, results_of_tensors(self.predictor, inputs, manifest.postprocess))

    def _commit(
        self,
        queue: Queue | None,
        source: sources.Source,
        frame: np.ndarray,
        moment: Moment | None = None,
        pixel_aspect: Fraction = Fraction(1),
    ) -> Callable[[], Outcome[Any]]:
        kept = frame if self.decoding.keep_frames else None
        outcome = partial(
            Outcome, source, size=frame.shape[:2], frame=kept, moment=moment, pixel_aspect=pixel_aspect
        )
        if queue is None:
            return partial(outcome, [self.predictor(frame)])
        future = queue.commit(frame)
        return lambda: outcome([future.result()])


def _read_inputs(source: Path | sources.Named, names: list[str]) -> dict[str, np.ndarray]:
    if isinstance(source, sources.Named):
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


def _finish(source: S, start: Callable[[], Callable[[], Outcome[S]]]) -> Outcome[S]:
    try:
        return start()()
    except TrtxError as error:
        return failed(source, error)


def _outcome(
    source: S, future: Future[Result], size: tuple[int, ...], frame: np.ndarray | None
) -> Outcome[S]:
    try:
        return Outcome(source, [future.result()], size, frame)
    except TrtxError as error:
        return failed(source, error)


def failed(source: S, error: TrtxError) -> Outcome[S]:
    """The error is made anew, since its traceback holds the file's bytes."""
    return Outcome(source, error=TrtxError(error.cause, *error.hints, place=error.place or source))


def _in_parallel(tasks: Iterable[Callable[[], T]], ahead: int) -> Generator[Future[T], None, None]:
    """The tasks' futures, in order. `Executor.map` would start every task at once."""
    pool = ThreadPoolExecutor(_DECODERS, "trtx-decode")
    pending: deque[Future[T]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(task))
            if len(pending) == ahead:
                yield pending.popleft()
        while pending:
            yield pending.popleft()
    finally:
        pool.shutdown(cancel_futures=True)


def progress(total: int | None, unit: str) -> tqdm:
    return tqdm(
        total=total,
        unit=f" {unit}",
        leave=False,
        mininterval=0.1 if sys.stderr.isatty() else 30,
        disable=not log.isEnabledFor(logging.INFO),
    )
