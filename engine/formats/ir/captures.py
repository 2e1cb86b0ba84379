"""An edit may let a body read a tensor around it. In IR, that must pass through the port map."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.ir.port_maps import BODY_OF_MAP, Entry
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node


def with_captures_mapped(analysis: Analysis) -> Analysis:
    """Settled, and of a model whose bodies read nothing but their own inputs."""
    analysis, _ = analysis.settled()
    if not any(node.captures for node in analysis.graph.nodes.values()):
        return analysis
    scopes = {scope.graph: scope for scope in analysis.nested()}
    return Analysis(replace(analysis.model, graph=_mapped(analysis.graph, scopes))).settled()[0]


def _mapped(graph: Graph, scopes: Mapping[Graph, Analysis]) -> Graph:
    holders = [node for node in graph.nodes.values() if node.subgraphs and graph in scopes]
    return graph.with_nodes(_with_ports(node, scopes[graph], scopes) for node in holders)


def _with_ports(node: Node, around: Analysis, scopes: Mapping[Graph, Analysis]) -> Node:
    inputs, attributes, bodies = list(node.inputs), dict(node.attributes), {}
    for tag, body in node.subgraphs.items():
        body = _mapped(body, scopes)
        key = next((key for key, mapped in BODY_OF_MAP.items() if mapped == tag), None)
        for name in body.free_names:
            if key and (layout := around.layout(name)):
                entry = Entry("input", {"external": len(inputs), "internal": len(body.inputs)})
                attributes[key] = (*attributes.get(key, ()), str(entry))
                inputs.append(name)
                body = body.with_fields(inputs={**body.inputs, name: layout})
        bodies[tag] = body
    return replace(node, inputs=tuple(inputs), attributes=attributes, subgraphs=bodies)
