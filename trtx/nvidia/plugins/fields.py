"""Arrays as TensorRT's plugin fields."""

from __future__ import annotations

import ctypes
import logging
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from trtx.errors import TrtxError, suggest
from trtx.nvidia import nvinfer
from trtx.nvidia.nvinfer import trt

log = logging.getLogger(__name__)


def _field_type(array: np.ndarray) -> trt.PluginFieldType:
    name = "CHAR" if array.dtype == np.uint8 else array.dtype.name.upper()
    if not hasattr(trt.PluginFieldType, name):
        raise TrtxError(f"{nvinfer.version()} has no {array.dtype} fields", "check the plugin's field types")
    return getattr(trt.PluginFieldType, name)


def field_collection(arrays: Mapping[str, np.ndarray]) -> tuple[trt.PluginFieldCollection, object]:
    """Returns the collection, and the arrays that it points into, which must outlive it."""
    kept = dict(arrays)
    fields = [trt.PluginField(name, array, _field_type(array)) for name, array in kept.items()]
    return trt.PluginFieldCollection(fields), (kept, fields)


def warn_of_unknown_fields(creator: Any, arrays: Mapping[str, np.ndarray]) -> None:
    """Warns of fields that the creator may ignore or misread. Many list theirs wrongly, so it is no error."""
    listed = {field.name: field.type for field in creator.field_names or ()}
    for name, array in arrays.items() if listed else ():
        if name not in listed:
            log.warning("%s lists no field %s; %s", creator.name, name, suggest(name, listed))
        elif listed[name] != _field_type(array):
            log.warning("%s lists %s as %s, not %s", creator.name, name, listed[name].name, array.dtype)


def field_values(field: trt.PluginField) -> np.ndarray:
    """Returns a copy of a field's values."""
    values = np.array(field.data)
    if _repeats_first_value():
        # Such bindings are past changing, so their layout is known: a pybind11 object starts with a
        # pointer to its nvinfer1::PluginField, which starts with pointers to its name and its values.
        struct = ctypes.c_void_p.from_address(id(field) + object.__basicsize__)
        _, address = ctypes.cast(struct, ctypes.POINTER(ctypes.c_size_t * 2)).contents
        ctypes.memmove(values.ctypes.data, address, values.nbytes)
    return values


@cache
def _repeats_first_value() -> bool:
    """Under NumPy 2, bindings made before it (10.3's are) fill `PluginField.data` with its first value."""
    field = trt.PluginField("probe", np.arange(2, dtype=np.int32), trt.PluginFieldType.INT32)
    return field.data[1] != 1
