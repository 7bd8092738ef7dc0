"""The order of an ONNX build: read, edit, parse, optimise, describe."""

from __future__ import annotations

import logging
import time
from contextlib import ExitStack
from pathlib import Path

from onnx import TensorProto

from trtx import tasks
from trtx.compiler import describing, summary
from trtx.compiler.config import Config, Settings
from trtx.compiler.onnx import custom, heads, layers, norms, query_heads, shapes
from trtx.compiler.onnx.reading import Onnx
from trtx.compiler.tensorrt import plan
from trtx.errors import TrtxError
from trtx.formats import files, manifest
from trtx.formats.manifest import Engine, Precision, Target
from trtx.nvidia import nvinfer
from trtx.nvidia.cuda.interrupts import interruptible
from trtx.nvidia.nvinfer import trt

log = logging.getLogger(__name__)

_APPLICABLE = {
    "onnx", "onnx_head", "onnx_plugins", "input_shapes", "task", "labels", "default_labels", "size", "batch",
    "profiles", "precision", "plugin", "opt_level", "workspace", "timing_cache", "tuning", "preprocess",
    "postprocess",
}  # fmt: skip
_DATA_DEPENDENT = ("NonZero", "NonMaxSuppression", "Compress", "Unique")


def build(config: Config, target: Target | None, options: plan.Settings, output: Path | None) -> Engine:
    """`target` is None for the CPU. On a GPU, its context must be current. The caller saves to `output`."""
    started = time.monotonic()
    model, profiles, export = prepare(config)
    config = heads.with_defaults(config, export)
    if target is None:
        raise TrtxError(
            "only TensorRT builds an ONNX model, and this build is for the CPU",
            "build on a machine with an NVIDIA GPU",
            nvinfer.rtx_remedy(),
            place=model.path,
        )
    if output is not None:
        files.check_output(output, [config.path, *model.files], "engine", "-o")
    precision = choose_precision(model, config, nvinfer.version())
    log.info("building %s in %s with the parser of %s", config.name, precision.upper(), nvinfer.version())
    summary.announce(config, export, profiles)
    heads.announce(config, export)
    may_narrow = precision != "fp32" and not nvinfer.version().strongly_typed
    if precision != "fp32":
        norms.fuse_layer_norms(model)
    if may_narrow:
        norms.warn_of_norms_in_pieces(model)

    with ExitStack() as offered:
        used = custom.offer(model, config, target.capabilities[0], offered)
        builder = nvinfer.create_builder()
        network = nvinfer.create_network(builder)
        parser = trt.OnnxParser(network, nvinfer.logger())  # it owns the weights until the build returns
        interruptible(lambda: _parse(parser, model, config))
    given = layers.listed(network, model)
    inputs = tuple(_described(network.get_input(index)) for index in range(network.num_inputs))
    outputs = tuple(_described(network.get_output(index)) for index in range(network.num_outputs))
    # FP16 would round class ids above 2,048, and corners. A strongly typed network keeps our casts anyway.
    pinned = layers.computed_from(network, export.decoded_from) if may_narrow else []
    for layer in pinned:
        if layer.type in (trt.LayerType.CAST, trt.LayerType.IDENTITY):  # its input may be of any type
            nvinfer.pin_output(layer, trt.DataType.FLOAT)
        else:
            nvinfer.pin(layer, trt.DataType.FLOAT)
    settings = builder.create_builder_config()
    nvinfer.configure(settings, fp16=precision != "fp32", int8=precision == "int8", pinned=bool(pinned))
    dynamic = [tensor.name for tensor in inputs if -1 in tensor.shape]
    for ranges in profiles if dynamic else ():
        profile = builder.create_optimization_profile()
        for name in dynamic:
            profile.set_shape(name, ranges[name].min, ranges[name].opt, ranges[name].max)
        settings.add_optimization_profile(profile)
    built = plan.optimise(builder, network, settings, options)
    log.info("built in %.1f s", time.monotonic() - started)

    return describing.engine(
        built,
        config,
        export,
        tensorrt=target,
        precision=precision,
        inputs=inputs,
        outputs=outputs,
        profiles=profiles if dynamic else profiles[:1],
        plugins=used,
        size_step=export.size_step,
        layers=given,
    )


def prepare(config: Config) -> tuple[Onnx, shapes.Profiles, heads.Export]:
    """The model as the parser will be given it. This needs no TensorRT."""
    for key, field in Settings.model_fields.items():
        value = getattr(config.settings, key)
        if key not in _APPLICABLE and value != field.get_default(call_default_factory=True):
            raise TrtxError(
                f"{next(iter(value)) if key == 'params' else key} does not apply to an ONNX model",
                "leave it out; docs/onnx.md lists the settings that do",
                place=config.place(key),
            )
    model = Onnx(config.weights_path, config.held if isinstance(config.held, bytes) else None)
    for node in model.nodes():
        if node.op_type in _DATA_DEPENDENT:
            raise TrtxError(
                f"{node.name}, a {node.op_type}, makes sizes depend on the data, and buffers are fixed",
                "export it without that operator; with `task: detect`, trtx runs NMS itself",
                place=model.path,
            )
    model.plugins = custom.find(model, config)
    if tasks.named(config.settings.task).reads_candidates:
        query_heads.fill_inputs(model)
    profiles = shapes.apply(model, config)
    custom.give_fields(model, profiles)
    export = heads.apply(model, config, profiles)
    for output in model.graph.output:
        if output.type.tensor_type.elem_type != TensorProto.FLOAT:
            model.replace_output(output, model.add("output", "Cast", output.name, to=TensorProto.FLOAT))
        output.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]  # which holds the shapes as they were exported
    return model, profiles, export


def choose_precision(model: Onnx, config: Config, version: nvinfer.Version) -> Precision:
    types = {tensor.data_type for tensor in model.tensors()}
    types |= {value.type.tensor_type.elem_type for value in model.inputs}
    quantised = any(node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in model.nodes())
    own: Precision = "int8" if quantised else "fp16" if TensorProto.FLOAT16 in types else "fp32"
    asked = config.settings.precision
    if own == "fp32" and asked != "int8" and not version.strongly_typed:
        return asked or "fp16"
    if asked in (None, own):
        return own
    if asked == "int8":
        cause, remedy = "INT8 needs a model with QuantizeLinear nodes", "quantise it first"
    elif own == "fp32":
        cause, remedy = (
            f"{version} keeps the model's own types, which are FP32",
            "export it in half precision",
        )
    else:
        cause, remedy = f"the model's own types make it {own.upper()}", f"export it in {asked.upper()}"
    raise TrtxError(cause, f"{remedy}, or leave the precision out", place=config.place("precision"))


def _parse(parser: trt.OnnxParser, model: Onnx, config: Config) -> None:
    if parser.parse(model.proto.SerializeToString(), str(model.path.absolute()) if model.on_disk else None):
        return
    error, nodes = parser.get_error(0), model.graph.node
    node = nodes[error.node()] if error and 0 <= error.node() < len(nodes) else None
    if node and model.is_custom(node) and node.op_type not in model.plugins:
        remedy = "it is a custom operator: list its plugin under `onnx_plugins:`"
    elif config.settings.input_shapes or config.shapes[0].size:
        remedy = "if the export has its sizes built in, export it with these shapes, or with dynamic ones"
    else:
        remedy = "export it with another opset, or without that operator"
    cause = f"{nvinfer.version()} cannot parse {f'{node.name}, a {node.op_type}' if node else 'it'}"
    # The parser logs the whole node, and its own error again; the builder's reasons are logged alone.
    logged = [hint for hint in nvinfer.failure(cause).hints if "ModelImporter.cpp" not in hint]
    said = [f"the parser says: {line}" for line in error.desc().strip().splitlines()[:2]] if error else []
    raise TrtxError(cause, *said, *logged, remedy, place=model.path)


def _described(tensor: trt.ITensor) -> manifest.TensorInfo:
    half = tensor.dtype == trt.DataType.HALF
    return manifest.TensorInfo(
        name=tensor.name, shape=layers.shape_of(tensor), dtype="float16" if half else "float32"
    )
