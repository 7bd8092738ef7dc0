"""Generated kernels against the reference: a few on the CPU's emulation of a GPU, and many on a real one."""

import os
import random
import shutil
import subprocess
import sys

import pytest

from tests import networks
from tests.compiler.fusion import graphs, running
from trtx.compiler import config, model, passes
from trtx.compiler.fusion import schedules, workers
from trtx.compiler.fusion.chains import Candidates
from trtx.compiler.fusion.schedules import Workload

SYMBOLS = {"batch": 2}


def check_a_random_chain(run, gpu, seed):
    """Long chains are the likeliest to be drawn, and any schedule that fits."""
    graph, draw = graphs.Network(seed).graph, random.Random(seed)
    candidates = Candidates(graph)
    groups = [group for _, _, group in candidates.runs(candidates.order)]
    fitting = []
    while not fitting:
        (group,) = draw.choices(groups, [len(group.names) ** 4 for group in groups])
        fitting = schedules.ranked(group, Workload.of(group, SYMBOLS), gpu)
    running.check(run, graph, group, draw.choice(fitting)[1], running.expected_values(graph, SYMBOLS, seed))


def check_a_head(run, gpu, graph):
    group = list(Candidates(graph).heads())[-1]
    symbols = {"batch": 1}
    (_, schedule), *_ = schedules.ranked(group, Workload.of(group, symbols), gpu)
    running.check(run, graph, group, schedule, running.expected_values(graph, symbols))


def small_head(folder, name):
    return passes.to_half(model.bound(config.load(networks.write(folder, name))).graph, half_inputs=True)


@pytest.mark.parametrize("seed", [1, 4, 5])
def test_a_random_chain_equals_the_reference_when_emulated(tmp_path, seed):
    check_a_random_chain(running.Emulated(tmp_path), graphs.ORIN, seed)


@pytest.mark.parametrize("name", ["yolov5", "yolov8-pose"])
def test_a_head_is_decoded_when_emulated(tmp_path, name):
    check_a_head(running.Emulated(tmp_path), graphs.ORIN, small_head(tmp_path, name))


@pytest.mark.parametrize("architecture", ["sm_80", "sm_87", "sm_89", "sm_90", "sm_120"])
def test_kernels_compile_for_every_supported_gpu(architecture):
    candidates = Candidates(graphs.shipped("yolov5n", size=64))
    pool = next(index for index, name in enumerate(candidates.order) if candidates.stages[name].pool)
    for group in (candidates.group(candidates.order[pool - 1 : pool + 1]), next(candidates.heads())):
        (_, schedule), *_ = schedules.ranked(group, Workload.of(group, {"batch": 1}), graphs.GEFORCE)
        assert schedule.shared_bytes(group) <= graphs.GEFORCE.shared_bytes
        assert workers.compile_kernel(group, schedule, architecture).startswith(b"\x7fELF")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(100))
def test_a_random_chain_equals_the_reference(real, seed):
    check_a_random_chain(*real, seed)


@pytest.mark.gpu
@pytest.mark.parametrize("name", networks.HEADS)
def test_a_head_is_decoded(real, tmp_path, name):
    check_a_head(*real, small_head(tmp_path, name))


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_random_chains_are_clean_under_the_sanitizer(tool):
    sanitizer = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if sanitizer is None:
        pytest.skip("compute-sanitizer is not installed")
    tests = [f"{__file__}::test_a_random_chain_equals_the_reference[{seed}]" for seed in range(12)]
    tests.append(f"{__file__}::test_a_head_is_decoded[yolov8-pose]")
    tokens = __file__.replace("test_kernels.py", "test_token_kernels.py")
    tests += [f"{tokens}::test_they_equal_the_reference[{name}]" for name in ("odd", "dfine", "rfdetr")]
    command = [
        sanitizer,
        "--tool",
        tool,
        "--error-exitcode",
        "9",
        sys.executable,
        "-m",
        "pytest",
        "-q",
        *tests,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and f"{len(tests)} passed" in done.stdout, done.stdout[-3000:] + done.stderr
