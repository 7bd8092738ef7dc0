"""Ctrl-C, and the signals that a command treats in the same way."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

# From `kill`, Docker and systemd; and from a terminal that closes.
_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def stopping_as_interrupt() -> Iterator[None]:
    """Make SIGTERM and SIGHUP do what Ctrl-C does. One that is ignored, as under `nohup`, stays so."""
    stopping = False

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal stopping
        if not stopping:  # `timeout` sends two, and the second must not cut the cleaning up short
            stopping = True
            interrupt = signal.getsignal(signal.SIGINT)  # which a shell's background job ignores
            (interrupt if callable(interrupt) else signal.default_int_handler)(number, frame)

    with ExitStack() as stack:
        for number in _STOPS:
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.enter_context(_handling(number, stop))
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C until the block has ended."""
    received: set[int] = set()
    with _handling(signal.SIGINT, lambda number, _: received.add(number)):
        yield
    if any(signal.getsignal(number) != signal.SIG_IGN for number in received):
        raise KeyboardInterrupt


@contextmanager
def _handling(number: int, handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # which alone is given signals
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)
