"""Shortens Python's switch interval while threads hand the GIL over for every frame.

A thread that waits for the GIL sleeps for up to that interval, 5 ms by default. With 0.1 ms, eight producers
commit about a quarter more frames.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INTERVAL = 1e-4  # seconds
_lock = threading.Lock()
_saved: list[float] = []  # the program's own interval, once for each caller that is inside


@contextmanager
def short_switch_interval() -> Iterator[None]:
    """The last caller to leave restores the program's interval, unless the program has set another."""
    with _lock:
        _saved.append(_saved[0] if _saved else sys.getswitchinterval())
        if len(_saved) == 1 and _saved[0] > INTERVAL:
            sys.setswitchinterval(INTERVAL)
    try:
        yield
    finally:
        with _lock:
            own = _saved.pop()
            if not _saved and round(sys.getswitchinterval(), 6) == INTERVAL:
                sys.setswitchinterval(own)
