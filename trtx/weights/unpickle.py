"""Unpickles a checkpoint without importing or calling anything that the file names."""

import math
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, ClassVar

import numpy as np

# NumPy has no bfloat16. It is the upper half of a float32, and no supported type shares its stand-in.
BFLOAT16 = np.dtype("<u2")
_STORAGE_TYPES = {
    "Double": "<f8",
    "Float": "<f4",
    "Half": "<f2",
    "BFloat16": "<u2",
    "Long": "<i8",
    "Int": "<i4",
    "Short": "<i2",
    "Char": "i1",
    "Byte": "u1",
    "Bool": "?",
}
# What torch.compile returns. It is pickled as a call with the module that it wraps, which computes the same.
_COMPILED = "torch._dynamo.eval_frame.OptimizedModule"
_EXPANSION_LIMIT = 1 << 24  # values that a tensor may have beyond its storage's, through strides of 0


class Record:
    """An inert stand-in for an object that a pickle asked for: an instance, or the result of a call.

    A class or function that is named but not called is a subclass of Record, with the same `class_name`.
    """

    class_name: ClassVar[str] = ""  # such as models.common.Conv
    arguments: tuple[Any, ...]
    attributes: dict[str, Any]  # a module's include _modules, _parameters and _buffers
    items: dict[Any, Any]  # the contents of a subclass of dict, or of list by position

    def __new__(cls, /, *arguments: Any, **keywords: Any) -> "Record":
        if cls.class_name == _COMPILED and arguments and isinstance(arguments[0], Record):
            return arguments[0]
        record = super().__new__(cls)
        record.arguments, record.attributes, record.items = arguments, keywords, {}
        return record

    def __call__(self, *arguments: Any) -> "Record":
        return Record(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        # A class with __slots__ has a pair of dictionaries for its state.
        for part in state if isinstance(state, tuple) else (state,):
            if isinstance(part, dict):
                self.attributes.update(part)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, values: Iterable[Any]) -> None:
        self.items.update(enumerate(values, len(self.items)))

    def __repr__(self) -> str:
        return f"<{self.class_name}>"

    @property
    def children(self) -> dict[str, "Record"]:
        """A module's submodules, in order."""
        modules = self.attributes.get("_modules") or {}
        return {name: child for name, child in modules.items() if isinstance(child, Record)}


class _Sealed:
    def __setstate__(self, state: Any) -> None:
        """Ignore the state, since a pickle could otherwise set any attribute."""


class _Dictionary(_Sealed, dict[Any, Any]):
    pass


@dataclass(eq=False)
class Storage(_Sealed):
    """Holds a tensor's bytes, which are read on first use, so that an optimiser's state never is."""

    dtype: np.dtype | None  # None for a type that a .wts cannot hold
    read: Callable[[], bytes]

    @cached_property
    def data(self) -> bytes:
        return self.read()


@dataclass(eq=False)
class StoredTensor(_Sealed):
    storage: Storage
    offset: int  # in elements, as the strides are
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None  # None when contiguous

    def numpy(self) -> np.ndarray:
        """Return a read-only view in the stored type, except that bfloat16 is widened to float32."""
        dtype = self.storage.dtype
        if dtype is None:
            raise ValueError("its type is not a plain float, integer or boolean")
        data, width = self.storage.data, dtype.itemsize
        count = math.prod(map(int, self.shape))
        if not count:
            return np.empty(self.shape, np.float32)
        strides = self.strides or ()
        if min(self.offset, 0, *strides) < 0 or count > len(data) // width + _EXPANSION_LIMIT:
            raise ValueError("it does not fit its storage")
        in_bytes = [int(stride) * width for stride in strides] or None
        last = sum((n - 1) * stride for n, stride in zip(self.shape, strides, strict=False))
        if (self.offset + last + 1) * width > len(data):
            raise ValueError("it does not fit its storage")
        array = np.ndarray(self.shape, dtype, data, self.offset * width, in_bytes)
        if dtype != BFLOAT16:
            return array
        widened = array.astype(np.uint32)
        widened <<= 16
        return widened.view(np.float32)


def storage_dtype(storage_class: type[Record]) -> np.dtype | None:
    code = _STORAGE_TYPES.get(storage_class.class_name.rpartition(".")[2].removesuffix("Storage"))
    return None if code is None else np.dtype(code)


def _tensor(
    storage: Storage, offset: int, shape: Iterable[int], strides: Iterable[int], *_: Any
) -> StoredTensor:
    return StoredTensor(storage, int(offset), tuple(map(int, shape)), tuple(map(int, strides)))


_BUILDERS: dict[str, Callable[..., Any]] = {
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "collections.OrderedDict": _Dictionary,
    "collections.defaultdict": lambda *_: _Dictionary(),
    "copyreg._reconstructor": lambda record_class, *_: record_class(),
    "torch.Size": tuple,
    "torch._tensor._rebuild_from_type_v2": lambda build, _, arguments, *state: build(*arguments),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch.nn.parameter.Parameter": lambda tensor, *_: tensor,
}
_PYTHON_2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}


def unpickle(file: IO[bytes], resolve: Callable[[Any], Any] | None = None) -> Any:
    """Read the next pickle in `file`. `resolve` turns its persistent ids into objects."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            qualified = f"{_PYTHON_2_MODULES.get(module, module)}.{name}"
            if build := _BUILDERS.get(qualified):
                # A pickle can set attributes on whatever it is handed, so it gets a throwaway.
                return lambda *arguments: build(*arguments)
            return type("Record", (Record,), {"class_name": qualified})

        def persistent_load(self, identity: Any) -> Any:
            if resolve is None:
                raise pickle.UnpicklingError("it refers to data that it does not hold")
            return resolve(identity)

    return Unpickler(file, encoding="utf-8", errors="replace").load()
