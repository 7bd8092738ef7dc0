"""Lets Ctrl-C through a long call into TensorRT.

Python raises KeyboardInterrupt in the main thread's next line of Python. During such a call that line is in
our logger, and TensorRT discards what a logger raises. So the call gets a thread, and the caller waits.
"""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from trtx.nvidia.cuda import machine

Result = TypeVar("Result")

_POLL = 0.1  # seconds; on Windows, no signal ends a wait
_GRACE = 3  # seconds that a cancelled call has in which to return
# Calls that outlived their callers. Each exception's frames own the weights that its call still reads.
_abandoned: dict[Future[Any], BaseException] = {}


def interruptible(call: Callable[[], Result], cancel: Callable[[], object] | None = None) -> Result:
    """Returns `call()`, which runs in the caller's CUDA context.

    When a signal's handler raises, `cancel` asks the call to return. One that does not is left running.
    """
    if threading.current_thread() is not threading.main_thread():
        return call()
    future: Future[Result] = Future()
    enter_context = machine.share_context()

    def work() -> None:
        try:
            enter_context()
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=work, name="trtx-tensorrt", daemon=True)
    try:
        thread.start()
        while not future.done():
            wait([future], _POLL)
    except BaseException as interrupt:
        _abandoned[future] = interrupt
        future.add_done_callback(_abandoned.pop)
        if cancel is not None:
            cancel()
            wait([future], _GRACE)
        raise
    thread.join()
    return future.result()


@atexit.register
def _leave_abandoned_calls() -> None:
    """An orderly exit would unload TensorRT under a running call, and crash."""
    if _abandoned:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(130)
