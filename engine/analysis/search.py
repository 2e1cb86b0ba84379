"""Finds nodes and tensors. A query is terms, all of which must match."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Set
from typing import TYPE_CHECKING, Any, TypeAlias

from opscope.engine.errors import OpscopeError
from opscope.engine.provenance.modules import lineages_in

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis
    from opscope.engine.graph.layout import Layout
    from opscope.engine.graph.node import Node

States: TypeAlias = Mapping[str, Set[int | None]]
# A node, or None for an input or a constant; then its tensors, and their layouts on demand.
_Test: TypeAlias = Callable[["Node | None", tuple[str, ...], Callable[[str], Any]], bool]
_TERM = re.compile(
    r'(?:(name|type|attr|size|state|module|class):\s*)?(?:["“]([^"”]*)["”]|(\[[^\]]*\]\S*|\S+))',
    re.I,
)
_COMPARISON = re.compile(r"([<>]=?)(\d+\.?\d*)([kmg]?)", re.I)
_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


def find(query: str, analysis: Analysis, states: States) -> list[Node | str]:
    """Nodes, and the names of inputs and constants. `states` adds to those of the analysis.

    They are in the order of execution, except that whatever has just that name comes first.
    """
    tests = [
        _test(field.lower(), quoted or word, analysis, states)
        for field, quoted, word in _TERM.findall(query)
    ]
    if not tests:
        return []
    model, name = analysis.model, query.strip()
    # Only the analysis of its own graph knows a tensor of a subgraph.
    facts = {id: inner for inner in analysis.nested() for id in inner.graph.nodes}
    graphs = dict.fromkeys([model.graph, *(graph for graph, _ in model.walk())])
    found: list[Node | str] = []
    for graph in graphs:
        for node in graph.sorted_nodes():
            layout = facts.get(node.id, analysis).layout
            if node.label == name:
                found.insert(0, node)
            elif all(test(node, node.outputs, layout) for test in tests):
                found.append(node)
        for tensor in {**graph.inputs, **graph.constants}:
            if tensor == name:
                found.insert(0, tensor)
            elif all(test(None, (tensor,), analysis.layout) for test in tests):
                found.append(tensor)
    return found


def _test(field: str, text: str, analysis: Analysis, states: States) -> _Test:
    if field == "state":
        ids = _in_state(text.lower(), analysis, states)
        return lambda node, *_: node is not None and node.id in ids
    if field in ("module", "class"):
        ids = _in_module(field, text, analysis)
        return lambda node, *_: node is not None and node.id in ids
    if field == "size":
        fits = _size_test(text)
        return lambda _, tensors, layout: any(fits(x) for x in map(layout, tensors) if x)
    if field == "attr":
        matches = _matcher(re.sub(r"[\s\[\]]", "", text) if "=[" in text else text)
        return lambda node, *_: node is not None and matches(_attribute_texts(node))
    matches = _matcher(text)
    if field == "type":
        return lambda node, *_: node is not None and matches((node.type,))
    if field == "name":
        return lambda node, tensors, _: matches((node.label, *tensors) if node else tensors)
    in_module = _in_module("module", text, analysis)
    return lambda node, tensors, _: (
        node.id in in_module or matches((node.label, node.type, *tensors))
        if node
        else matches(tensors)
    )


def _in_module(field: str, text: str, analysis: Analysis) -> Set[int | None]:
    """The nodes of the modules that match, and of those within them."""
    lineages = lineages_in(analysis.model)
    scopes = {scope for lineage in set(lineages.values()) for scope in lineage}
    if field == "class":
        matches = _matcher(text)
        # A package's name would match all its classes, so it counts only in a dotted query.
        found = {s for s in scopes if matches((s.class_name, s.full_class)[: 1 + ("." in text)])}
    elif re.fullmatch(r"[\w./]*\d", text):  # layer.1 is no match for layer.12
        pattern = re.compile(rf"{re.escape(text)}(?!\d)", re.I)
        found = {scope for scope in scopes if pattern.search(scope.name)}
    else:
        matches = _matcher(text)
        found = {scope for scope in scopes if scope.name and matches((scope.name,))}
    return {node_id for node_id, lineage in lineages.items() if not found.isdisjoint(lineage)}


def _matcher(text: str) -> Callable[[Iterable[str]], bool]:
    """Names hold brackets and dots, so the text as it stands matches too."""
    literal = text.casefold()
    try:
        pattern = re.compile(text, re.IGNORECASE)
    except (re.error, OverflowError):
        pattern = re.compile(re.escape(text), re.IGNORECASE)
    return lambda texts: any(pattern.search(x) or literal in x.casefold() for x in texts)


def _attribute_texts(node: Node) -> Iterable[str]:
    for name, value in node.attributes.items():
        values = value if isinstance(value, tuple) else (value,)
        yield f"{name}={','.join(f'{x:g}' if isinstance(x, float) else str(x) for x in values)}"
    yield from node.subgraphs


def _size_test(text: str) -> Callable[[Layout], bool]:
    if comparison := _COMPARISON.fullmatch(text):
        sign, bound = comparison[1], float(comparison[2]) * _FACTORS[comparison[3].lower()]

        def compares(layout: Layout) -> bool:
            count = layout.element_count
            if not isinstance(count, int):
                return False
            return "=" in sign if count == bound else (count > bound) == (">" in sign)

        return compares
    if re.fullmatch(r"\[.*,.*\]|[\d,x×]+", text):  # whole sizes in a row: 6 is no match for 64
        text = rf"(^|x){re.escape(re.sub(r'[,×] *', 'x', text.strip('[]')))}(x| |$)"
    matches = _matcher(text)

    def is_written_so(layout: Layout) -> bool:
        sizes = "x".join(map(str, layout.shape or ()))
        return matches((str(layout), f"{sizes} {layout.type_name}"))

    return is_written_so


def _in_state(name: str, analysis: Analysis, more: States) -> Set[int | None]:
    states = [item for inner in analysis.nested() for item in inner.states.items()]
    own: States = {
        "error": {i for i, state in states if state.error},
        "blocked": {i for i, state in states if state.blocked_by},
        "invalid": analysis.invalid,
        "unknown": {i for i, state in states if state.unsupported},
    }
    if meant := [ids for state, ids in (*own.items(), *more.items()) if state.startswith(name)]:
        return set().union(*meant)
    raise OpscopeError(f"'{name}' is not a state: use {', '.join({**own, **more})}")
