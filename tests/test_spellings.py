"""Only dialects and formats know how a file spells an operator."""

import ast
from pathlib import Path

import onnx

from opscope.engine.dialects.registry import dialect

ROOT = Path(__file__).parents[1]
# The last asks OpenVINO about the nodes of its own graph.
ALLOWED = ("engine/dialects/", "engine/formats/", "engine/compare/runtimes/open_vino.py")


def spellings_in(source, operators):
    """The operators' names that it compares with, searches for or keeps in a constant."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        is_table = isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).isupper()
        is_test = isinstance(node, ast.Compare | ast.MatchValue)
        is_search = isinstance(node, ast.Call) and ".type." in ast.unparse(node.func)
        if is_table or is_test or is_search:
            found |= {x.value for x in ast.walk(node) if isinstance(x, ast.Constant)}
    return found & operators


def test_a_planted_spelling_is_found():
    for source in ('n.type == "Conv"', '_A = ("Conv",)', 'n.type.startswith("Conv")'):
        assert spellings_in(source, {"Conv"})
    assert not spellings_in('label("Conv")', {"Conv"})


def test_no_feature_knows_a_spelling():
    operators = {schema.name for schema in onnx.defs.get_all_schemas()}
    operators |= {key.type for name in ("openvino", "legacy") for key in dialect(name).operators(0)}
    found = {}
    for path in (*ROOT.glob("engine/**/*.py"), *ROOT.glob("app/**/*.py")):
        name, source = path.relative_to(ROOT).as_posix(), path.read_text(encoding="utf-8")
        # A file that never reads a node's type uses such words for something else.
        if not name.startswith(ALLOWED) and (".type" in source or ".op[" in source):
            found[name] = spellings_in(source, operators)
    assert not {name: words for name, words in found.items() if words}
