"""A queue that gathers frames from many threads into batches.

Producers copy their frames straight into an open lane's pinned buffer, in parallel and outside the GIL.
A full batch starts at once, beside or behind those that are running. A partial one starts only when the
device is idle, so a lone frame never waits, and a busy device is not given small or padded batches.
The GIL bounds the rate, so an array like its batch's first takes a place that the lane has laid out ahead.
Futures' callbacks run on threads of their own, since one that commits may wait for a worker to make room.
"""

from __future__ import annotations

import atexit
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from trtx.errors import TrtxError
from trtx.formats.manifest import Postprocess
from trtx.runtime import gil
from trtx.runtime.backend import Backend, Lane, Vacancies, copy_rows
from trtx.runtime.futures import Future, Group, Outcome, Worker, settle_all, start_all
from trtx.runtime.usage import Usage
from trtx.tasks.filtering import ClassChoice
from trtx.tasks.image.frames import Frame, as_frame, check_several

log = logging.getLogger(__name__)

_UINT8 = np.dtype(np.uint8)


class QueueFullError(TrtxError, queue.Full):
    """Every buffer was taken for longer than the caller would wait."""


class _CallbackThread(threading.Thread):
    """Runs the callbacks that workers hand over."""


class _Part(NamedTuple):
    """Frames of a group that lie side by side in a batch."""

    group: Group
    first: int  # in the group
    places: slice  # in the batch
    errors: dict[int, Exception]  # of the copies that failed, by their order in this part


@dataclass
class _Batch:
    lane: Lane
    full: bool = False  # whether it takes no more frames
    count: int = 0
    vacancies: Vacancies | None = None  # while the frames after the first have all taken one
    futures: list[tuple[int, Future]] = field(default_factory=list)  # of single frames, with their places
    parts: list[_Part] = field(default_factory=list)
    # A lock for each producer, which holds it until its frames are in, however its commit ends.
    copies: list[threading.Lock] = field(default_factory=list)

    def withdraw_vacancies(self) -> None:
        """Tells the lane how many were taken, which it must know before its next call. The lock is held."""
        if self.vacancies and self.count > 1:
            self.lane.occupy(self.count - 1)
        self.vacancies = None


class Queue:
    """Made by `Predictor.queue`. Close it, or use it in a `with` block."""

    def __init__(
        self,
        backend: Backend,
        choose: Callable[..., Postprocess],  # gives the settings, with a frame's own options applied
        streams: int,
        buffers: int,
        channels: int = 3,
        prepared: bool = True,
        short_switch_interval: bool = True,
    ) -> None:
        if not 1 <= streams <= buffers <= 64:
            raise TrtxError(
                f"{streams} streams cannot share {buffers} buffers", "keep 1 <= streams <= buffers <= 64"
            )
        self._choose, self._settings, self._channels = choose, choose(), channels
        self._driver = backend.driver
        self._short_switch_interval = short_switch_interval and backend.driver is not None
        self._free = [backend.lane() for _ in range(buffers)]
        for lane in self._free if prepared else ():
            lane.prepare()
        self._batches: deque[_Batch] = deque()  # oldest first; only the last takes more frames
        self._running = 0  # batches that workers have taken and not given back
        self._usage = Usage()
        self._closed = False
        self._lock = threading.Lock()
        self._has_room, self._has_work = threading.Condition(self._lock), threading.Condition(self._lock)
        self._callbacks: deque[list[Callable[[], object]]] = deque()  # a list for each finished batch
        self._has_callbacks = threading.Condition(self._lock)
        # A GPU is given one batch more, which keeps it busy while a worker settles a batch's futures.
        workers = min(streams + (backend.driver is not None), buffers)
        self._buffers, self._working = buffers, workers
        self._threads: list[threading.Thread] = [
            *(Worker(target=self._work, name="trtx", daemon=True) for _ in range(workers)),
            *(_CallbackThread(target=self._call_back, name="trtx", daemon=True) for _ in range(streams)),
        ]
        for thread in self._threads:
            thread.start()
        atexit.register(self.close)

    def commit(
        self,
        image: Any,
        *,
        timeout: float | None = None,
        conf: float | None = None,
        iou: float | None = None,
        classes: ClassChoice | None = None,
        agnostic: bool | None = None,
    ) -> Future:
        """Queues an image. While the queue is full it waits; after `timeout` seconds it raises `queue.Full`.

        An ordinary array has been copied when this returns. A CUDA array or a pinned frame is read in place,
        and must not change until its future is done. A bad image fails its own future.
        """
        settings, future = self._settings, Future()
        if not (conf is None and iou is None and classes is None and agnostic is None):
            settings = self._choose(conf=conf, iou=iou, classes=classes, agnostic=agnostic)
        elif type(image) is np.ndarray and image.dtype is _UINT8 and self._fill_vacancy(image, future):
            return future
        try:
            frame = as_frame(image, self._channels)
        except TrtxError as error:
            future.set_exception(error)
            return future
        with (copying := threading.Lock()):
            with self._uncontended():
                placed = self._reserve(frame, settings, timeout)
                if isinstance(placed, Exception):
                    future.set_exception(placed)
                    return future
                batch, fill = placed
                batch.copies.append(copying)
                index = batch.count - 1
                if not index and settings is self._settings:
                    batch.vacancies = batch.lane.vacancies()
            try:
                fill()
                batch.futures.append((index, future))
            except Exception as error:
                future.set_exception(error)
        return future

    def _fill_vacancy(self, image: np.ndarray, future: Future) -> bool:
        """Queues an array like its batch's first, if there is room. Most frames come this way."""
        with (copying := threading.Lock()):
            with self._uncontended():
                if not self._batches or not (vacancies := (batch := self._batches[-1]).vacancies):
                    return False
                shape, rows, targets, in_place = vacancies
                index = batch.count
                if image.shape != shape or index == len(targets) or id(image) in in_place or self._closed:
                    return False
                batch.copies.append(copying)
                batch.count = index + 1
            try:
                if rows is None:
                    targets[index] = image
                else:
                    copy_rows(image, rows, targets[index])
                batch.futures.append((index, future))
            except Exception as error:
                future.set_exception(error)
        return True

    def commits(self, images: Iterable[Any], **options: Any) -> list[Future]:
        """`commit` for each image, with the same options. One that times out fails its own future."""
        check_several(images, "call `commit(image)`", self._channels)
        committed = []
        for image in images:
            try:
                committed.append(self.commit(image, **options))
            except QueueFullError as error:
                committed.append(Future())
                committed[-1].set_exception(error)
        return committed

    def _commit_all(self, frames: Sequence[Frame], settings: Postprocess | None = None) -> Group:
        """Queues frames that are already checked, under one future. It takes the lock once for each batch."""
        group, settings, first = Group(len(frames)), settings or self._settings, 0
        while first < len(frames):
            first += self._commit_part(group, frames, first, settings)
        return group

    def _commit_part(self, group: Group, frames: Sequence[Frame], first: int, settings: Postprocess) -> int:
        """Queues the frames from `first` on that fit one batch, and returns how many it dealt with."""
        with (copying := threading.Lock()):
            with self._uncontended():
                placed = self._reserve(frames[first], settings, None)
                if isinstance(placed, Exception):
                    group.settle(first, [placed])  # nobody has its future yet, so no callback runs
                    return 1
                batch, start, fills = placed[0], placed[0].count - 1, [placed[1]]
                batch.copies.append(copying)
                with suppress(TrtxError, MemoryError):  # the frame is refused again, as the next part's first
                    for index in range(first + 1, len(frames)):
                        if not (fill := self._join(batch, frames[index], settings)):
                            break
                        fills.append(fill)
            errors: dict[int, Exception] = {}
            for fill in dict.fromkeys(fills):  # frames from one CUDA stream share their wait for it
                try:
                    fill()
                except Exception as error:
                    errors |= {index: error for index, each in enumerate(fills) if each is fill}
            batch.parts.append(_Part(group, first, slice(start, start + len(fills)), errors))
        return len(fills)

    def close(self, *, cancel: bool = False) -> None:
        """Settles every future: those that wait are run, or with `cancel` are cancelled."""
        with self._lock:
            self._closed = True
            batches = self._batches if cancel else ()
            waiting: list[Future | Group] = [future for batch in batches for _, future in batch.futures]
            waiting += [part.group for batch in batches for part in batch.parts]
            self._has_work.notify_all()
            self._has_room.notify_all()
        for future in waiting:
            future.cancel()
        if threading.current_thread() not in self._threads:  # a future's callback may close the queue
            for thread in self._threads:
                thread.join()
            if self._free:
                log.debug("the queue ran %s", self._usage)
            self._free.clear()
            atexit.unregister(self.close)

    def __enter__(self) -> Queue:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close(cancel=kind is not None)

    def _uncontended(self) -> threading.Lock:
        """Returns the lock once it is free.

        A thread that blocks on a lock wakes owning it but not the GIL, so the next one blocks too. Under
        load that convoy never ends, and costs every frame two more switches of thread.
        """
        while self._lock.locked():
            time.sleep(50e-6)
        return self._lock

    def _reserve(
        self, frame: Frame, settings: Postprocess, timeout: float | None
    ) -> tuple[_Batch, Callable[[], None]] | Exception:
        """A place for the frame, or why a lane refused it. The lock is held."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._closed:
            # Slow callbacks hold producers back, or results would pile up. They never hold each other back.
            admitted = len(self._callbacks) < self._buffers or isinstance(
                threading.current_thread(), _CallbackThread
            )
            try:
                if admitted and self._batches and (fill := self._join(self._batches[-1], frame, settings)):
                    return self._batches[-1], fill
                if admitted and self._free and (fill := self._free[-1].reserve(frame, settings)):
                    lane = self._free.pop()
                    self._batches.append(_Batch(lane, lane.full, 1))
                    self._wake_worker()
                    return self._batches[-1], fill
            except (TrtxError, MemoryError) as error:
                return error
            if not self._has_room.wait(None if deadline is None else deadline - time.monotonic()):
                raise QueueFullError("the queue is full", "commit more slowly, wait longer, or add buffers")
        raise TrtxError("the queue is closed", "commit before closing it")

    def _join(self, batch: _Batch, frame: Frame, settings: Postprocess) -> Callable[[], None] | None:
        """Takes a place in a batch that is waiting, if it has one for this frame. The lock is held."""
        if batch.full:
            return None
        batch.withdraw_vacancies()
        if fill := batch.lane.reserve(frame, settings):
            batch.count += 1
        if not fill or batch.lane.full:
            batch.full = True
            self._wake_worker()
        return fill

    def _is_due(self) -> bool:
        return bool(self._batches) and (self._batches[0].full or not self._running)

    def _wake_worker(self) -> None:
        if self._is_due():
            self._has_work.notify()

    def _work(self) -> None:
        worker = cast(Worker, threading.current_thread())
        try:
            with ExitStack() as stack:
                if self._short_switch_interval:
                    stack.enter_context(gil.short_switch_interval())
                with suppress(TrtxError):  # each batch then meets the error, and reports it
                    if self._driver:
                        stack.enter_context(self._driver.dedicated())
                while (batch := self._take()) is not None:
                    worker.callbacks = []
                    self._run(batch)
                    if worker.callbacks:
                        with self._lock:
                            self._callbacks.append(worker.callbacks)
                            self._has_callbacks.notify()
        finally:
            with self._lock:
                self._working -= 1
                self._has_callbacks.notify_all()

    def _run(self, batch: _Batch) -> None:
        futures = start_all(batch.futures)
        outcomes: list[Outcome]
        try:
            outcomes, span = list(batch.lane.run()), batch.lane.span
        except Exception as error:
            outcomes, span = [error] * batch.count, None
        # The lane goes back first, so that whoever sees a result finds room for the next frame.
        with self._uncontended():
            self._free.append(batch.lane)
            self._running -= 1
            if span:
                self._usage.add(span)
            self._wake_worker()
            self._has_room.notify_all()
        settle_all(futures, outcomes)
        for group, first, places, errors in batch.parts:
            own: list[Outcome] = outcomes[places]
            for index, failure in errors.items():
                own[index] = failure
            group.settle(first, own)

    def _call_back(self) -> None:
        while True:
            with self._lock:
                self._has_callbacks.wait_for(lambda: self._callbacks or not self._working)
                if not self._callbacks:
                    return
                callbacks = self._callbacks.popleft()
                self._has_room.notify_all()
            for callback in callbacks:
                try:
                    callback()
                except BaseException:  # even sys.exit() must not end the thread that later callbacks need
                    log.exception("a future's callback failed")

    def _take(self) -> _Batch | None:
        with self._uncontended():
            self._has_work.wait_for(lambda: self._is_due() or (self._closed and not self._batches))
            if not self._batches:
                self._has_work.notify()  # the next idle worker ends too
                return None
            batch = self._batches.popleft()
            batch.withdraw_vacancies()
            self._running += 1
            self._wake_worker()
        for copying in reversed(batch.copies):  # once the latest has ended, most others have
            copying.acquire()
        return batch
