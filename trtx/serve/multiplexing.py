"""Reads several feeds at once, each on a thread of its own, and hands their chunks to one consumer.

A hand-over between threads costs more than all the other work for a frame, so frames travel in chunks.
"""

import atexit
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from queue import SimpleQueue
from typing import Any, TypeAlias

from trtx.serve.outcomes import Outcome

Chunk: TypeAlias = Callable[[], list[Outcome[Any]]]  # waits for frames that are running
_GRACE = 1.5  # seconds for which closing waits for the feeds that may be stuck


class Feed:
    """Frames that keep their order: one video's, or those of several files that follow one another."""

    unit = "images"
    length: int | None = None
    window = 2  # how many chunks it may be ahead of the consumer; at 1, it reads only when that is ready
    may_hang = False  # whether it reads from a network or a camera, and so may not notice that it must stop

    def chunks(self, stopped: threading.Event) -> Generator[Chunk, None, None]:
        """Sets frames running, and yields what waits for them."""
        raise NotImplementedError


class Multiplexer:
    """Gives the chunks of the running feeds in the order in which they were made."""

    def __init__(self) -> None:
        self.running: dict[Feed, tuple[threading.Thread, SimpleQueue[None]]] = {}
        self._made: SimpleQueue[tuple[Feed, Chunk | BaseException | None]] = SimpleQueue()
        self._stopped = threading.Event()
        atexit.register(self.close)  # no thread may be inside a decoder when Python ends

    def start(self, feed: Feed) -> None:
        consumed: SimpleQueue[None] = SimpleQueue()  # an item for each chunk that the consumer is done with
        thread = threading.Thread(target=self._read, args=(feed, consumed), name="trtx-feed", daemon=True)
        thread.start()
        self.running[feed] = (thread, consumed)

    def take(self) -> tuple[Feed, Chunk | None]:
        """Waits for a chunk, or for None from a feed that has ended. A feed's exception is raised here."""
        feed, made = self._made.get()
        if isinstance(made, BaseException):
            raise made
        if made is None:
            self.running.pop(feed)[0].join()
        return feed, made

    def release(self, feed: Feed) -> None:
        """Lets the feed make one more chunk."""
        self.running[feed][1].put(None)

    def close(self) -> None:
        """Stops every feed."""
        self._stopped.set()
        for feed in self.running:
            self.release(feed)
        deadline = time.monotonic() + _GRACE
        for feed, (thread, _) in self.running.items():
            thread.join(max(deadline - time.monotonic(), 0) if feed.may_hang else None)
        self.running.clear()
        atexit.unregister(self.close)

    def _read(self, feed: Feed, consumed: SimpleQueue[None]) -> None:
        ahead = 0
        try:
            with closing(feed.chunks(self._stopped)) as chunks:
                for chunk in chunks:
                    self._made.put((feed, chunk))
                    ahead += 1
                    while ahead >= feed.window and not self._stopped.is_set():
                        consumed.get()
                        ahead -= 1
                    if self._stopped.is_set():
                        return
        except BaseException as error:
            self._made.put((feed, error))
        else:
            self._made.put((feed, None))
