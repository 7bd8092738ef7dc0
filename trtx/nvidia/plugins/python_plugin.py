"""A plugin's kernel as a Python IPluginV3, for TensorRT 10 and later. NVRTC compiles it, so it needs no nvcc.

library.cu is its twin. Importing this module loads TensorRT.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from trtx.nvidia.cuda import Stream, open_driver
from trtx.nvidia.cuda.with_bindings import current_device
from trtx.nvidia.nvinfer import trt
from trtx.nvidia.plugins.definition import HOST_FIELDS, SPEC_FIELD, Definition
from trtx.nvidia.plugins.fields import field_collection, field_values
from trtx.nvidia.plugins.launch import Launcher, Operand
from trtx.nvidia.plugins.sizes import Code, Size
from trtx.nvidia.plugins.spec import LayerSpec


class _Shared:
    """What a plugin shares with its clones, so that an engine holds its weights once."""

    def __init__(self, definition: Definition, fields: Mapping[str, np.ndarray]) -> None:
        self.definition, self.fields = definition, fields
        self.spec = LayerSpec.from_fields(fields)
        # Only the clones that have run own these, since the plugin that a build starts from is never freed.
        self._launchers: WeakValueDictionary[int, Launcher] = WeakValueDictionary()
        self._lock = threading.Lock()

    def launcher(self, device: int) -> Launcher:
        with self._lock:
            if (found := self._launchers.get(device)) is None:
                driver = open_driver(device, "cuda-bindings")  # pycuda cannot launch on TensorRT's stream
                found = self._launchers[device] = Launcher(driver, self.definition, self.spec, self.fields)
            return found


class PythonPlugin(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    def __init__(self, shared: _Shared, version: str) -> None:
        trt.IPluginV3.__init__(self)
        trt.IPluginV3OneCore.__init__(self)
        trt.IPluginV3OneBuild.__init__(self)
        trt.IPluginV3OneRuntime.__init__(self)
        self.plugin_name = shared.definition.name
        self.plugin_version = version
        self.plugin_namespace = ""
        self.num_outputs = len(shared.spec.outputs)
        self.shared, self.spec, self.version = shared, shared.spec, version
        self.launcher: Launcher | None = None
        # 10.3 keeps a pointer to what it is given to serialise, so that must not be a converted temporary.
        listed, self.kept = field_collection(shared.fields)
        self.stored = trt.PluginFieldCollection_(listed)

    def get_capability_interface(self, type: trt.PluginCapabilityType) -> PythonPlugin:
        return self

    def get_output_data_types(self, input_types: Sequence[trt.DataType]) -> list[trt.DataType]:
        return [getattr(trt.DataType, output.format.type) for output in self.spec.outputs]

    def get_output_shapes(
        self,
        inputs: Sequence[trt.DimsExprs],
        shape_inputs: Sequence[trt.DimsExprs],
        builder: trt.IExprBuilder,
    ) -> list[trt.DimsExprs]:
        def operation(code: Code, a: Any, b: Any) -> Any:
            return builder.operation(getattr(trt.DimensionOperation, code.name), a, b)

        def shape(sizes: Sequence[Size | int]) -> trt.DimsExprs:
            result = trt.DimsExprs(len(sizes))
            for axis, size in enumerate(sizes):
                result[axis] = Size.of(size).evaluate(inputs, 0, builder.constant, operation)
            return result

        return [shape(out.shape) if out.shape else trt.DimsExprs(inputs[0]) for out in self.spec.outputs]

    def supports_format_combination(
        self, position: int, tensors: Sequence[trt.DynamicPluginTensorDesc], inputs: int
    ) -> bool:
        wanted, offered = self.spec.format(position, inputs), tensors[position].desc
        return (offered.type, offered.format) == (
            getattr(trt.DataType, wanted.type),
            getattr(trt.TensorFormat, wanted.layout),
        )

    def get_workspace_size(
        self, inputs: Sequence[trt.DynamicPluginTensorDesc], outputs: Sequence[trt.DynamicPluginTensorDesc]
    ) -> int:
        shapes = [tuple(tensor.max) for tensor in inputs]
        return Size.of(self.spec.workspace).evaluate(shapes, math.prod(tuple(outputs[0].max)))

    def configure_plugin(self, inputs: object, outputs: object) -> None:
        """Shapes are read at each enqueue, so nothing is kept."""

    def on_shape_change(self, inputs: object, outputs: object) -> None:
        """Shapes are read at each enqueue, so nothing is kept."""

    def set_tactic(self, tactic: int) -> None:
        """There is one tactic, but the bindings fail if this is not overridden."""

    def enqueue(
        self,
        input_descriptions: Sequence[trt.PluginTensorDesc],
        output_descriptions: Sequence[trt.PluginTensorDesc],
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int,
        stream: int,
    ) -> None:
        tensors = zip([*inputs, *outputs], [*input_descriptions, *output_descriptions], strict=True)
        operands = [
            Operand(pointer, tuple(described.dims), self.spec.format(position, len(inputs)))
            for position, (pointer, described) in enumerate(tensors)
        ]
        self.launcher = self.shared.launcher(current_device())
        self.launcher(
            operands[: len(inputs)], operands[len(inputs) :], Stream(stream, stream), workspace or 0
        )

    def get_fields_to_serialize(self) -> trt.PluginFieldCollection_:
        return self.stored

    def clone(self) -> PythonPlugin:
        return PythonPlugin(self.shared, self.version)

    def attach_to_context(self, context: object) -> PythonPlugin:
        return self.clone()


class Creator(trt.IPluginCreatorV3One):
    def __init__(self, definition: Definition, version: str, alias: str | None = None) -> None:
        """It is found under `alias`, if there is one. Its plugins have `version` either way."""
        trt.IPluginCreatorV3One.__init__(self)
        self.name = definition.name
        self.plugin_version = alias or version
        self.plugin_namespace = ""
        self.definition = definition
        self.version = version
        self.types = {field.name: field.type for field in (*HOST_FIELDS, *definition.fields)}
        self.stored = field_collection({name: np.zeros(0, kind) for name, kind in self.types.items()})
        self.field_names = self.stored[0]
        # It is not listed, since the ONNX parser warns of each listed field that a node lacks.
        self.types[SPEC_FIELD] = "int32"

    def create_plugin(
        self, name: str, given: trt.PluginFieldCollection_, phase: trt.TensorRTPhase
    ) -> PythonPlugin:
        known = (given[index] for index in range(len(given)) if given[index].name in self.types)
        fields = {
            field.name: field_values(field).astype(self.types[field.name]) for field in known if field.size
        }
        return PythonPlugin(_Shared(self.definition, fields), self.version)
