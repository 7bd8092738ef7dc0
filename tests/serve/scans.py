"""Runs jpeg_scans.cu on the CPU, behind the few calls of a driver that `ScanChecker` makes."""

import ctypes
import shutil
import subprocess
import threading
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

EMULATOR = Path(__file__).parents[1] / "compiler/fusion/emulator.h"
_ONE_AT_A_TIME = threading.Lock()  # the emulator keeps its state in globals
BUILT_INS = """
#define __shared__ static
static bool __syncthreads_or(bool vote) {
    static int carried = -1;
    const int round = block_barrier.round;
    if (vote) carried = round;
    __syncthreads();
    const bool result = carried == round;
    __syncthreads();
    return result;
}
"""
ENTRY = """
extern "C" void run(const Call* call, int blocks, int count) {
    run_grid([](const Call* call) { check_scans(*call); }, call, blocks, 1, count, 0);
}
"""


class Emulated:
    current = nullcontext

    def __init__(self, folder):
        if not shutil.which("g++"):
            pytest.skip("no g++")
        self._library = folder / "scans.so"

    def kernel(self, source, name):
        with _ONE_AT_A_TIME:
            if not self._library.exists():
                command = [
                    *["g++", "-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-xc++", "-", "-o"],
                    self._library,
                ]
                text = EMULATOR.read_text() + BUILT_INS + source + ENTRY
                subprocess.run(command, input=text, text=True, check=True)
        return ctypes.CDLL(str(self._library)).run

    def stream(self):
        return None

    def pin(self, size):
        array = np.zeros(size, np.uint8)
        return SimpleNamespace(array=array, pointer=array.ctypes.data)

    allocate = pin

    def upload(self, target, source, stream):
        ctypes.memmove(target, source.ctypes.data, source.nbytes)

    def launch(self, kernel, grid, block, call, stream):
        with _ONE_AT_A_TIME:
            kernel(call, grid[0], block)

    def synchronize(self, stream):
        """Every call has finished by the time that it returns."""
