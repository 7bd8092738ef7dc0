"""Plans and compiles kernels on every core: in processes, since NVRTC holds a lock for part of its work."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import loky

from trtx.compiler.fusion import schedules, source
from trtx.compiler.fusion.chains import Group
from trtx.compiler.fusion.cost import Gpu
from trtx.compiler.fusion.schedules import Schedule, Workload
from trtx.nvidia.cuda import nvrtc
from trtx.nvidia.cuda.interface import cached_cubin


def compile_source(text: str, architecture: str) -> bytes:
    compiler = nvrtc.find(architecture)
    return cached_cubin(source.library("ptx.cu") + text, architecture, str(compiler), compiler.compile)


def compile_kernel(group: Group, schedule: Schedule, architecture: str) -> bytes:
    return compile_source(source.kernel(group, schedule), architecture)


class Workers:
    """Each piece of work is done once, however often it is asked for."""

    def __init__(self, pool: loky.ProcessPoolExecutor, gpu: Gpu) -> None:
        self._pool, self._gpu = pool, gpu
        self._shortlists: dict[tuple[Group, Workload], Future[list[tuple[float, Schedule]]]] = {}
        self._cubins: dict[tuple[Group, Schedule], Future[bytes]] = {}

    def shortlist(self, group: Group, workload: Workload) -> Future[list[tuple[float, Schedule]]]:
        if (group, workload) not in self._shortlists:
            work = self._pool.submit(schedules.shortlist, _bare(group), workload, self._gpu)
            self._shortlists[group, workload] = work
        return self._shortlists[group, workload]

    def cubin(self, group: Group, schedule: Schedule) -> Future[bytes]:
        if (group, schedule) not in self._cubins:
            work = self._pool.submit(compile_kernel, _bare(group), schedule, self._gpu.architecture)
            self._cubins[group, schedule] = work
        return self._cubins[group, schedule]

    def compile_all(self, texts: Iterable[str]) -> Iterator[bytes]:
        return self._pool.map(partial(compile_source, architecture=self._gpu.architecture), texts)


@contextmanager
def started(gpu: Gpu) -> Iterator[Workers]:
    # Unlike the standard library's pool, loky's does not import the user's script again.
    pool = loky.ProcessPoolExecutor(max(loky.cpu_count() - 1, 1), env={"OPENBLAS_NUM_THREADS": "1"})
    try:
        yield Workers(pool, gpu)
    finally:
        pool.shutdown(kill_workers=True)


def _bare(group: Group) -> Group:
    """Leaves out the graph's nodes, which a worker has no use for."""
    chains = (
        replace(chain, stages=tuple(replace(stage, nodes=()) for stage in chain.stages))
        for chain in group.chains
    )
    return Group(tuple(chains), group.decode)
