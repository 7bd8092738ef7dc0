"""Damaged files are read, or refused with a message: no parser raises anything else."""

import io
import re
import struct
from random import Random

import numpy as np
import pytest

from tests import models
from trtx import TrtxError, netdef, weights
from trtx.formats import tensorfile

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::RuntimeWarning", "error::SyntaxWarning")]

NUMBERS = b"0 -1 1 2 3 7 0.5 1e38 1e999 -0.0 1j 99999999999 2147483647 0x1 1_0 007".split()
WTS_WORDS = [
    *NUMBERS,
    b"0x",
    b"0X0",
    b"7fc00000",
    b"3f800000",
    b"\n",
    b"\r",
    b"\t",
    b"\0",
    b"\xff",
    b"9" * 5000,
]
BINARY_WORDS = [struct.pack("<I", n) for n in (0, 1, 2, 3, 4, 32, 33, 2**31, 2**32 - 1)]
NETDEF_WORDS = [
    *NUMBERS,
    *b"x _ i none true x.c x.shape [] [1,2] [[x]] [x,x] () '' 'a' {}".split(),
    *b"~ * ** // % - , : = ( ) [ ] # &a *a".split(),
    *b"<<: !!set !x ? | > --- as if else not c k s p axis to classes head relu cat len min sum round".split(),
    *b"Conv BN Param CBR Block repeat chain each seq constant yolo_layer use params define layers".split(),
    *(b"\n", b"\n  ", b"\t", b"\0", b'"\\0"', b'"\\ud800"', b'"\\U99999999"', "\u0663\u00b2".encode()),
]
LANGUAGE = """\
netdef: 1
params: {n: 2, sizes: [2, 2], act: relu, bias: false}
variants: {big: {n: 3}}
ignore: ["extra.*"]
define:
  half(c): max(1, divisible(c / 2, 2))
  Block(x, *, c=4, k=3):
    cv as a, b: chunk(Conv(c=2 * half(c), k=k, bias=bias), n=2)
    out: act(a + b) if k > 1 else a
inputs: {x: [4, 8, 8], tokens: [6, 8]}
prefix: model
layers:
  0 as first: repeat(n, Block(x, k=2 * i + 1))
  1 as parts: each(split(x, sizes=sizes), seq(Deconv(c=2, k=2, s=2), none, BN(eps=1e-3)))
  2: cat(parts[0], upsample(first, scale=2), axis=1) * constant([1, 2, 3, 4], shape=[4, 1, 1])
  3: avgpool(pad(top=1, bottom=0, left=0, right=1), k=[3, 2], s=2, ceil=true)
  4 as y: shuffle(slice(start=1, stop=_.c, step=2), first=[0, 2, 1, 3], to=[2, -1])
  5: tokens + Param(shape=[1, 6, 8])
  6 as z: LayerNorm(attention(_, _, tokens, heads=len(sizes)))
outputs: [y, z]
"""


def mutated(random, data, words):
    """A word is replaced, added or moved, or bytes are changed, dropped or cut off."""
    for _ in range(random.choice([1, 1, 2, 4])):
        spans = [match.span() for match in re.finditer(rb"[\w.]+|.", data, re.DOTALL)] or [(0, 0)]
        (start, end), (first, last) = random.choice(spans), random.choice(spans)
        middle, resume = random.choices(
            [
                (random.choice(words), end),
                (word := random.choice(words), start + len(word)),
                (random.choice(words), start),
                (data[first:last], end),
                (data[first : first + 40], start),
                (random.randbytes(1), start + 1),
                (b"", end),
                (b"", len(data)),
            ],
            [12, 2, 3, 6, 1, 1, 2, 0.5],
        )[0]
        data = data[:start] + middle + data[resume:]
    return data


def fuzz(path, samples, words, parse, count):
    random, refused, crashes = Random(0), 0, {}
    for _ in range(count):
        path.write_bytes(data := mutated(random, random.choice(samples), words))
        try:
            parse(path)
        except TrtxError as error:
            refused += 1
            if path.name not in str(error):
                crashes.setdefault(f"no place: {error}"[:40], data)
        except Exception as error:
            crashes.setdefault(repr(error)[:60], data)
    assert not crashes
    assert 0 < refused < count


def test_wts(tmp_path, effort):
    def parse(path):
        """What is accepted equals a plain reading of the words."""
        found = weights.read(path).arrays
        _, *lines = filter(None, map(bytes.split, path.read_bytes().split(b"\n")))
        expected = {name.decode(): [int(word, 16) for word in words] for name, _, *words in lines}
        assert {name: array.view(np.uint32).tolist() for name, array in found.items()} == expected

    samples = [
        b"3\na.weight 3 3f800000 00000000 c0200000\nempty 0\nb/c 1 3e800000\n",
        b"2\r\na 5 0x3f800000 0x0 0x0 0x1ffff 0xc0200000 \r\nb 2  0x3E800000 0xbf800000\r\n",
    ]
    fuzz(tmp_path / "a.wts", samples, WTS_WORDS, parse, 2000 * effort)


def test_tensor(tmp_path, effort):
    def parse(path):
        array = tensorfile.read(path)
        assert path.read_bytes()[12 + 4 * array.ndim :] == array.tobytes()

    samples = []
    for array in (np.ones((2, 3), np.float32), np.ones((0, 2, 1), np.uint8), np.ones((), np.float16)):
        tensorfile.write(tmp_path / "a.tensor", array)
        samples.append((tmp_path / "a.tensor").read_bytes())
    fuzz(tmp_path / "a.tensor", samples, BINARY_WORDS, parse, 2000 * effort)


@pytest.mark.parametrize(
    ("name", "save", "read"),
    [("a.npy", np.save, tensorfile.read), ("a.npz", np.savez_compressed, tensorfile.read_archive)],
)
def test_numpy_s_files(tmp_path, effort, name, save, read):
    save(file := io.BytesIO(), np.ones((2, 3), np.float32))
    fuzz(tmp_path / name, [file.getvalue()], BINARY_WORDS + NUMBERS, read, 500 * effort)


def test_netdef(tmp_path, effort):
    def parse(path):
        netdef.expand(netdef.load(path), netdef.Request())

    samples = [text.encode() for text in (LANGUAGE, LANGUAGE, models.CLASSIFIER, models.HOT_CELL)]
    for sample in samples:
        (tmp_path / "a.yaml").write_bytes(sample)
        parse(tmp_path / "a.yaml")
    fuzz(tmp_path / "a.yaml", samples, NETDEF_WORDS, parse, 400 * effort)
