"""The shipped netdefs stay easy to read."""

import ast

import pytest

from trtx.errors import Place
from trtx.formats import catalog, yamlfile
from trtx.netdef.syntax import parse_expression

MAKERS = ("Param", "arange")  # they take no tensor


def expressions(document):
    """Yields the text of each line and each definition, which is where a netdef's expressions are."""
    yield from document.get("layers", {}).values()
    for body in document.get("define", {}).values():
        yield from body.values() if isinstance(body, dict) else [body]


def is_nested_conditional(tree):
    return isinstance(tree, ast.IfExp) and sum(isinstance(x, ast.IfExp) for x in ast.walk(tree)) > 1


def takes_the_line_above(tree):
    if not isinstance(tree, ast.Call):
        return False
    return takes_the_line_above(tree.args[0]) if tree.args else tree.func.id not in MAKERS


def hides_an_operand(tree):
    """A line that joins tensors must name them all, which `x + Attention()` does not."""
    if isinstance(tree, ast.BinOp):
        return takes_the_line_above(tree.left) or takes_the_line_above(tree.right)
    return isinstance(tree, ast.Call) and tree.func.id == "cat" and any(map(takes_the_line_above, tree.args))


RULES = {
    is_nested_conditional: ["a if p else b if q else c", "A(c=1 if q else 2) if p else b"],
    hides_an_operand: ["x + Attention()", "x + seq(A(), B())", "cat(x, relu(A()))"],
}


@pytest.fixture(scope="module")
def shipped():
    documents = {name: yamlfile.read(path).data for name, path in catalog.shipped("netdef").items()}
    return {
        f"{name}: {text}": parse_expression(text, Place(name)).tree
        for name, document in documents.items()
        for text in expressions(document)
    }


@pytest.mark.parametrize("rule", RULES)
def test_no_shipped_line_breaks_the_rule(rule, shipped):
    assert all(rule(ast.parse(text, mode="eval").body) for text in RULES[rule])
    assert len(shipped) > 300
    assert [place for place, tree in shipped.items() if any(map(rule, ast.walk(tree)))] == []
