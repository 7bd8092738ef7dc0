"""Custom operators, each of which is the plugin of its name."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from onnx import NodeProto, defs, helper

from trtx.compiler.config import Config
from trtx.compiler.onnx import tracing
from trtx.compiler.onnx.reading import Onnx, attributes
from trtx.compiler.onnx.shapes import Profiles, common
from trtx.errors import TrtxError
from trtx.formats import files, manifest
from trtx.nvidia import plugins


def nodes(model: Onnx) -> Iterator[NodeProto]:
    return filter(model.is_custom, model.nodes())


def find(model: Onnx, config: Config) -> dict[str, plugins.Plugin]:
    """The plugins that the model names. The parser looks for any others among NVIDIA's and the libraries'."""
    wanted = {node.op_type for node in nodes(model)}
    found: dict[str, plugins.Plugin] = {}
    listed = [name for name in config.settings.onnx_plugins if not _is_library(name)]
    for name in (*sorted(wanted & plugins.shipped().keys()), *listed):
        found |= plugins.load(name, config.folder("onnx_plugins"), config.place("onnx_plugins"))
    for node in nodes(model):
        if node.op_type in found and defs.has(node.op_type):
            raise TrtxError(
                f"{node.name} is a custom {node.op_type}, and the parser would take it for ONNX's own",
                "use ONNX's operator, or give the plugin another name",
                place=model.path,
            )
    return {name: plugin for name, plugin in found.items() if name in wanted}


def give_fields(model: Onnx, profiles: Profiles) -> None:
    """Writes each plugin's fields on its nodes, in the types that it reads."""
    ends = [{name: getattr(x, end) for name, x in p.items()} for p in profiles for end in ("min", "max")]
    traces = [tracing.of_model(model, shapes) for shapes in ends] if model.plugins else []
    for node in nodes(model):
        if (plugin := model.plugins.get(node.op_type)) is None:
            continue
        seen = [[trace.shape(name) for trace in traces] for name in node.input]
        known = [common(filter(None, shapes)) for shapes in seen]
        try:
            if not all(map(all, seen)):
                if plugin.rule is not None:
                    raise TrtxError("its inputs' shapes cannot be worked out", "simplify the model first")
                known = [(1,)] * len(node.input)  # its fields do not depend on them
            fields = plugin.attributes(known, attributes(node))
        except TrtxError as error:
            raise TrtxError(f"{node.name}: {error.cause}", *error.hints, place=model.path) from None
        del node.attribute[:]
        node.attribute.extend(helper.make_attribute(name, values) for name, values in fields.items())


def offer(
    model: Onnx, config: Config, architecture: str, stack: ExitStack
) -> tuple[manifest.PluginInfo, ...]:
    """Lets the parser find the plugins, until `stack` closes."""
    used = [
        stack.enter_context(plugins.offered(plugin.definition, architecture, config.settings.plugin))
        for plugin in model.plugins.values()
    ]
    for name, file in _libraries(config).items():
        for version in {_version(node) for node in nodes(model) if node.op_type == name}:
            path = files.locate(file, config.folder("onnx_plugins")).absolute()
            library = plugins.Library(name, version, str(path))
            used.append(plugins.record(library, plugins.register(library, architecture)))
    return tuple(used)


def _version(node: NodeProto) -> str:
    return next((x.s.decode(errors="replace") for x in node.attribute if x.name == "plugin_version"), "1")


def _is_library(entry: str) -> bool:
    return "=" in entry and not entry.lower().endswith(".py")


def _libraries(config: Config) -> Mapping[str, str]:
    """From the entries that read NAME=FILE."""
    pairs = (entry.partition("=") for entry in filter(_is_library, config.settings.onnx_plugins))
    return {name.strip(): file.strip() for name, _, file in pairs}
