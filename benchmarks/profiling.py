"""Shows where a run's time goes: CPU seconds by thread, and the lines at which its Python threads are found.

`python -m benchmarks.profiling PLACES.json ARGUMENTS...` runs `trtx ARGUMENTS...` so that it can be watched.
"""

import json
import re
import sys
import threading
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

import psutil

_PERIOD = 0.02  # seconds between looks at the Python threads; each costs them a hand-over of the GIL
_PLACES = 4  # that are given for each kind of thread
_LEAST_SECONDS = 0.05  # of CPU, for a kind of thread to be listed


class CpuTimes:
    """The CPU time of a process's threads and children from now on, as of the last `look`."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._seen: dict[int, tuple[str, float]] = {}
        self.look()
        self._before = {number: seconds for number, (_, seconds) in self._seen.items()}

    def look(self) -> None:
        pid = self._process.pid
        with suppress(psutil.Error, OSError):  # the process may end at any moment
            for thread in self._process.threads():
                with suppress(OSError):
                    name = Path(f"/proc/{pid}/task/{thread.id}/comm").read_text().strip()
                    kind = "main" if thread.id == pid else _kind(name)
                    self._seen[thread.id] = (kind, thread.user_time + thread.system_time)
            for child in self._process.children():
                self._seen[child.pid] = ("child processes", sum(child.cpu_times()[:2]))

    def to_json(self) -> dict[str, str]:
        """A library's threads go by the name of the thread that started them, unless it names them."""
        kinds = defaultdict(list)
        for number, (kind, seconds) in self._seen.items():
            kinds[kind].append(seconds - self._before.get(number, 0))
        return {
            kind: f"{sum(times):.2f} in {len(times)}, at most {max(times):.2f}"
            for kind, times in sorted(kinds.items(), key=lambda item: -sum(item[1]))
            if sum(times) >= _LEAST_SECONDS
        }


def _kind(name: str) -> str:
    return re.sub(r"[-_]?\d+$", "", name)


def name_this_thread(*_: Any) -> None:
    """Gives the system a new thread's name, as Python itself does from 3.14 on."""
    sys.setprofile(None)
    Path("/proc/thread-self/comm").write_text(_kind(threading.current_thread().name)[:15])


def _place(frame: FrameType | None) -> str | None:
    """Returns the innermost line of trtx, above its CUDA drivers."""
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("trtx.") and not module.startswith("trtx.nvidia.cuda"):
            return f"{module.rpartition('.')[2]}.{frame.f_code.co_name}:{frame.f_lineno}"
        frame = frame.f_back
    return None


def main() -> int:
    from trtx import cli

    places: defaultdict[str, Counter[str]] = defaultdict(Counter)
    ended = threading.Event()

    def sample() -> None:
        while not ended.wait(_PERIOD):
            names = {thread.ident: _kind(thread.name) for thread in threading.enumerate()}
            for ident, frame in sys._current_frames().items():
                if ident in names and ident != threading.get_ident():
                    places[names[ident]][_place(frame) or "idle"] += 1

    threading.setprofile(name_this_thread)
    sampler = threading.Thread(target=sample, name="sampler")
    sampler.start()
    try:
        return cli.main(sys.argv[2:])
    finally:
        ended.set()
        sampler.join()
        shares = {
            kind: ", ".join(
                f"{count / found.total():.0%} {place}" for place, count in found.most_common(_PLACES)
            )
            for kind, found in places.items()
            if set(found) != {"idle"}
        }
        Path(sys.argv[1]).write_text(json.dumps(shares))


if __name__ == "__main__":
    sys.exit(main())
