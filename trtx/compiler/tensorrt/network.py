"""Makes a recipe's calls on a real INetworkDefinition."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from trtx.compiler.tensorrt.primitives import with_unknowns
from trtx.compiler.tensorrt.recipe import TYPES, Member, Recipe, Step, Tensor, Weights
from trtx.errors import TrtxError
from trtx.graph import dims
from trtx.nvidia import nvinfer
from trtx.nvidia.nvinfer import trt
from trtx.nvidia.plugins import Library, Use
from trtx.nvidia.plugins.fields import field_collection, warn_of_unknown_fields


class Network:
    """TensorRT's network, and the arrays and plugins that it points into until the build returns.

    `plugin_versions` gives the version under which each plugin is registered, by name.
    """

    def __init__(self, builder: trt.Builder, recipe: Recipe, plugin_versions: Mapping[str, str]) -> None:
        self.definition = nvinfer.create_network(builder)
        self._plugin_versions = plugin_versions
        self._kept: list[object] = []
        self._results: dict[Tensor, trt.ITensor] = {}
        for step in recipe.steps:
            self._add(step)
            if step.name == step.node.name:
                self._check_shape(step)
        for node in recipe.graph.inputs:
            if recipe.is_channels_last(node):
                self[recipe.tensors[node.name]].allowed_formats = 1 << int(trt.TensorFormat.HWC8)
        for output in recipe.outputs:
            tensor = self[output.tensor]
            tensor.name = output.name
            self.definition.mark_output(tensor)
            nvinfer.set_type(tensor, self.convert(TYPES[output.dtype]))

    def __getitem__(self, tensor: Tensor) -> trt.ITensor:
        return self._results[tensor]

    def convert(self, value: Any) -> Any:
        match value:
            case Tensor():
                return self[value]
            case list():
                return [self.convert(item) for item in value]
            case Member(enumeration, name):
                return getattr(getattr(trt, enumeration), name)
            case Weights(array=None, dtype=dtype):
                return trt.Weights(self.convert(TYPES[dtype]))
            case Weights(array=array, dtype=dtype):
                with np.errstate(over="ignore"):  # `trtx probe` names the layer that overflows FP16
                    self._kept.append(converted := np.ascontiguousarray(array, dtype))
                return trt.Weights(converted)
        return value

    def _add(self, step: Step) -> None:
        arguments = [self.convert(argument) for argument in step.arguments]
        if step.method == "plugin":
            layer = self._add_plugin(*arguments)
        else:
            layer = getattr(self.definition, f"add_{step.method}")(*arguments)
        if layer is None:
            raise _refusal(step, f"{nvinfer.version()} refuses {step.name}")
        if step.method == "input":
            self._results[Tensor(step)] = layer
            return
        layer.name = step.name
        for index, tensor in step.inputs.items():
            layer.set_input(index, self[tensor])
        for name, value in step.attributes.items():
            if name == "output_type":
                nvinfer.pin_output(layer, self.convert(value))
            else:
                setattr(layer, name, self.convert(value))
        if step.pinned and step.node.type != "float":
            layer.precision = self.convert(TYPES[step.pinned])  # its result keeps its own type
        elif step.pinned:
            nvinfer.pin(layer, self.convert(TYPES[step.pinned]))
        for index in range(layer.num_outputs):
            result = self._results[Tensor(step, index)] = layer.get_output(index)
            result.name = f"{step.name}:{index}"

    def _add_plugin(self, inputs: list[trt.ITensor], use: Use) -> Any:
        creator = nvinfer.plugin_creator(use.definition.name, self._plugin_versions[use.definition.name])
        if isinstance(use.definition, Library):
            warn_of_unknown_fields(creator, use.fields)
        fields, arrays = field_collection(use.fields)
        layer, plugin = nvinfer.add_plugin(self.definition, creator, inputs, fields)
        self._kept += [fields, arrays, plugin]
        return layer

    def _check_shape(self, step: Step) -> None:
        ours = with_unknowns(step.node.shape)
        try:
            theirs = tuple(self[Tensor(step)].shape)
        except ValueError:  # a rank of -1: the layer is invalid
            raise _refusal(step, f"{nvinfer.version()} refuses {step.name}") from None
        if len(ours) != len(theirs) or any(
            a != b and -1 not in (a, b) for a, b in zip(ours, theirs, strict=True)
        ):
            raise _refusal(step, f"TensorRT makes {step.name} {dims.show(theirs)}, not {dims.show(ours)}")


def _refusal(step: Step, cause: str) -> TrtxError:
    place, *callers = step.node.origin or (None,)
    hints = [f"called from {caller}" for caller in callers]
    return nvinfer.failure(cause, *hints, f"the call was {step}; change that layer", place=place)
