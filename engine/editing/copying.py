"""Copying, pasting and duplicating nodes.

A clipping is plain data (dicts, lists, text, numbers and tensors), so that a script or a recovery
file can hold it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from opscope.engine.dialects.registry import dialect
from opscope.engine.editing import rewiring
from opscope.engine.editing.base import Edit, Recorded, count_of
from opscope.engine.editing.operators import importing
from opscope.engine.editing.opsets import in_opset
from opscope.engine.editing.parsing import element_type, input_shape, tensor_of
from opscope.engine.editing.scopes import Scope, find_nodes, free_name, node_names, scope_named
from opscope.engine.editing.values import constant_in
from opscope.engine.editing.wiring import check_readable, sorted_around
from opscope.engine.errors import EditError
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Function, Model
from opscope.engine.graph.node import AttributeReference, Node, OpKey
from opscope.engine.graph.scaling import Scaling
from opscope.engine.graph.tensor import Tensor, new_token

Clipping: TypeAlias = dict[str, Any]


def copy_nodes(model: Model, labels: Iterable[str]) -> Clipping:
    """The nodes, with the constants that they read and the functions that they call."""
    scope, nodes = find_nodes(model, labels)[-1]
    part = Graph(by_id(nodes), quantisation=scope.graph.quantisation)
    homes = {name: home for name in part.free_names if (home := scope.defining(name))}
    constants = {n: t for n, home in homes.items() if (t := constant_in(home, n)) is not None}
    called: dict[tuple[str, str], Function] = {}
    callers = [part]
    for caller in callers:
        for key in [(node.op.domain, node.type) for _, node in caller.walk()]:
            if key in model.functions and key not in called:
                called[key] = model.functions[key]
                callers.append(called[key].body)
    functions = [
        [*key, _describe(function.body), _describe_values(function.defaults)]
        for key, function in called.items()
    ]
    return {"graph": _describe(part.with_fields(constants=constants)), "functions": functions}


@dataclass(frozen=True)
class Paste(Edit):
    """An input from outside the clipping reads the tensor of that name, if there is one."""

    clipping: Clipping
    graph: str = ""

    recorded_as = Recorded("paste", ("clipping", "graph"))

    @property
    def title(self) -> str:
        return f"Paste {count_of(tuple(node['name'] for node in self.clipping['graph']['nodes']))}"

    def apply(self, model: Model) -> Model:
        try:
            part = _build(self.clipping["graph"])
            functions = {
                (domain, name): Function(_build(body), _build_values(defaults))
                for domain, name, body, defaults in self.clipping["functions"]
            }
        except (KeyError, TypeError, ValueError) as error:
            raise EditError("that is not what `copy` returned") from error
        labels = node_names(model)
        added = {
            key: function._replace(body=_fresh(_for_model(function.body, model), labels, None))
            for key, function in functions.items()
            if key not in model.functions
        }
        model = replace(model, functions={**model.functions, **added}) if added else model
        part, scope = _for_model(part, model), scope_named(model, self.graph)
        shared = {name for name, t in part.constants.items() if _has_constant(scope, name, t)}
        # A writer knows only the origins that its own reader made.
        values = {n: Tensor.of(t.array) for n, t in part.constants.items() if n not in shared}
        bodies = (part, *(function.body for function in added.values()))
        brought = {node.label for function in added.values() for _, node in function.body.walk()}
        keys = [node.op for body in bodies for _, node in body.walk()]
        before = {node.id for _, node in model.walk() if node.label not in brought}
        model = importing(_add(scope, part.with_fields(constants=values)), *keys)
        if not any(_is_of_another_opset(key, model) for key in keys):
            return model
        pasted = {node.id for _, node in model.walk()} - before
        return in_opset(model, model.opsets[""], pasted)[0]


@dataclass(frozen=True)
class DuplicateNodes(Edit):
    """The copies read what the originals read, and each other."""

    nodes: tuple[str, ...]

    recorded_as = Recorded("duplicate_nodes", ("nodes",))

    @property
    def title(self) -> str:
        return f"Duplicate {count_of(self.nodes)}"

    def apply(self, model: Model) -> Model:
        for scope, nodes in reversed(find_nodes(model, self.nodes)):
            part = Graph(by_id(nodes), quantisation=scope.graph.quantisation)
            model = _add(scope_named(model, scope.name), part)
        return model


def _add(scope: Scope, part: Graph) -> Model:
    for name in filter(scope.defining, part.free_names):
        check_readable(scope, name)
    taken = scope.tensor_names().union(part.free_names)
    part = _fresh(part, node_names(scope.model), taken)
    graph = scope.graph.with_nodes(part.nodes.values())
    if part.constants:
        graph = graph.with_fields(constants={**graph.constants, **part.constants})
    if scales := _own_scales(part):
        graph = graph.with_fields(quantisation={**graph.quantisation, **scales})
    return sorted_around(scope.with_graph(graph), next(iter(part.nodes.values())).label)


def _own_scales(graph: Graph) -> dict[str, Scaling]:
    return {name: x for name, x in graph.quantisation.items() if graph.defines(name)}


def _fresh(graph: Graph, labels: set[str], tensors: set[str] | None) -> Graph:
    """A copy whose nodes, and unless `tensors` is None its tensors, have names that are free."""
    if tensors is not None:
        own = (*graph.inputs, *graph.constants, *graph.topology.producer)
        graph = rewiring.rename(graph, {n: free_name(n, tensors) for n in dict.fromkeys(own)})
    nodes = []
    for node in graph.nodes.values():
        name = free_name(node.name or node.type.lower(), labels)
        subgraphs = {key: _fresh(inner, labels, tensors) for key, inner in node.subgraphs.items()}
        nodes.append(
            replace(node, id=new_token(), name=name, label=name, subgraphs=subgraphs, origin=None)
        )
    return replace(graph, nodes=by_id(nodes), origin=None)


def _has_constant(scope: Scope, name: str, tensor: Tensor) -> bool:
    home = scope.defining(name)
    held = constant_in(home, name) if home else None
    if held is None or held is tensor:
        return held is tensor
    if held.missing or held.layout != tensor.layout:
        return False
    a, b = held.array, tensor.array
    return np.array_equal(a, b) if a.dtype.hasobject else a.tobytes() == b.tobytes()


def _for_model(graph: Graph, model: Model) -> Graph:
    """With the model's versions of the operators. Standard ones are converted once in place."""
    nodes = []
    for node in graph.nodes.values():
        subgraphs = {key: _for_model(inner, model) for key, inner in node.subgraphs.items()}
        nodes.append(replace(node, op=_key_in(model, node), subgraphs=subgraphs))
    return graph.with_nodes(nodes)


def _is_of_another_opset(key: OpKey, model: Model) -> bool:
    is_standard = dialect(key.dialect).versions_by_opset and not key.domain
    return is_standard and key.version != model.opsets.get("", key.version)


def _key_in(model: Model, node: Node) -> OpKey:
    old = node.op
    if old.dialect != model.dialect:
        raise EditError(f"'{node.label}' was copied from a model of another format")
    if not dialect(old.dialect).versions_by_opset or not old.domain:
        return old
    new = old._replace(version=model.opsets.get(old.domain, old.version))
    was, now = (dialect(old.dialect).spec(key, model) for key in (old, new))
    if was is None or new == old:
        return new
    defaults = {a.name: a.default for a in now.attributes} if now else {}
    differs = any(
        a.name not in defaults if a.name in node.attributes else defaults.get(a.name) != a.default
        for a in was.attributes
    )
    if now is None or differs or len(now.inputs) < min(len(was.inputs), len(node.inputs)):
        raise EditError(
            f"'{node.label}' was copied from opset {old.version}, and {node.type} is "
            f"{'different' if now else 'missing'} in this model's opset {new.version}"
        )
    return new


def _describe(graph: Graph) -> dict[str, Any]:
    nodes = [
        {
            "name": node.name or node.type.lower(),
            "operator": list(node.op),
            "inputs": list(node.inputs),
            "outputs": list(node.outputs),
            "attributes": _describe_values(node.attributes),
            "subgraphs": {key: _describe(inner) for key, inner in node.subgraphs.items()},
            **({"metadata": dict(node.metadata)} if node.metadata else {}),
        }
        for node in graph.sorted_nodes()
    ]
    scales = {
        name: [x.dtype.name, x.scales.tolist(), x.zero_points.tolist(), x.axis, x.block_size]
        for name, x in _own_scales(graph).items()
    }
    return ({"quantisation": scales} if scales else {}) | {
        "nodes": nodes,
        "inputs": _describe_values(graph.inputs),
        "outputs": list(graph.outputs),
        "constants": dict(graph.constants),
        "declared": _describe_values(graph.declared),
    }


def _describe_values(values: Mapping[str, Any]) -> dict[str, Any]:
    def describe(value: Any) -> Any:
        if isinstance(value, AttributeReference):
            return {"reference": value.name}
        if isinstance(value, Layout):
            return {"dtype": value.type_name, "dims": value.dims, "container": value.container}
        return value

    return {name: describe(value) for name, value in values.items()}


def _build(described: Mapping[str, Any]) -> Graph:
    nodes = [
        Node(
            OpKey(*node["operator"]),
            node["name"],
            node["name"],
            tuple(node["inputs"]),
            tuple(node["outputs"]),
            _build_values(node["attributes"]),
            {key: _build(inner) for key, inner in node["subgraphs"].items()},
            metadata={str(key): str(text) for key, text in dict(node.get("metadata", ())).items()},
        )
        for node in described["nodes"]
    ]
    inputs, constants, declared = (
        _build_values(described[key]) for key in ("inputs", "constants", "declared")
    )
    scales = {name: Scaling.of(*x) for name, x in described.get("quantisation", {}).items()}
    outputs = tuple(described["outputs"])
    return Graph(by_id(nodes), inputs, outputs, constants, declared, quantisation=scales)


def _build_values(values: Mapping[str, Any]) -> dict[str, Any]:
    def build(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            if "reference" in value:
                return AttributeReference(value["reference"])
            dtype = None if value["dtype"] is None else element_type(value["dtype"])
            shape = None if value["dims"] is None else input_shape(name, value["dims"])
            return Layout(dtype, shape, container=value["container"])
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            return tuple(build(name, item) for item in value)
        return tensor_of(value) if isinstance(value, np.ndarray) else value

    return {name: build(name, value) for name, value in values.items()}
