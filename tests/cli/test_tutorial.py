"""docs/tutorial.md, run from top to bottom in an empty folder."""

import re
import shlex
from pathlib import Path

from trtx.cli import main, samples
from trtx.compiler import config, model
from trtx.formats import catalog
from trtx.nvidia import cuda

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
TEXT = PAGE.read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", TEXT, re.DOTALL | re.MULTILINE)


def pattern(shown):
    """`...` is any lines, or at the end of a line, the rest of it."""
    return "".join(
        r"(?:.*\n)*?"
        if line == "..."
        else re.escape(line.removesuffix("...")) + ".*" * line.endswith("...") + "\n"
        for line in shown.splitlines()
    )


def test_its_commands_print_what_it_shows_and_its_python_is_the_cbr_sample(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cuda, "device_count", lambda: 0)
    for command, shown in re.findall(
        r"^\$ trtx (.*)\n((?:[^$].*\n)*)", "".join(blocks("console")), re.MULTILINE
    ):
        assert main(shlex.split(command)) == 0, command
        printed = capsys.readouterr().out
        calls = re.sub(r"(?m)^(#.*)?\n", "", printed)  # the page leaves out the blocks' headings
        assert re.fullmatch(pattern(shown), calls), f"trtx {command} prints:\n{printed}"

    (script,), names = blocks("python"), {}
    exec(script, names)
    assert "no divergence" in capsys.readouterr().out
    ours, sample = (model.bound(config.load(source)).graph for source in (names["net"], "samples/cbr"))
    assert [(node.name, node.op) for node in ours.nodes] == [(node.name, node.op) for node in sample.nodes]


def test_it_shows_every_sample_in_order():
    assert list(dict.fromkeys(re.findall(r"\$ trtx inspect samples/(\w+)", TEXT))) == list(samples.MODULES)


def test_its_yaml_and_links_are_the_shipped_files():
    shipped = [path.read_text() for name, path in catalog.shipped("netdef").items() if "samples/" in name]
    assert [block for block in blocks("yaml") if not any(block in text for text in shipped)] == []
    assert [link for link in re.findall(r"\]\((.+?)\)", TEXT) if not (PAGE.parent / link).exists()] == []
