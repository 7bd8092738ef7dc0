"""A plugin's kernel as a Python IPluginV3, for TensorRT 10 and later. NVRTC compiles it, so it needs no nvcc.

library.cu is its twin. Importing this module loads TensorRT.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from trtx.nvidia.cuda import Stream, open_driver
from trtx.nvidia.cuda.with_bindings import current_device
from trtx.nvidia.nvinfer import trt
from trtx.nvidia.plugins.definition import HOST_FIELDS, POSITIONS, Definition, Format
from trtx.nvidia.plugins.fields import field_collection, field_values
from trtx.nvidia.plugins.launch import Operand, launch


class Plugin(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    def __init__(self, definition: Definition, version: str, fields: Mapping[str, np.ndarray]) -> None:
        trt.IPluginV3.__init__(self)
        trt.IPluginV3OneCore.__init__(self)
        trt.IPluginV3OneBuild.__init__(self)
        trt.IPluginV3OneRuntime.__init__(self)
        self.plugin_name = definition.name
        self.plugin_version = version
        self.plugin_namespace = ""
        self.num_outputs = 1
        self.definition = definition
        self.version = version
        self.fields = fields
        self.layout = Format(int(fields.get("trtx_format", [Format.FLOAT])[0]))
        # 10.3 keeps a pointer to what it is given to serialise, so that must not be a converted temporary.
        listed, self.kept = field_collection(fields)
        self.stored = trt.PluginFieldCollection_(listed)

    def get_capability_interface(self, type: trt.PluginCapabilityType) -> Plugin:
        return self

    def get_output_data_types(self, input_types: Sequence[trt.DataType]) -> list[trt.DataType]:
        return [trt.DataType.FLOAT]

    def get_output_shapes(
        self,
        inputs: Sequence[trt.DimsExprs],
        shape_inputs: Sequence[trt.DimsExprs],
        builder: trt.IExprBuilder,
    ) -> list[trt.DimsExprs]:
        if "trtx_shape" not in self.fields:
            return [trt.DimsExprs(inputs[0])]
        program: Iterator[int] = map(int, self.fields["trtx_shape"])

        def factor() -> Any:
            excess, position = divmod(next(program), POSITIONS)
            size = inputs[position // 8][position % 8]
            if not excess:
                return size
            return builder.operation(trt.DimensionOperation.FLOOR_DIV, size, builder.constant(excess + 1))

        def term() -> Any:
            coefficient = builder.constant(next(program))
            factors = [factor() for _ in range(next(program))]
            return reduce(partial(builder.operation, trt.DimensionOperation.PROD), factors, coefficient)

        shape = trt.DimsExprs(next(program))
        for axis in range(len(shape)):
            terms = [term() for _ in range(next(program))]
            shape[axis] = reduce(partial(builder.operation, trt.DimensionOperation.SUM), terms)
        return [shape]

    def supports_format_combination(
        self, position: int, tensors: Sequence[trt.DynamicPluginTensorDesc], inputs: int
    ) -> bool:
        layout = self.layout if position < inputs else Format.FLOAT
        dtype = trt.DataType.FLOAT if layout == Format.FLOAT else trt.DataType.HALF
        orders = {
            Format.HALF_CHANNELS_LAST: trt.TensorFormat.HWC8,
            Format.HALF_BLOCKED: trt.TensorFormat.CHW32,
        }
        order = orders.get(layout, trt.TensorFormat.LINEAR)
        return tensors[position].desc.type == dtype and tensors[position].desc.format == order

    def configure_plugin(self, inputs: object, outputs: object) -> None:
        """Shapes are read at each enqueue, so nothing is kept."""

    def on_shape_change(self, inputs: object, outputs: object) -> None:
        """Shapes are read at each enqueue, so nothing is kept."""

    def set_tactic(self, tactic: int) -> None:
        """There is one kernel, but the bindings fail if this is not overridden."""

    def enqueue(
        self,
        input_descriptions: Sequence[trt.PluginTensorDesc],
        output_descriptions: Sequence[trt.PluginTensorDesc],
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int,
        stream: int,
    ) -> None:
        operands = [
            Operand(pointer, tuple(described.dims), self.layout)
            for pointer, described in zip(inputs, input_descriptions, strict=True)
        ]
        output = Operand(outputs[0], tuple(output_descriptions[0].dims))
        driver = open_driver(current_device(), "cuda-bindings")  # pycuda cannot launch on TensorRT's stream
        launch(driver, self.definition, self.fields, operands, output, Stream(stream, stream))

    def get_fields_to_serialize(self) -> trt.PluginFieldCollection_:
        return self.stored

    def clone(self) -> Plugin:
        return Plugin(self.definition, self.version, self.fields)

    def attach_to_context(self, context: object) -> Plugin:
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

    def create_plugin(self, name: str, given: trt.PluginFieldCollection_, phase: trt.TensorRTPhase) -> Plugin:
        known = (given[index] for index in range(len(given)) if given[index].name in self.types)
        fields = {
            field.name: field_values(field).astype(self.types[field.name]) for field in known if field.size
        }
        return Plugin(self.definition, self.version, fields)
