"""Many sources through a predictor: decoded on threads, batched by the queue, and each in its own order."""

import itertools
import logging
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

from tqdm import tqdm

from trtx.errors import TrtxError
from trtx.runtime.batching import Queue
from trtx.runtime.predictor import Predictor
from trtx.runtime.tiling import Tiling
from trtx.serve import sources, tracking
from trtx.serve.decoders import Decoder, Decoding
from trtx.serve.feeds import Feeder, ImageFeed, TensorFeed
from trtx.serve.multiplexing import Feed, Multiplexer
from trtx.serve.outcomes import Outcome, S
from trtx.serve.video_feed import RETRY, RetryBudget, VideoFeed

log = logging.getLogger(__name__)

MAX_FILES = 16  # read at once; each has threads and a decoder. Cameras and URLs are not counted


def predict(predictor: Predictor, found: Sequence[S], **options: Any) -> Generator[Outcome[S], None, None]:
    """Yields the outcomes of `predict_in_chunks` one at a time."""
    with closing(predict_in_chunks(predictor, found, **options)) as chunks:
        for chunk in chunks:
            yield from chunk


def predict_in_chunks(
    predictor: Predictor,
    found: Sequence[S],
    *,
    keep_frames: bool = False,
    queue: Queue | None = None,
    decoder: Decoder = "auto",
    together: bool = False,
    track: bool = False,
    tiling: Tiling | None = None,
    retry: float = RETRY,
    on_end: Callable[[Any], object] = lambda source: None,
    **options: Any,
) -> Generator[list[Outcome[S]], None, None]:
    """Yields every outcome, a few at a time. Only a fixed number are under way, however many there are.

    Sources run in turn, unless `together` is set or one proves to be live. `on_end` is called with each video
    after its last outcome. Close the generator to stop early. A `queue` that is given is used, and left open.
    `options` are those of `Predictor.batch`.
    """
    decoding, budget = Decoding.of(predictor, decoder, keep_frames=keep_frames), RetryBudget(retry)
    if track:
        tracking.check(predictor.manifest, found)
    if tiling and (tensors := next(filter(sources.is_raw, found), None)):
        raise TrtxError("tensors cannot be tiled", "give an image or a video", place=tensors)
    trackers: defaultdict[Feed, tracking.Tracker] = defaultdict(tracking.Tracker)
    groups = list(_groups(found))
    with ExitStack() as stack:
        if queue is None and any(map(_needs_queue, groups)):
            # A video gives up the GIL for each frame. Files give it up once a batch, and lose by switching.
            has_video = any(sources.is_video(group[0]) for group in groups)
            queue = stack.enter_context(predictor._queue(prepared=False, short_switch_interval=has_video))
        feeds = stack.enter_context(closing(Multiplexer()))
        feeder = Feeder(predictor, decoding, queue, tiling or Tiling.by_default(predictor.manifest), options)
        schedule = _Schedule(feeder, feeds, groups, budget, together)
        bar: tqdm | None = None
        stack.callback(lambda: None if bar is None else bar.close())
        while schedule.advance():
            feed, chunk = feeds.take()
            predictor._check_open()  # or its closing would pass for a fault of each source
            if chunk is None:
                schedule.ended(feed)
                trackers.pop(feed, None)
                if isinstance(feed, VideoFeed):
                    on_end(feed.source)
                if bar is not None and not feeds.running:
                    bar.close()
                    bar = None
                continue
            if bar is None and feed.length != 1:
                bar = progress(None if schedule.together else feed.length, feed.unit)
            outcomes = chunk()
            if track:
                trackers[feed].follow(outcomes)
            if isinstance(feed, VideoFeed) and feed.endless:
                schedule.found_live()
            yield outcomes
            if bar is not None:
                bar.update(len(outcomes))
            feeds.release(feed)


def _groups(found: Sequence[Any]) -> Iterator[list[Any]]:
    """Yields each video alone, and the images or the tensors that follow one another as one list."""
    for (is_video, _), group in itertools.groupby(found, lambda s: (sources.is_video(s), sources.is_raw(s))):
        if is_video:
            yield from ([source] for source in group)
        else:
            yield list(group)


def _needs_queue(group: list[Any]) -> bool:
    return sources.is_video(group[0]) or (len(group) > 1 and not sources.is_raw(group[0]))


class _Schedule:
    """Decides when each group of sources starts."""

    def __init__(
        self, feeder: Feeder, feeds: Multiplexer, groups: list[list[Any]], budget: RetryBudget, together: bool
    ) -> None:
        self._feeder, self._feeds, self._budget, self.together = feeder, feeds, budget, together
        self._waiting = deque(groups)
        self._unopened: list[sources.Stream] = []
        self._has_live, self._changed = False, True

    def found_live(self) -> None:
        """A live source never ends, so the others cannot wait for their turn."""
        if not self._has_live:
            self._has_live = self.together = self._changed = True

    def ended(self, feed: Feed) -> None:
        self._changed = True
        if not isinstance(feed, VideoFeed) or feed.latest or feed.awaited:
            return
        if isinstance(feed.source, sources.Stream) and self._budget.seconds:
            self._unopened.append(feed.source)

    def advance(self) -> bool:
        """Starts whatever is due, and returns whether there is more to wait for."""
        if not self._changed:
            return True
        self._changed = False
        running = self._feeds.running
        due = self._due()
        videos = sum(isinstance(feed, VideoFeed) for feed in running)
        videos += sum(sources.is_video(group[0]) for group in due)
        for group in due:
            self._feeds.start(self._feed(group, videos))
        # Alone, an address that cannot be opened is most likely wrong. Among live ones it may be starting up.
        while self._has_live and self._unopened:
            self._feeds.start(VideoFeed(self._feeder, self._unopened.pop(), self._budget, videos + 1, True))
        return not all(isinstance(feed, VideoFeed) and feed.awaited for feed in running)

    def _due(self) -> list[list[Any]]:
        if not self.together:
            return [self._waiting.popleft()] if self._waiting and not self._feeds.running else []
        room = MAX_FILES - sum(not feed.may_hang for feed in self._feeds.running)
        due: list[list[Any]] = []
        waiting, self._waiting = self._waiting, deque()
        for group in waiting:
            is_file = not isinstance(group[0], sources.Stream)
            room -= is_file
            (self._waiting if is_file and room < 0 else due).append(group)
        return due

    def _feed(self, group: list[Any], videos: int) -> Feed:
        if sources.is_video(group[0]):
            return VideoFeed(self._feeder, group[0], self._budget, videos)
        if sources.is_raw(group[0]):
            return TensorFeed(self._feeder, group)
        return ImageFeed(self._feeder, group)


def progress(total: int | None, unit: str) -> tqdm:
    return tqdm(
        total=total,
        unit=f" {unit}",
        leave=False,
        mininterval=0.1 if sys.stderr.isatty() else 30,
        disable=not log.isEnabledFor(logging.INFO),
    )
