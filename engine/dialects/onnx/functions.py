"""Calls to the functions that a model defines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import onnx

from opscope.engine import limits
from opscope.engine.dialects.base import AttributeSpec, Binding, OpSpec, PortSpec
from opscope.engine.errors import GraphError
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.model import Function, Model
from opscope.engine.graph.node import AttributeReference, Node, OpKey
from opscope.engine.ops.control.subgraphs import FunctionCall

_OPERATORS: WeakKeyDictionary[Graph, Counter[tuple[str, str]]] = WeakKeyDictionary()


def bind_call(node: Node, function: Function, model: Model) -> Binding:
    _check_nesting(node, model)
    body = function.body
    for what, most, found in (
        ("inputs", len(body.inputs), len(node.inputs)),
        ("outputs", len(body.outputs), len(node.outputs)),
    ):
        if found > most:
            raise GraphError(f"expected at most {most} {what}, found {found}")
    given = {name: tensor for name, tensor in zip(body.inputs, node.inputs, strict=False) if tensor}
    arguments = {**function.defaults, **node.attributes, **node.subgraphs}
    body = specialise(body, arguments, body.inputs.keys() - given.keys())
    if len(given) < len(body.inputs):
        body = body.with_fields(inputs={name: body.inputs[name] for name in given})
    return Binding(FunctionCall(body), tuple(given.values()))


def specialise(graph: Graph, arguments: Mapping[str, Any], omitted: Set[str]) -> Graph:
    """The graph with attribute references filled in, and edges from omitted inputs left out."""
    nodes = [_specialise_node(node, arguments, omitted) for node in graph.nodes.values()]
    return graph if nodes == list(graph.nodes.values()) else graph.with_fields(nodes=by_id(nodes))


def _specialise_node(node: Node, arguments: Mapping[str, Any], omitted: Set[str]) -> Node:
    inputs = tuple("" if name in omitted else name for name in node.inputs)
    subgraphs = {
        name: specialise(graph, arguments, {x for x in omitted if not graph.defines(x)})
        for name, graph in node.subgraphs.items()
    }
    references = {k: v for k, v in node.attributes.items() if isinstance(v, AttributeReference)}
    if not references and inputs == node.inputs and subgraphs == node.subgraphs:
        return node
    attributes = {k: v for k, v in node.attributes.items() if k not in references}
    for name, reference in references.items():
        value = arguments.get(reference.name)
        if isinstance(value, Graph):
            subgraphs[name] = value
        elif value is not None:
            attributes[name] = value
    return replace(node, inputs=inputs, attributes=attributes, subgraphs=subgraphs)


def _check_nesting(node: Node, model: Model) -> None:
    """Follows the calls level by level: a few small functions can stand for a huge graph."""
    called, subject = (node.op.domain, node.type), f"the function '{node.type}'"
    level, seen, nodes = Counter([called]), set(), 0
    # A level that comes again is a cycle further in, which its own functions report.
    while level and frozenset(level) not in seen:
        seen.add(frozenset(level))
        used: Counter[tuple[str, str]] = Counter()
        for key, calls in level.items():
            used.update({x: calls * n for x, n in _operators(model.functions[key].body).items()})
        if called in used:
            raise GraphError(f"{subject} calls itself")
        limits.NESTING.check(len(seen), subject)
        limits.NODES.check(nodes := nodes + used.total(), subject)
        level = Counter({key: calls for key, calls in used.items() if key in model.functions})


def _operators(body: Graph) -> Counter[tuple[str, str]]:
    if body not in _OPERATORS:
        _OPERATORS[body] = Counter((node.op.domain, node.type) for _, node in body.walk())
    return _OPERATORS[body]


def function_spec(key: OpKey, function: Function) -> OpSpec:
    kinds = _referenced_kinds(function)
    return OpSpec(
        key,
        tuple(PortSpec(name, optional=True) for name in function.body.inputs),
        tuple(map(PortSpec, function.body.outputs)),
        tuple(
            AttributeSpec(name, kind, function.defaults.get(name)) for name, kind in kinds.items()
        ),
        "A function that this model defines.",
    )


def _referenced_kinds(function: Function) -> dict[str, str]:
    """A function's attributes have the kinds of the attributes that its body hands them to."""
    kinds = {}
    for _, node in function.body.walk():
        for attribute in getattr(node.origin, "attribute", ()):
            if isinstance(node.attributes.get(attribute.name), AttributeReference):
                kind = onnx.AttributeProto.AttributeType.Name(attribute.type)
                kinds[attribute.ref_attr_name] = kind.lower()
    return kinds
