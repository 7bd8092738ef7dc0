"""Feeds a video to the engine, and opens a live source again when it is lost."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtx.errors import TrtxError
from trtx.serve.feeds import Feeder
from trtx.serve.multiplexing import Chunk, Feed
from trtx.serve.outcomes import Outcome, failed
from trtx.serve.sources import Stream
from trtx.tasks.image.frames import Frame, Moment, is_on_device

if TYPE_CHECKING:
    from trtx.serve.video import Video

log = logging.getLogger(__name__)

RETRY = 60.0  # seconds, by default
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 8.0  # seconds between attempts, which double
_CHUNK_FRAMES, _CHUNK_PIXELS = 8, 8 * 1920 * 1080
_DEVICE_CHUNKS = 4  # frames on the GPU need no copy and come fast, so they travel this many chunks at a time


class RetryBudget:
    """How long lost sources are tried again: while any video plays, and for `seconds` after the last."""

    def __init__(self, seconds: float) -> None:
        if not seconds >= 0:
            raise TrtxError(f"retry is {seconds:g}", "give a number of seconds, 0 for never, or inf")
        self.seconds = seconds
        self._playing: set[Feed] = set()
        self._last_played = time.monotonic()

    def playing(self, feed: Feed) -> None:
        self._playing.add(feed)

    def stopped(self, feed: Feed) -> None:
        if feed in self._playing:
            self._last_played = time.monotonic()
            self._playing.discard(feed)

    @property
    def left(self) -> float:
        return self.seconds - (0 if self._playing else time.monotonic() - self._last_played)


class VideoFeed(Feed):
    """A recording's frames, or the newest of a live source's."""

    unit = "frames"

    def __init__(
        self, feeder: Feeder, source: Path | Stream, budget: RetryBudget, at_once: int, awaited: bool = False
    ) -> None:
        """`at_once` counts the videos that are read with it. One is `awaited` if it could not be opened."""
        self._feeder, self.source, self._budget = feeder, source, budget
        self._decoding = replace(feeder.decoding, at_once=at_once)
        self.may_hang = isinstance(source, Stream)
        self.awaited = awaited  # until its first frame
        self.endless = False  # whether it has proved to be live, and no snapshot or download
        self.latest: Moment | None = None
        self._latest_time = 0.0
        self._lost = awaited

    def chunks(self, stopped: threading.Event) -> Generator[Chunk, None, None]:
        pause = FIRST_PAUSE
        while True:
            began = time.monotonic()
            try:
                yield from self._play()
                return
            except TrtxError as error:
                outcome = failed(self.source, error)
            if not self._lost:
                outcome.retried = self._lost = self.endless and self._budget.seconds > 0
                yield [outcome].copy
                if not outcome.retried:
                    return
                log.info("%s: trying again", self.source)
                if time.monotonic() - began > LONGEST_PAUSE:  # one that drops at once keeps backing off
                    pause = FIRST_PAUSE
            elif self._budget.left <= 0:
                cause = f"did not come back in {self._budget.seconds:g} s"
                remedy = "to wait longer, raise --retry, or `retry` in Python"
                yield [failed(self.source, TrtxError(cause, str(outcome.error), remedy))].copy
                return
            if stopped.wait(min(pause, max(self._budget.left, FIRST_PAUSE))):
                return
            pause = min(2 * pause, LONGEST_PAUSE)

    def _play(self) -> Generator[Chunk, None, None]:
        """Opens the video, and runs it until it ends or fails."""
        from trtx.serve.video import Video  # FFmpeg takes a while to load

        if (channels := self._feeder.channels) != 3:
            raise TrtxError(f"is a video, and the model takes {channels} channels", "give it TIFF files")
        video = Video(self.source, self._decoding)
        self.length = video.length or None
        # A live frame is read only once the one before it is dealt with: any that waited would be stale.
        self.window = 1
        try:
            with closing(video.frames()) as frames:
                yield from self._live(video, frames) if video.live else self._recorded(video, frames)
        finally:
            self._budget.stopped(self)

    def _recorded(self, video: Video, frames: Any) -> Generator[Chunk, None, None]:
        self._budget.playing(self)
        self.awaited = self.endless = self._lost = False
        held: list[tuple[Moment, Any]] = []
        count = 0
        try:
            for item in frames:
                held.append(item)
                count = count or self._size_chunks(item[1])
                if len(held) >= count:
                    yield self._start(video, held)
        except TrtxError:
            if held:  # the frames before it come first
                yield self._start(video, held)
            raise
        if held:
            yield self._start(video, held)

    def _size_chunks(self, frame: Frame) -> int:
        """Returns how many such frames make a chunk, and sets the window to suit."""
        scale = _DEVICE_CHUNKS if is_on_device(frame) else 1
        self.window = self._feeder.window(scale * _CHUNK_FRAMES)
        return min(scale * _CHUNK_FRAMES, scale * _CHUNK_PIXELS // (frame.shape[0] * frame.shape[1]))

    def _live(self, video: Video, frames: Any) -> Generator[Chunk, None, None]:
        """Frames and seconds count on through a gap, as they do for frames that are dropped."""
        skipped, seconds = 0, 0.0
        for number, (moment, frame) in enumerate(frames):
            if number == 0:
                self._budget.playing(self)
                if self.latest:
                    gap = time.monotonic() - self._latest_time
                    skipped = self.latest.index + max(1, round(gap * moment.rate)) - moment.index
                    seconds = self.latest.seconds + gap - moment.seconds
                if self._lost:
                    log.warning("%s: is back", self.source)
                self.awaited = self._lost = False
            self.endless |= moment.index > 0 and not video.size
            self._latest_time = time.monotonic()
            moment = Moment(moment.index + skipped, moment.seconds + seconds, moment.rate)
            yield self._start(video, [(moment, frame)])

    def _start(self, video: Video, held: list[tuple[Moment, Any]]) -> Chunk:
        """Sets the frames running, and empties the list."""
        source, aspect = self.source, video.pixel_aspect
        outcomes = [Outcome(source, moment=moment, pixel_aspect=aspect) for moment, _ in held]
        frames = [frame for _, frame in held]
        self.latest = held[-1][0]
        held.clear()
        return self._feeder.start(outcomes, frames)
