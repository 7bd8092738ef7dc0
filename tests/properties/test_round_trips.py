"""Any tensors that are written come back bit for bit."""

import numpy as np
import pytest

from trtx import weights
from trtx.formats import tensorfile

LETTERS = list("abcXYZ019._/-:#\u00e9\u732b")


def shape(random):
    return tuple(random.choice([0, 1, 2, 3, 7], random.integers(6), p=[0.04, 0.24, 0.24, 0.24, 0.24]))


def finite(random, size):
    """Every exponent, with runs of zeros, negative zeros and subnormals."""
    bits = random.integers(0, 0x7F800000, size, np.uint32) >> random.choice([0, 0, 0, 9, 31], size).astype(
        "u4"
    )
    return (bits | random.integers(0, 2, size, np.uint32) << 31).astype("u4").view(np.float32)


def bits_of(arrays):
    return [(name, array.tobytes()) for name, array in arrays.items()]


@pytest.mark.parametrize("seed", range(20))
def test_wts(tmp_path, seed):
    random, path = np.random.default_rng(seed), tmp_path / "a.wts"
    sizes = [*(shape(random) for _ in range(random.integers(8))), (random.integers(30_000),)]
    arrays = {"".join(random.choice(LETTERS, random.integers(1, 30))): finite(random, size) for size in sizes}
    facts = weights.Facts(shapes={name: array.shape for name, array in arrays.items()})
    weights.write(path, arrays, facts)
    found = weights.read(path)
    assert (bits_of(found.arrays), found.facts) == (bits_of(arrays), facts)

    spell = (hex, "{:08X}".format, "0x{:08x}".format)[seed % 3]
    gap, end = random.choice([" ", " ", "  ", "\t"]), random.choice(["\n", " \n", "\r\n", "\n\n"])
    lines = [
        [name, str(x.size), *map(spell, x.ravel().view(np.uint32).tolist())] for name, x in arrays.items()
    ]
    path.write_bytes("".join(gap.join(line) + end for line in [[str(len(arrays))], *lines]).encode())
    found = weights.read(path)
    assert (bits_of(found.arrays), found.facts) == (bits_of(arrays), facts)


@pytest.mark.parametrize("dtype", ["f4", ">f4", "f2", "i4", "u1"])
def test_tensor(tmp_path, dtype):
    random, path = np.random.default_rng(0), tmp_path / "a.tensor"
    for size in (shape(random) for _ in range(20)):
        array = np.frombuffer(random.bytes(int(np.prod(size)) * np.dtype(dtype).itemsize), dtype).reshape(
            size
        )
        array = array.transpose(random.permutation(array.ndim))
        tensorfile.write(path, array)
        found = tensorfile.read(path)
        assert (found.shape, found.dtype.name) == (array.shape, array.dtype.name)
        assert found.astype(dtype).tobytes() == array.tobytes()
