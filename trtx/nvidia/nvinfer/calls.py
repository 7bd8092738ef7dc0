"""The calls to TensorRT that are spelt differently in 8.6, 10, 11 and TensorRT-RTX."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from trtx.errors import TrtxError
from trtx.nvidia.nvinfer.loading import trt, version

_any: Any = trt  # for names that only some versions have


def create_network(builder: trt.Builder) -> trt.INetworkDefinition:
    flags = _any.NetworkDefinitionCreationFlag
    if version().strongly_typed:
        return builder.create_network(1 << int(flags.STRONGLY_TYPED))
    return builder.create_network(1 << int(flags.EXPLICIT_BATCH) if version().eight else 0)


def configure(
    config: Any,
    *,
    pinned: bool,
    fp16: bool = False,
    int8: bool = False,
) -> None:
    """Sets the builder's flags. `pinned` says that some layers have a precision of their own."""
    config.clear_flag(trt.BuilderFlag.TF32)  # it would put FP32 engines 8e-4 off PyTorch
    if not version().strongly_typed:
        for flag, wanted in (
            ("FP16", fp16),
            ("INT8", int8),
            ("OBEY_PRECISION_CONSTRAINTS", pinned),
        ):
            if wanted:
                config.set_flag(getattr(trt.BuilderFlag, flag))
    if version().eight:
        # cuBLAS and cuDNN cost a gigabyte of GPU memory, and later versions do without them too.
        config.set_tactic_sources(1 << int(_any.TacticSource.EDGE_MASK_CONVOLUTIONS))
        config.set_preview_feature(_any.PreviewFeature.PROFILE_SHARING_0806, True)


def pin(layer: Any, dtype: trt.DataType) -> None:
    layer.precision = dtype
    if dtype == trt.DataType.FLOAT:  # a result that FP16 cannot hold must not be narrowed on its way out
        pin_output(layer, dtype)


def pin_output(layer: Any, dtype: trt.DataType) -> None:
    """Sets the type of a layer's result, in a weakly typed network. TensorRT 11 has none."""
    layer.set_output_type(0, dtype)


def set_type(tensor: Any, dtype: trt.DataType) -> None:
    """Sets an output's type, which a strongly typed network has already."""
    if not version().strongly_typed:
        tensor.dtype = dtype


def set_targets(config: Any, targets: Sequence[str]) -> None:
    """Names the GPUs that TensorRT-RTX builds for, which the machine need not have."""
    members = _any.ComputeCapability.__members__
    known = {f"sm_{name[2:]}": value for name, value in members.items() if re.fullmatch(r"SM\d+", name)}
    config.num_compute_capabilities = len(targets)
    for index, target in enumerate(targets):
        if target not in known:
            raise TrtxError(f"{version()} cannot build for {target}", f"choose from {', '.join(known)}")
        config.set_compute_capability(known[target], index)


def plugin_creator(name: str, plugin_version: str) -> Any:
    registry: Any = _any.get_plugin_registry()
    find = registry.get_plugin_creator if version().eight else registry.get_creator
    return find(name, plugin_version, "")


def add_plugin(network: Any, creator: Any, inputs: Sequence[trt.ITensor], fields: Any) -> tuple[Any, Any]:
    """Adds a plugin's layer. Returns it with the plugin, which must outlive the build."""
    if version().python_plugins and isinstance(creator, _any.IPluginCreatorV3One):
        # Through the base class, which keeps a reference: 10.3 frees a plugin twice if Python collects it.
        create = _any.IPluginCreatorV3One.create_plugin
        plugin = create(creator, creator.name, fields, _any.TensorRTPhase.BUILD)
        return plugin and network.add_plugin_v3(list(inputs), [], plugin), plugin
    plugin = creator.create_plugin(creator.name, fields)
    return plugin and network.add_plugin_v2(list(inputs), plugin), plugin


def scratch_size(engine: Any) -> int:
    """Returns the bytes of device memory that a context needs while it runs."""
    return (
        engine.device_memory_size_v2
        if hasattr(engine, "device_memory_size_v2")
        else engine.device_memory_size
    )


def create_context(engine: Any, scratch: int) -> trt.IExecutionContext | None:
    """Makes a context that works in `scratch`, which contexts that never run at once may share."""
    if version().eight:
        context = engine.create_execution_context_without_device_memory()
    else:
        context = engine.create_execution_context(_any.ExecutionContextAllocationStrategy.USER_MANAGED)
    if hasattr(context, "set_device_memory"):
        context.set_device_memory(scratch, scratch_size(engine))
    elif context is not None:
        context.device_memory = scratch
    return context
