"""The folders in TRTX_TEST_HEADERS, each of which holds one TensorRT's include/."""

import os

import pytest

from trtx.nvidia.plugins import compiler

ROOTS = list(filter(None, os.environ.get("TRTX_TEST_HEADERS", "").split(os.pathsep)))
needs_headers = pytest.mark.skipif(
    not ROOTS or compiler.find_nvcc() is None, reason="needs nvcc, and TRTX_TEST_HEADERS"
)
