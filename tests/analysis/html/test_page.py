import base64
import io
from html.parser import HTMLParser

import pytest
from PIL import Image

from trtx.analysis import html
from trtx.analysis.html import LayerStats
from trtx.analysis.html.geometry import chart, wire
from trtx.analysis.html.rows import rows
from trtx.compiler import config, model
from trtx.errors import Place
from trtx.graph import Graph, make_node, ops


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def graph():
    return model.unbound(config.load("yolov5n")).graph


@pytest.fixture(scope="module")
def picture():
    Image.new("L", (4, 4)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    "name",
    [
        "<script>alert(1)</script>",
        '"><img src=x onerror=alert(1)>',
        "</title></svg><!--",
        "{{ 7*7 }} &lt; 猫",
    ],
)
def test_names_stay_text(tmp_path, picture, name):
    def written(name):
        first = make_node(name, ops.Input((1, 3, 8, 8)), (), (Place(name, 1),), name)
        second = make_node(f"{name}.act", ops.Activation("relu"), [first], (Place(name, 2),), name)
        found = LayerStats({name: name}, 0.1, 1, True, picture)
        stats = dict.fromkeys([name, second.name, f"{name}?"], found)
        html.write(tmp_path / "page.html", name, Graph((first, second), {}), stats, [name])
        return Parsed(tmp_path / "page.html")

    plain, hostile = written("plain"), written(name)
    assert [(tag, [*keys]) for tag, keys in hostile.elements] == [
        (tag, [*keys]) for tag, keys in plain.elements
    ]
    assert f"{name}.act" in hostile.text
    assert f"Feature maps of {name}" in [attributes.get("alt") for _, attributes in hostile.elements]


def test_the_page_holds_all_that_it_needs(graph, picture, tmp_path):
    stats = {
        "model.0": LayerStats(error=0.0, milliseconds=0.0, picture=picture),
        "model.2.cv1.bn": LayerStats(error=float("nan"), failed=True),
        "model.3": LayerStats(error=float("inf"), failed=True),
    }
    html.write(tmp_path / "page.html", "bad byte \udcff", graph, stats)
    parsed = Parsed(tmp_path / "page.html")
    links = {found[key] for _, found in parsed.elements for key in ("src", "href") if key in found}
    anchors = {f"#{found['id']}" for _, found in parsed.elements if "id" in found}
    assert links - anchors == {f"data:image/png;base64,{base64.b64encode(picture).decode()}"}
    assert "url(" not in parsed.text
    assert all(node.name in parsed.text for node in graph.nodes)
    assert sum("open" in found for _, found in parsed.elements) == 1  # the first block that fails


def test_a_block_takes_what_it_lacks_from_its_nodes(graph):
    stats = {
        "model.1.conv": LayerStats(milliseconds=2, error=0.5, failed=True),
        "model.1.act": LayerStats(milliseconds=1, error=0.25),
        "model.2.cv1": LayerStats(error=0.125),
    }
    blocks = {row.name: row for row in rows(graph, stats)}
    assert blocks["model.1"].stats == LayerStats(error=0.25, milliseconds=3, failed=True)
    assert {row.name: row.stats.error for row in blocks["model.2"].children}["model.2.cv1.act"] == 0.125


def test_following_the_lanes_gives_the_graphs_edges(graph):
    blocks = rows(graph, {})
    for listed in [blocks, *(block.children for block in blocks)]:
        carried = {}
        for row, wires in zip(listed, wire(listed)[0], strict=True):
            assert {carried[lane] for lane in wires.arriving} == {*row.reads} & {r.name for r in listed}
            assert not {*wires.passing} & {*wires.leaving}
            carried = {lane: carried[lane] for lane in wires.passing} | dict.fromkeys(wires.leaving, row.name)
    assert sum(skips for _, skips in chart(blocks).curves) == 6  # four to concats, two to the head
