"""A queue that gathers frames from many threads into batches.

Producers copy their frames straight into an open lane's pinned buffer. A worker takes that lane as soon as
it is free, with however many frames it holds, so batches grow only while the GPU is behind.
Futures' callbacks run on threads of their own, since one that commits may wait for a worker to make room.
"""

from __future__ import annotations

import asyncio
import atexit
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent import futures
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from trtx.errors import TrtxError
from trtx.formats.manifest import Postprocess
from trtx.runtime.backend import Backend, Lane
from trtx.tasks.filtering import ClassChoice
from trtx.tasks.image.frames import Frame, as_frame, check_several
from trtx.tasks.results import Result

log = logging.getLogger(__name__)


class QueueFullError(TrtxError, queue.Full):
    """Every buffer was taken for longer than the caller would wait."""


class _Worker(threading.Thread):
    """Runs batches, and none of the user's code."""

    callbacks: list[Callable[[], object]]  # those that its latest batch has made due


class _CallbackThread(threading.Thread):
    """Runs the callbacks that workers hand over."""


class Future(futures.Future[Result]):
    """A frame's result, which can be waited for or awaited."""

    def __await__(self) -> Generator[Any, None, Result]:
        return asyncio.wrap_future(self).__await__()

    def add_done_callback(self, fn: Callable[[futures.Future[Result]], object]) -> None:
        super().add_done_callback(partial(_call_or_defer, fn))


def _call_or_defer(callback: Callable[[Any], object], future: futures.Future[Result]) -> None:
    if isinstance(thread := threading.current_thread(), _Worker):
        thread.callbacks.append(partial(callback, future))
    else:
        callback(future)


@dataclass
class _Batch:
    lane: Lane
    waiting: list[Future | None] = field(default_factory=list)  # None where the copy failed
    # An item for each copy that has ended. Unlike a lock, this never makes a producer wait.
    copied: queue.SimpleQueue[None] = field(default_factory=queue.SimpleQueue)


class Queue:
    """Made by `Predictor.queue`. Close it, or use it in a `with` block."""

    def __init__(
        self,
        backend: Backend,
        settings: Postprocess,
        streams: int,
        buffers: int,
        channels: int = 3,
        choose: Callable[..., Postprocess] | None = None,
    ) -> None:
        if not 1 <= streams <= buffers <= 64:
            raise TrtxError(
                f"{streams} streams cannot share {buffers} buffers", "keep 1 <= streams <= buffers <= 64"
            )
        self._choose, self._channels = (
            choose or settings.changed,
            channels,
        )  # `choose` applies a frame's options
        self._free = [backend.lane() for _ in range(buffers)]
        for lane in self._free:
            lane.prepare()
        self._batches: deque[_Batch] = deque()  # oldest first; only the last takes more frames
        self._closed = False
        self._lock = threading.Lock()
        self._has_room, self._has_work = threading.Condition(self._lock), threading.Condition(self._lock)
        self._callbacks: deque[list[Callable[[], object]]] = deque()  # a list for each finished batch
        self._has_callbacks = threading.Condition(self._lock)
        self._buffers, self._working = buffers, streams
        self._threads = [
            kind(target=target, name="trtx", daemon=True)
            for kind, target in [(_Worker, self._work), (_CallbackThread, self._call_back)] * streams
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
        settings, future = self._choose(conf=conf, iou=iou, classes=classes, agnostic=agnostic), Future()
        try:
            frame = as_frame(image, self._channels)
        except TrtxError as error:
            future.set_exception(error)
            return future
        with self._lock:
            placed = self._reserve(frame, settings, timeout)
            if isinstance(placed, Exception):
                future.set_exception(placed)
                return future
            batch, fill = placed
            index = len(batch.waiting)
            batch.waiting.append(None)
        try:
            fill()
            batch.waiting[index] = future
        except Exception as error:
            future.set_exception(error)
        finally:
            batch.copied.put(None)
        return future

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

    def close(self, *, cancel: bool = False) -> None:
        """Settles every future: those that wait are run, or with `cancel` are cancelled."""
        with self._lock:
            self._closed = True
            waiting = [future for batch in self._batches for future in batch.waiting if future and cancel]
            self._has_work.notify_all()
            self._has_room.notify_all()
        for future in waiting:
            future.cancel()
        if threading.current_thread() not in self._threads:  # a future's callback may close the queue
            for thread in self._threads:
                thread.join()
            self._free.clear()
            atexit.unregister(self.close)

    def __enter__(self) -> Queue:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close(cancel=kind is not None)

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
                if admitted and self._batches and (fill := self._batches[-1].lane.reserve(frame, settings)):
                    return self._batches[-1], fill
                if admitted and self._free and (fill := self._free[-1].reserve(frame, settings)):
                    self._batches.append(_Batch(self._free.pop()))
                    self._has_work.notify()
                    return self._batches[-1], fill
            except (TrtxError, MemoryError) as error:
                return error
            if not self._has_room.wait(None if deadline is None else deadline - time.monotonic()):
                raise QueueFullError("the queue is full", "commit more slowly, wait longer, or add buffers")
        raise TrtxError("the queue is closed", "commit before closing it")

    def _work(self) -> None:
        worker = cast(_Worker, threading.current_thread())
        try:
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
        waiting = [
            future if future and future.set_running_or_notify_cancel() else None for future in batch.waiting
        ]
        outcome: list[Result] | Exception
        try:
            outcome = batch.lane.run()
        except Exception as error:
            outcome = error
        # The lane goes back first, so that whoever sees a result finds room for the next frame.
        with self._lock:
            self._free.append(batch.lane)
            self._has_room.notify_all()
        for index, future in enumerate(waiting):
            if future is None:
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome[index])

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
        with self._lock:
            self._has_work.wait_for(lambda: self._batches or self._closed)
            if not self._batches:
                return None
            batch = self._batches.popleft()
        for _ in batch.waiting:
            batch.copied.get()
        return batch
