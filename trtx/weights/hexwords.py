"""Converts between float32 values and the words of a .wts line, which are their big-endian bits in hex."""

import binascii
import re
from contextlib import suppress

import numpy as np

_WORD = re.compile(rb"[0-9a-f]{8}|0x[0-9a-f]{1,8}|0", re.IGNORECASE)
_ZEROS = np.uint64(int.from_bytes(b"0" * 8, "little"))
# For a word of n digits: which of the eight bytes that end with it are its own, in little-endian order.
_OWN_BYTES = np.array([(1 << 64) - (1 << 8 * (8 - n)) for n in range(9)], np.uint64)


def encode(values: np.ndarray) -> bytes:
    return binascii.hexlify(values.astype(">f4").tobytes(), b" ", 4)


def decode(text: bytes) -> np.ndarray:
    """Return the floats in `text`, or raise a ValueError that quotes the first word that is not one."""
    text = text.strip()
    with suppress(ValueError):
        if text.startswith(b"0x"):
            # As Python's `hex` writes them, nearly the only short word is zero. `replace` scans twice.
            return _decode_even(b"0x00000000 ".join((text + b" ").split(b"0x0 ")), b"0x")
        return _decode_even(text + b" ", b"")
    try:
        return _decode_ragged(text)
    except ValueError:
        word = next(word for word in text.split() if not _WORD.fullmatch(word))
        raise ValueError(repr(word[:24])[1:]) from None


def _decode_even(text: bytes, prefix: bytes) -> np.ndarray:
    """Decode words that each consist of the prefix, eight digits and a space."""
    width = len(prefix) + 9
    count, rest = divmod(len(text), width)
    columns = [*enumerate(prefix), (width - 1, ord(" "))]
    if rest or any(text[column::width] != bytes([byte]) * count for column, byte in columns):
        raise ValueError
    return _floats(np.ndarray(count, "<u8", text, len(prefix), strides=(width,)))


def _decode_ragged(text: bytes) -> np.ndarray:
    """Decode words of any width and spacing, by cutting each out as eight bytes padded with zeros."""
    padded = b" " * 8 + text + b" "
    characters = np.frombuffer(padded, np.uint8)
    blank = (characters == ord(" ")) | (characters - np.uint8(9) < 5)  # tab to carriage return
    edges = np.flatnonzero(blank[1:] != blank[:-1])
    starts, ends = edges[::2] + 1, edges[1::2] + 1
    zero_first = characters.take(starts) == ord("0")
    prefixed = zero_first & (characters[1:].take(starts) | 32 == ord("x"))
    digits = ends - starts - 2 * prefixed
    # A short word with no 0x has lost a digit, or is decimal: reading it as hex would give nearly zero.
    if not ((digits == 8) | (prefixed & (digits > 0) & (digits < 8)) | (zero_first & (digits == 1))).all():
        raise ValueError
    windows = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    own = _OWN_BYTES.take(digits)
    words = (windows[ends - 8] & own) | (_ZEROS & ~own)
    return _floats(words)


def _floats(words: np.ndarray) -> np.ndarray:
    """Decode words of eight hex digits, each held as one integer so that NumPy moves them together."""
    return np.frombuffer(binascii.unhexlify(np.ascontiguousarray(words, "<u8").data), ">f4")
