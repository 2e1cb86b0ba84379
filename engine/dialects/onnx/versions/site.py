"""Converts one node, an opset at a time. The rules for particular operators register here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

import numpy as np

from opscope.engine.dialects.onnx.bodies import StandardBody, has_body
from opscope.engine.dialects.onnx.constraints import port_fault, type_fault
from opscope.engine.dialects.onnx.definitions import attribute_fault
from opscope.engine.dialects.onnx.specs import schema_of, standard_spec
from opscope.engine.dialects.onnx.types import TYPE_NUMBERS
from opscope.engine.dialects.registry import Binder
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import AttributeReference, Node, OpKey
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.evaluate import infer_op

WRITTEN_IN = 21  # the opset in which rules spell the nodes that they add

# A rule gives the node as the next opset spells it, or the names of the results of other nodes.
Outcome: TypeAlias = Node | str | tuple[str, ...]
Rule: TypeAlias = Callable[["Site", Node], Outcome]
# By type, and the opset that brought in the change or the operator.
UP: dict[tuple[str, int], Rule] = {}
DOWN: dict[tuple[str, int], Rule] = {}


def crossing(table: dict[tuple[str, int], Rule], opset: int, *types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        table.update({(each, opset): rule for each in types})
        return rule

    return register


class Surroundings(Protocol):
    """The graph around the node."""

    def known(self, name: str) -> Fact: ...

    def array(self, name: str) -> Array | None: ...

    def is_read(self, name: str) -> bool: ...

    def free_name(self, wanted: str) -> str:
        """For a tensor or a node."""


class Site:
    """`nodes` and `constants` take the node's place. Whatever cannot be done is `UnsupportedError`.

    The node's id and name go to the new node of its type, or else the last. All get its metadata.
    """

    def __init__(self, around: Surroundings, target: int, label: str) -> None:
        self.target, self.around, self._label = target, around, label
        self.nodes: list[Node] = []
        self.constants: dict[str, Tensor] = {}
        self.notes: list[str] = []
        self._facts: dict[str, Fact] = {}

    def fact(self, name: str) -> Fact:
        return self._facts.get(name) or self.around.known(name)

    def rank(self, name: str) -> int:
        if (shape := self.fact(name).layout.shape) is None:
            raise UnsupportedError(f"the rank of '{name}' would have to be known")
        return len(shape)

    def dtype(self, name: str) -> Any:
        if (dtype := self.fact(name).dtype) is None:
            raise UnsupportedError(f"the type of '{name}' would have to be known")
        return dtype

    def array(self, name: str) -> Array | None:
        if (fact := self.fact(name)).is_numeric:
            return fact.content
        return self.constants[name].array if name in self.constants else self.around.array(name)

    def numbers(self, name: str, what: str) -> tuple[Any, ...]:
        if (array := self.array(name)) is None:
            raise UnsupportedError(f"its {what} would have to be constant")
        return tuple(array.ravel().tolist())

    def constant(self, values: Any, dtype: Any = np.int64, what: str = "value") -> str:
        if isinstance(values, AttributeReference):
            raise UnsupportedError(f"its {what} differs between the calls of its function")
        name, tensor = self.around.free_name(f"{self._label}/{what}"), Tensor.of(values, dtype)
        self.constants[name], self._facts[name] = tensor, Fact.of_tensor(tensor)
        return name

    def cast(self, x: str, dtype: Any) -> str:
        is_same = self.fact(x).dtype is not None and self.fact(x).dtype == dtype
        return x if is_same else self.add("Cast", x, to=TYPE_NUMBERS[np.dtype(dtype)])

    def add(self, op_type: str, *inputs: Any, opset: int = WRITTEN_IN, **attributes: Any) -> str:
        """A node of one result. A number takes the type of the tensor beside it; a list, int64."""
        beside = next((x for x in reversed(inputs) if isinstance(x, str) and x), "")
        names = [
            x
            if isinstance(x, str)
            else self.constant(x, np.int64 if isinstance(x, list) else self.dtype(beside))
            for x in inputs
        ]
        return self._add(OpKey("onnx", "", op_type, opset), names, 1, attributes)[0]

    def _add(
        self, key: OpKey, inputs: Sequence[str], count: int, attributes: Mapping[str, Any]
    ) -> tuple[str, ...]:
        label = self.around.free_name(f"{self._label}/{key.type}")
        outputs = (label, *(self.around.free_name(label) for _ in range(count - 1)))
        node = Node(key, label, label, tuple(inputs), outputs, attributes)
        binding = Binder(Model(Graph())).bind(node)
        operands = [
            Fact.of_tensor(x) if isinstance(x, Tensor) else self.fact(x) if x else None
            for x in binding.operands
        ]
        facts = infer_op(binding.op, operands, count)
        if all(x is None or x.is_numeric for x in operands) and all(x.is_numeric for x in facts):
            return tuple(self.constant(fact.content, fact.dtype) for fact in facts)
        self._facts.update(zip(outputs, facts, strict=True))
        self.convert(node)
        return outputs

    def convert(self, node: Node) -> None:
        start, version = len(self.nodes), node.op.version
        is_up = self.target > version
        while version != self.target:
            following = version + (1 if is_up else -1)
            rule = (UP if is_up else DOWN).get((node.type, max(version, following)))
            before = schema_of(node.op)
            after = schema_of(node.op._replace(version=following))
            if rule is None and before is not None and after is None:
                rule = by_its_body
            try:
                outcome = rule(self, node) if rule else node
                is_new = before and after and before.since_version != after.since_version
                if isinstance(outcome, Node) and (rule or is_new):
                    outcome = self._carried_or_spelled_out(outcome, version, following)
            except Undecidable as reason:
                raise UnsupportedError(f"a size would have to be known, but {reason}") from None
            if not isinstance(outcome, Node):
                self._take_over(node, (outcome,) if isinstance(outcome, str) else outcome, start)
                return
            node, version = outcome, following
        self._finish(replace(node, op=node.op._replace(version=version)))

    def _carried_or_spelled_out(self, node: Node, version: int, following: int) -> Outcome:
        try:
            return _carried_over(node, following)
        except UnsupportedError:
            schema = schema_of(node.op)
            if following > version or schema is None or not has_body(schema):
                raise
        return by_its_body(self, node)

    def _finish(self, node: Node) -> None:
        if schema_of(node.op):
            inputs, outputs = (
                tuple(
                    fact.dtype if name and not (fact := self.fact(name)).layout.container else None
                    for name in names
                )
                for names in (node.inputs, node.outputs)
            )
            fault = port_fault(node.op, tuple(map(bool, node.inputs)))
            fault = fault or type_fault(node.op, inputs, outputs) or self._container_fault(node)
            if fault := fault or attribute_fault(_without_references(node)):
                raise UnsupportedError(fault)
        self.nodes.append(node)

    def _container_fault(self, node: Node) -> str:
        schema: Any = schema_of(node.op)
        for names, ports in ((node.inputs, schema.inputs), (node.outputs, schema.outputs)):
            for slot, name in enumerate(names):
                kind = self.fact(name).layout.container[:3] if name else ""
                if not any(x.startswith(kind) for x in ports[min(slot, len(ports) - 1)].types):
                    return f"in opset {node.op.version}, '{name}' would have to be a tensor"
        return ""

    def _take_over(self, node: Node, results: Sequence[str], start: int) -> None:
        """The nodes from `start` on give the node's outputs."""
        made = {name for each in self.nodes[start:] for name in each.outputs}
        names: dict[str, str] = {}
        for result, output in zip(results, node.outputs, strict=False):
            if output and result in made and result not in names:
                names[result] = output
            elif output:
                label = self.around.free_name(f"{self._label}/Identity")
                key = OpKey("onnx", "", "Identity", self.target)
                self.nodes.append(Node(key, label, label, (result,), (output,)))
        parts = [
            replace(
                each,
                inputs=tuple(names.get(name, name) for name in each.inputs),
                outputs=tuple(names.get(name, name) for name in each.outputs),
                metadata=node.metadata,
            )
            for each in self.nodes[start:]
        ]
        if parts:
            heir = next((i for i, each in enumerate(parts) if each.type == node.type), -1)
            kept = {field: getattr(parts[heir], field) for field in ("op", "inputs", "outputs")}
            parts[heir] = replace(node, attributes=parts[heir].attributes, **kept)
        self.nodes[start:] = parts


def _without_references(node: Node) -> Node:
    values = node.attributes.items()
    if not any(isinstance(value, AttributeReference) for _, value in values):
        return node
    spec: Any = standard_spec(node.op)
    usual = {each.name: each.choices[0] if each.choices else None for each in spec.attributes}
    given = {k: usual.get(k) if isinstance(v, AttributeReference) else v for k, v in values}
    return replace(node, attributes=given)


def _carried_over(node: Node, version: int) -> Node:
    """Without the attributes that the version lacks, which must be at their defaults."""
    key = node.op._replace(version=version)
    old, new, schema = standard_spec(node.op), standard_spec(key), schema_of(key)
    if new is None or schema is None or schema.deprecated:
        raise UnsupportedError(f"opset {version} has no {node.type}")
    defaults = {each.name: each.default for each in old.attributes} if old else {}
    known = {each.name for each in new.attributes}
    for name, value in node.attributes.items():
        is_idle = value == defaults.get(name) or (name == "dilations" and set(value) <= {1})
        if name not in known and not is_idle:
            raise UnsupportedError(f"in opset {version}, it has no attribute '{name}'")
    inputs, outputs = _trimmed(node.inputs), node.outputs
    if len(outputs) > schema.max_output:
        outputs = _trimmed(outputs)
    for what, names, most in (
        ("in", inputs, schema.max_input),
        ("out", outputs, schema.max_output),
    ):
        if len(names) > most:
            raise UnsupportedError(f"in opset {version}, it cannot have {len(names)} {what}puts")
    attributes = {name: value for name, value in node.attributes.items() if name in known}
    inputs = inputs if len(node.inputs) > schema.max_input or len(inputs) > 1 else node.inputs
    return replace(node, op=key, inputs=inputs, outputs=outputs, attributes=attributes)


def _trimmed(names: tuple[str, ...]) -> tuple[str, ...]:
    while names and not names[-1]:
        names = names[:-1]
    return names


def by_its_body(site: Site, node: Node) -> Outcome:
    """Spell it out as the standard defines it."""
    schema: Any = schema_of(node.op)
    missing = f"this form of {node.type} came with opset {schema.since_version}"
    if not has_body(schema) or node.subgraphs:
        raise UnsupportedError(f"{missing}, and has no formula in older operators")
    for name in filter(None, node.inputs):
        site.dtype(name)
    layouts = [site.fact(name).layout if name else None for name in node.inputs]
    body = StandardBody(node, schema, Binder(Model(Graph())).bind).build(layouts)
    names = {"": "", **dict(zip(body.inputs, node.inputs, strict=False))}
    wanted = zip(body.outputs, node.outputs, strict=False)
    producers = (body.producer(own) for own, given in wanted if given)
    needed = body.topology.ancestors(each.id for each in producers if each)
    for part in (each for each in body.nodes.values() if each.id in needed):
        if part.subgraphs:
            raise UnsupportedError(f"{missing}, and its formula needs a subgraph")
        inputs = [names.get(name, "") for name in part.inputs]
        try:
            results = site._add(part.op, inputs, len(part.outputs), part.attributes)
        except UnsupportedError as error:
            raise UnsupportedError(
                f"{missing}, and for the {part.type} in its formula, {error}"
            ) from None
        names.update((own, x) for own, x in zip(part.outputs, results, strict=True) if own)
    return tuple(names.get(name, "") for name in body.outputs)


def given(node: Node, count: int) -> tuple[str, ...]:
    """Its first inputs, with "" for those left out."""
    return (*node.inputs, *[""] * count)[:count]


def value(node: Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name, default)
    if isinstance(found, AttributeReference):
        raise UnsupportedError(f"its '{name}' differs between the calls of its function")
    return found


def changed(node: Node, inputs: Sequence[str] | None = None, **attributes: Any) -> Node:
    """An attribute of None goes."""
    merged = {k: v for k, v in {**node.attributes, **attributes}.items() if v is not None}
    names = node.inputs if inputs is None else _trimmed(tuple(inputs))
    return replace(node, inputs=names, attributes=merged)


def retyped(node: Node, op_type: str) -> Node:
    return replace(node, op=node.op._replace(type=op_type))
