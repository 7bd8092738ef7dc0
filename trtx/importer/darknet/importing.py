"""Turns a Darknet .cfg and its weights into a netdef, a config and a .wts."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtx import netdef, tasks, weights
from trtx.errors import TrtxError
from trtx.formats import files, yamlfile
from trtx.importer import writer
from trtx.importer.darknet import cfg, finding, head, layers
from trtx.importer.output import write_model
from trtx.netdef.syntax import Line, parse_line
from trtx.weights import darknet

log = logging.getLogger(__name__)

PREFIX = "module_list"  # with the blocks' keys, this gives the weights the names that tensorrtx reads
_LETTERBOX_GREY = 128  # the nearest to Darknet's 0.5


def import_darknet(source: Path, weight_file: Path, folder: Path) -> Path:
    """Write the three files in `folder` from a .cfg and its weights, and return the config."""
    net, sections = cfg.read(source)
    shape = (net.integer("channels", 3), *(_side(net, key) for key in ("height", "width")))
    network = layers.Network(shape[0], sections)
    decoder = head.read(network, source)
    lines = _lines(network, decoder)
    text = writer.netdef_text(
        {layers.IMAGES: shape}, lines, [head.BOXES], use=["blocks/darknet"], prefix=PREFIX
    )
    # These lines have their places in the .cfg, so a mistake is reported where the user can mend it.
    definition = replace(netdef.load(yamlfile.parse(text, "netdef.yaml")), layers=tuple(lines), path=source)
    netdef.expand(definition, netdef.Request(place=source))

    if weight_file.resolve() == (folder / "weights.wts").resolve():
        raise TrtxError(
            "would be replaced by its own import", "import into another folder", place=weight_file
        )
    shapes = {
        f"{PREFIX}.{index}.{name}": each
        for index, layer in enumerate(network.layers)
        for name, each in layer.shapes.items()
    }
    found = _weights(weight_file, shapes, source, network)
    netdef.bind(definition, netdef.Request(), found)
    labels = finding.labels_for(source, weight_file, decoder.classes)

    config: dict[str, Any] = {"task": tasks.DETECT}
    config["size"] = shape[1] if shape[1] == shape[2] else f"{shape[1]}x{shape[2]}"
    letterbox = {"resize": "letterbox", "pad": _LETTERBOX_GREY}
    config["preprocess"] = letterbox if net.switch("letter_box") else {"resize": "stretch"}
    config |= {"labels": list(labels)} if labels else {"default_labels": "coco"}
    arrays = {name: found.arrays[name].reshape(each) for name, each in shapes.items()}
    return write_model(folder, text, config, arrays, weights.Metadata(task=tasks.DETECT, labels=labels))


def _side(net: cfg.Section, key: str) -> int:
    if key not in net.options:
        raise net.error(key, f"[net] has no {key}", f"add the {key} that the model was trained at")
    return net.integer(key, 1)


def _lines(network: layers.Network, decoder: head.Head) -> list[Line]:
    named = {index for layer in network.layers for index in layer.reads}
    lines = [
        parse_line(f"{index} as y{index}" if index in named else str(index), layer.call, layer.section.place)
        for index, layer in enumerate(network.layers)
        if layer.call
    ]
    return lines + [parse_line(key, call, section.place) for key, (call, section) in decoder.lines.items()]


def _weights(
    path: Path, shapes: dict[str, tuple[int, ...]], source: Path, network: layers.Network
) -> weights.Weights:
    """Read Darknet's binary weights, or a .wts that tensorrtx's script made of them."""
    if not files.is_file(path):
        raise TrtxError("no such weight file", "check the path", place=path)
    if darknet.is_binary(path):
        return weights.Weights(path, darknet.read(path, shapes, source.name, _sizes_per_class(network)))
    found = weights.read(path)
    if not any(name.startswith(f"{PREFIX}.") for name in found.arrays):
        raise TrtxError(
            f"is not a Darknet model's .wts, whose names start with {PREFIX}",
            f"give the .weights that {source.name} was trained into",
            place=path,
        )
    log.warning(
        "a .wts does not hold BN's epsilon, so Darknet's 1e-5 is used; if %s was trained in PyTorch, "
        "put `defaults: {ConvBN: {eps: 1e-4}}` in the imported netdef",
        path.name,
    )
    return found


def _sizes_per_class(network: layers.Network) -> tuple[int, int]:
    """Return the number of classes, and how many values each of them adds to the weights."""
    classes = values = 0
    for before, layer in zip(network.layers, network.layers[1:], strict=False):
        if layer.section.kind == "yolo" and before.shapes:
            classes = layer.section.integer("classes", 20)
            values += darknet.value_count(before.shapes) // (5 + classes)
    return classes, values
