"""Input past each stated limit is refused by a process that has little memory and little time."""

import json
import os
import struct
import subprocess
import sys

import numpy as np
import pytest

from trtx.formats.catalog import ROOT

CAPPED = """
import json, resource, sys
from pathlib import Path
from trtx import TrtxError, weights
from trtx.compiler import config, model
from trtx.formats import tensorfile
from trtx.tasks.image.frames import read_image

readers = {".wts": weights.read, ".tensor": tensorfile.read, ".npy": tensorfile.read, ".ppm": read_image}
readers[".yaml"] = lambda path: model.unbound(config.load(path))
taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (taken + (256 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for path in map(Path, sys.argv[1:]):
    try:
        print(json.dumps(repr(type(readers[path.suffix](path)))))
    except (TrtxError, MemoryError) as error:
        print(json.dumps(str(error) or "out of memory"))
"""
GIGABYTE = 1 << 30


def netdef(line, more=""):
    return f"netdef: 1\ninputs: {{x: [4, 8, 8]}}\nlayers:\n  y: {line}\noutputs: [y]\n{more}"


def npy(shape):
    header = repr({"descr": "<f4", "fortran_order": False, "shape": shape}).encode()
    return np.lib.format.magic(1, 0) + struct.pack("<H", len(header)) + header


# What the file holds, and what its refusal says. A name with `long` is followed by a gigabyte of zeros.
CASES = {
    "nodes.yaml": (netdef("repeat(1000, repeat(1000, relu()))"), "limit of 20,000"),
    "repeats.yaml": (netdef("repeat(10**9, relu())"), "limit"),
    "recursion.yaml": (netdef("Loop()", "define:\n  Loop(x): Loop()"), "limit"),
    "steps.yaml": (netdef("f(30)", "define:\n  f(n): f(n - 1) + f(n - 1) if n else 1"), "limit"),
    "expression.yaml": (netdef("(" * 50_000 + "x" + ")" * 50_000), "limit"),
    "list.yaml": (netdef("len([0] * 10**9)"), "limit"),
    "number.yaml": (netdef("9**9**9"), "limit"),
    "tensor.yaml": (netdef("upsample(scale=10**6)"), "limit"),
    "weight.yaml": (netdef("Param(shape=[10**6, 10**6])"), "limit"),
    "nesting.yaml": ("a: " + "[" * 900_000, "limit"),
    "aliases.yaml": (
        "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20)),
        "limit",
    ),
    "long.yaml": ("", "limit"),
    "size.yaml": ("config: 1\nnetdef: resnet\nsize: 100000", "size"),
    "batch.yaml": ("config: 1\nnetdef: resnet\nbatch: 100000", "batch"),
    "labels.yaml": ("config: 1\nnetdef: resnet\nvariant: resnet18\nlabels: long.yaml.txt", "limit"),
    "count.wts": ("1\na 99999999999999 3f800000\n", "holds 1 values"),
    "entries.wts": ("99999999999999\na 0\n", "the file has 1"),
    "long.wts": ("", "is not a .wts file"),
    "long-count.wts": ("1\na 99999999999999 ", "does not fit in memory"),
    "shape.tensor": (struct.pack("<5I", 0xFCCFE2E2, 2, 0, 2**20, 2**20), "cut short"),
    "rank.tensor": (struct.pack("<3I", 0xFCCFE2E2, 2**31, 0), "rank may be"),
    "shape.npy": (npy((2**20, 2**20)), "not a readable"),
    "pixels.ppm": ("P6 13000 13000 255 ", "more than 160,000,000 pixels"),
    "long.ppm": ("", "is not an image"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_each_is_refused_under_a_memory_cap(tmp_path):
    for name, (data, _) in {**CASES, "long.yaml.txt": ("", "")}.items():
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        if "long" in name:
            os.truncate(tmp_path / name, GIGABYTE)  # sparse
    command = [sys.executable, "-c", CAPPED, *(tmp_path / name for name in CASES)]
    said = dict(
        zip(CASES, map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines()), strict=True)
    )
    assert {
        name: text for name, text in said.items() if CASES[name][1] not in text.replace(str(tmp_path), "")
    } == {}
