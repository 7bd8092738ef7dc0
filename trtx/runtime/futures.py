"""The futures that a queue gives out, and whose callbacks it keeps off the threads that run batches."""

from __future__ import annotations

import _thread
import asyncio
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent import futures
from functools import partial
from typing import Any, TypeAlias, TypeVar

from trtx.tasks.results import Result

T = TypeVar("T")
Outcome: TypeAlias = Result | Exception


class Worker(threading.Thread):
    """Runs batches, and none of the user's code."""

    callbacks: list[Callable[[], object]]  # those that its latest batch has made due


class _LazyCondition(_thread.RLock):  # type: ignore[misc]
    """What a future uses of a `threading.Condition`. That class is Python, so it is made only to wait."""

    _waiting: threading.Condition | None = None

    def wait(self, timeout: float | None = None) -> bool:
        self._waiting = self._waiting or threading.Condition(self)
        return self._waiting.wait(timeout)

    def notify_all(self) -> None:
        if self._waiting:
            self._waiting.notify_all()


class _Deferring(futures.Future[T]):
    def __init__(self) -> None:
        # These are the base class's attributes. Its own condition would more than double a future's cost.
        self._condition = _LazyCondition()  # type: ignore[assignment]
        self._state, self._result, self._exception = "PENDING", None, None
        self._waiters = []
        self._done_callbacks: list[Callable[[Any], object]] = []

    def __await__(self) -> Generator[Any, None, T]:
        return asyncio.wrap_future(self).__await__()

    def add_done_callback(self, fn: Callable[[futures.Future[T]], object]) -> None:
        super().add_done_callback(partial(_call_or_defer, fn))


def _call_or_defer(callback: Callable[[Any], object], future: futures.Future[Any]) -> None:
    if isinstance(thread := threading.current_thread(), Worker):
        thread.callbacks.append(partial(callback, future))
    else:
        callback(future)


class Future(_Deferring[Result]):
    """A frame's result, which can be waited for or awaited."""


class Group(_Deferring[list[Outcome]]):
    """One future for many frames, which may span batches. It gives each frame's result or error, in order."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._outcomes: list[Any] = [None] * count
        self._missing, self._counting = count, threading.Lock()
        if not count:
            self.set_result([])

    def settle(self, first: int, outcomes: Sequence[Outcome]) -> None:
        """Records what became of one or more frames, from `first` on. Each frame is settled once."""
        self._outcomes[first : first + len(outcomes)] = outcomes
        with self._counting:
            self._missing -= len(outcomes)
            complete = not self._missing
        if complete and self.set_running_or_notify_cancel():
            self.set_result(self._outcomes)
