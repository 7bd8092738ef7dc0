"""The futures that a queue gives out, and whose callbacks it keeps off the threads that run batches."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent import futures
from functools import cached_property, partial
from typing import Any, TypeAlias, TypeVar

from trtx.tasks.results import Result

T = TypeVar("T")
Outcome: TypeAlias = Result | Exception

_DONE = frozenset(("CANCELLED", "CANCELLED_AND_NOTIFIED", "FINISHED"))
_UNWATCHED = threading.RLock()  # guards the state of every future that has no condition of its own yet


class Worker(threading.Thread):
    """Runs batches, and none of the user's code."""

    callbacks: list[Callable[[], object]]  # those that its latest batch has made due


class _Deferring(futures.Future[T]):
    """Makes its condition only when somebody waits for it, cancels it or adds a callback.

    Most futures are only asked whether they are done, and a condition would be most of a frame's cost.
    """

    __init__ = object.__init__
    _state = "PENDING"  # these three are the base class's
    _result: Any = None
    _exception: BaseException | None = None
    _watched: threading.Condition | None = None

    @cached_property
    def _condition(self) -> threading.Condition:  # type: ignore[override]
        with _UNWATCHED:
            if self._watched is None:
                self._waiters = []
                self._done_callbacks: list[Callable[[Any], object]] = []
                self._watched = threading.Condition()
            return self._watched

    def done(self) -> bool:
        return self._state in _DONE

    def result(self, timeout: float | None = None) -> T:
        if self._state == "FINISHED" and self._exception is None:
            return self._result
        return super().result(timeout)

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


def start_all(waiting: Sequence[tuple[int, Future]]) -> list[tuple[int, Future]]:
    """Marks a batch's futures as running, and returns those that were not cancelled, with their places."""
    with _UNWATCHED:
        for _, future in waiting:
            if future._watched is None:
                future._state = "RUNNING"
    return [x for x in waiting if x[1]._state == "RUNNING" or x[1].set_running_or_notify_cancel()]


def settle_all(running: Sequence[tuple[int, Future]], outcomes: Sequence[Outcome]) -> None:
    """Gives each future the outcome at its place in the batch."""
    others = []
    with _UNWATCHED:
        for index, future in running:
            outcome = outcomes[index]
            if future._watched is None and isinstance(outcome, Result):
                future._result = outcome
                future._state = "FINISHED"
            else:
                others.append((future, outcome))
    for future, outcome in others:
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


class Group(_Deferring[list[Outcome]]):
    """One future for many frames, which may span batches. It gives each frame's result or error, in order."""

    def __init__(self, count: int) -> None:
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
