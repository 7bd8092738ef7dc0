import io
import struct

import numpy as np
import pytest

from trtx import TrtxError
from trtx.formats import tensorfile


def header(*numbers):
    return struct.pack(f"<{len(numbers) + 1}I", 0xFCCFE2E2, *numbers)


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.npy", "a.tensor", "A.TENSOR"])
@pytest.mark.parametrize("dtype", ["f4", ">f4", "f2", "i4", "u1"])
@pytest.mark.parametrize("shape", [(2, 3, 4), (), (0, 3)])
def test_round_trip(tmp_path, name, dtype, shape):
    array = np.arange(np.prod(shape)).astype(dtype).reshape(shape).T
    tensorfile.write(tmp_path / name, array)
    found = tensorfile.read(tmp_path / name)
    assert (found.shape, found.dtype.name, found.tolist()) == (array.shape, array.dtype.name, array.tolist())


def test_the_layout_of_a_tensor_file(tmp_path):
    tensorfile.write(tmp_path / "a.tensor", np.float32([[1, 2]]))
    assert (tmp_path / "a.tensor").read_bytes() == header(2, 0, 1, 2) + struct.pack("<2f", 1, 2)
    with pytest.raises(TrtxError, match="cannot hold float64"):
        tensorfile.write(tmp_path / "a.tensor", np.zeros(1))


BAD = {
    "empty.tensor": (b"", "not a .tensor"),
    "type.tensor": (header(1, 9, 1), "type 9"),
    "short.tensor": (header(1, 0, 2) + bytes(4), "cut short"),
    "huge.tensor": (header(2, 0, 2**31, 2**31), "cut short"),
    "empty.npy": (b"", "not a readable"),
    "short.npy": (saved(np.zeros(9))[:-1], "not a readable"),
    "archive.npy": (saved(np.zeros(9), np.savez), "not a readable"),
    "pickle.npy": (saved(np.array([{}])), "not a readable"),
    "text.npy": (saved(np.array(["a"])), "not real numbers"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_files(tmp_path, name):
    data, message = BAD[name]
    (tmp_path / name).write_bytes(data)
    with pytest.raises(TrtxError, match=message) as caught:
        tensorfile.read(tmp_path / name)
    assert caught.value.place == tmp_path / name
