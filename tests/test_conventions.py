"""Checks what docs/development.md promises of the tree, and that the docs point at things that exist."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("[!.]*/README.md")]


@pytest.fixture(scope="module")
def nodes():
    """Every syntax node of the package, with its file's path inside the package."""
    package = ROOT / "trtx"
    sources = {path.relative_to(package).as_posix(): path.read_bytes() for path in package.rglob("*.py")}
    return [(path, node) for path, source in sources.items() for node in ast.walk(ast.parse(source))]


def test_only_nvinfer_tests_which_tensorrt_it_is(nodes):
    """Other code may record or show a version, but must ask it for a capability to decide anything."""
    found = {
        f"{path}:{part.lineno}"
        for path, node in nodes
        if isinstance(node, ast.If | ast.IfExp | ast.Compare | ast.BoolOp | ast.UnaryOp)
        and not path.startswith("nvidia/nvinfer/")
        for part in ast.iter_child_nodes(node)
        if isinstance(part, ast.Attribute) and part.attr in ("rtx", "eight", "major", "minor")
    }
    assert not found


def test_the_central_nouns_each_name_one_class(nodes):
    counts = Counter(node.name for _, node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name in ("Tensor", "Plugin", "Layer") if counts[name] > 1] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_and_path_in_the_docs_exists():
    missing = []
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for file, anchor in re.findall(r"\]\(([^)#:\s]*)(?:#([^)\s]+))?\)", text):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                missing.append(f"{page.name}: {file}#{anchor}")
        paths = re.findall(r"`((?:trtx|tests|tools|docs|benchmarks|examples)/[\w./-]*)`", text)
        missing += [f"{page.name}: {path}" for path in paths if not (ROOT / path).exists()]
    assert not missing
