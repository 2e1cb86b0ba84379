"""Reads a .tflite file through LiteRT's schema."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from opscope.engine import limits
from opscope.engine.dialects.tflite.context import variable_named
from opscope.engine.dialects.tflite.options import (
    BUILTINS,
    TYPE_NAMES,
    attributes_of,
    subgraph_fields,
)
from opscope.engine.errors import FileError, LimitError
from opscope.engine.formats.tflite.custom_options import DAMAGE, custom_attributes
from opscope.engine.formats.tflite.origins import (
    GraphOrigin,
    MalformedError,
    OperatorOrigin,
    TensorOrigin,
    TfliteSource,
)
from opscope.engine.formats.tflite.tensors import FREE, Tensors, item, layout_of, listed, text
from opscope.engine.graph.dims import symbol
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Function, Model
from opscope.engine.graph.node import Node, OpKey
from opscope.engine.graph.signatures import SIGNATURE

_VERSION = 3
_MOST_REREAD = 100_000  # tensors and operators of subgraphs that have more than one caller


def read_tflite(path: Path) -> Model:
    """Its graph is subgraph 0. Those that other signatures start at are its functions."""
    data = path.read_bytes()
    try:
        root = _unpacked(data)
        reader = _Reader(path, data, root)
        entries = reader.entries()
    except (MalformedError, LimitError) as error:
        raise FileError(path, str(error)) from error
    (first, graph), *others = entries.items()
    functions = {(SIGNATURE, key): Function(body, {}) for key, body in others}
    metadata = {"format": f"TensorFlow Lite, schema version {root.version}"}
    if root.description:
        metadata["producer"] = text(root.description)
    if root.signatureDefs:
        metadata[SIGNATURE] = first
    if others:
        metadata["signatures"] = ", ".join(entries)
    source = TfliteSource(data, root, entries)
    return Model(graph, "tflite", {}, functions, metadata, {}, reader.notes(), source)


def _unpacked(data: bytes) -> Any:
    if data[4:8] != b"TFL3":
        raise MalformedError("it is not a TensorFlow Lite model: it lacks the mark TFL3")
    try:
        lazy = schema.Model.GetRootAs(data)
        if lazy.Version() != _VERSION:
            raise MalformedError(
                f"its schema is version {lazy.Version()}; Opscope reads {_VERSION}"
            )
        # Tables may overlap, so a small file could list far more of them than it has room for.
        tables = lazy.BuffersLength() + lazy.OperatorCodesLength() + lazy.SubgraphsLength()
        for graph in map(lazy.Subgraphs, range(lazy.SubgraphsLength())):
            limits.NODES.check(graph.OperatorsLength())
            tables += graph.TensorsLength() + graph.OperatorsLength()
            if 8 * tables > len(data):
                raise MalformedError("it is truncated or damaged: it lists more than it can hold")
        return schema.ModelT.InitFromObj(lazy)
    except DAMAGE as error:
        cause = f"it is truncated or damaged: an offset in it leads outside its {len(data):,} bytes"
        raise MalformedError(cause) from error


class _Reader:
    def __init__(self, path: Path, data: bytes, root: Any) -> None:
        self._data, self._root, self._tensors = data, root, Tensors(path, data, root)
        self._taken: dict[str, int] = {}
        self._symbols = (symbol(f"d{index}") for index in itertools.count())
        self._read: set[int] = set()
        self._reread = 0

    def notes(self) -> tuple[str, ...]:
        notes = list(self._tensors.notes)
        if misplaced := self._tensors.misplaced_scales:
            others = f" and {len(misplaced) - 1} more" * (len(misplaced) > 1)
            notes.append(
                f"the quantized_dimension of '{misplaced[0]}'{others} is past the tensor's only "
                "axis, so it was read as 0. LiteRT refuses such a file"
            )
        return tuple(notes)

    def entries(self) -> dict[str, Graph]:
        if not self._root.subgraphs:
            raise MalformedError("it has no graph")
        keys = {0: ""}
        for signature in listed(self._root.signatureDefs):
            index = signature.subgraphIndex
            keys[index] = keys.get(index) or text(signature.signatureKey)
        tables = {index: item(self._root.subgraphs, index, "subgraph") for index in keys}
        # Users feed and read these by name, so they choose first.
        ends = {
            index: self._named(table, [*listed(table.inputs), *listed(table.outputs)], {})
            for index, table in tables.items()
        }
        entries: dict[str, Graph] = {}
        for index, table in tables.items():
            key = keys[index] or text(table.name) or "main"
            key += f"#{index}" * (key in entries)
            entries[key] = self._graph(index, f"{key}/" * bool(index), (), ends[index])
            entries[key].origin.entry = key
        return entries

    def _named(self, table: Any, indices: Iterable[int], names: dict[int, str]) -> dict[int, str]:
        for index in indices:
            if index not in names:
                name = own = text(item(table.tensors, index, "tensor").name) or f"tensor_{index}"
                while name in self._taken:
                    self._taken[own] += 1
                    name = f"{own}~{self._taken[own]}"
                self._taken[name], names[index] = 1, name
        return names

    def _graph(
        self, index: int, scope: str, callers: tuple[int, ...], ends: dict[int, str]
    ) -> Graph:
        table = item(self._root.subgraphs, index, "subgraph")
        tensors, operators = listed(table.tensors), listed(table.operators)
        if index in callers:
            raise MalformedError(f"its subgraph {index} calls itself")
        limits.NESTING.check(len(callers))
        self._reread += (1 + len(tensors) + len(operators)) * (index in self._read)
        self._read.add(index)
        if self._reread > _MOST_REREAD:
            raise MalformedError("its subgraphs call each other too often to be drawn")
        named = self._named(table, range(len(tensors)), ends)
        origin = GraphOrigin(index, table, [named[i] for i in range(len(tensors))])
        nodes = [
            self._node(origin, position, scope, (*callers, index))
            for position in range(len(operators))
        ]
        fed, given = (_names(origin, indices) for indices in (table.inputs, table.outputs))
        written = {name for node in nodes for name in node.outputs}
        used = {*fed, *given, *written, *(name for node in nodes for name in node.inputs)}
        layouts, constants, quantisation = {}, {}, {}
        for position, (name, tensor) in enumerate(zip(origin.names, tensors, strict=True)):
            if name not in used:
                continue
            layouts[name] = layout_of(tensor, name)
            if scaling := self._tensors.scaling(tensor, name, tensors):
                quantisation[name] = scaling
            if name not in written and name not in fed:
                place = TensorOrigin(index, position, tensor)
                if constant := self._tensors.constant(place, name, scaling):
                    constants[name] = constant
        origin.graph = Graph(
            by_id(with_assignments(nodes)),
            {name: self._input(layouts[name]) for name in fed if name},
            given if callers else tuple(dict.fromkeys(given)),
            constants,
            {name: layout for name, layout in layouts.items() if name in written},
            text(table.name),
            origin,
            quantisation,
        )
        return origin.graph

    def _input(self, layout: Layout) -> Layout:
        sizes = (next(self._symbols) if size is FREE else size for size in layout.shape or ())
        return layout._replace(shape=tuple(sizes))

    def _node(self, graph: GraphOrigin, position: int, scope: str, path: tuple[int, ...]) -> Node:
        table = graph.table.operators[position]
        code = item(self._root.operatorCodes, table.opcodeIndex, "operator code")
        # Files from before there were 128 operators have only the deprecated field.
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        op_type, subgraphs = BUILTINS.get(number, f"BUILTIN_{number}"), {}
        inputs, outputs = _names(graph, table.inputs), _names(graph, table.outputs)
        attributes: dict[str, Any] = {}
        if op_type == "CUSTOM":
            op_type = text(code.customCode) or op_type
            attributes = custom_attributes(op_type, self._custom_options(table))
        label = f"{scope}{op_type}#{position}"
        if options := table.builtinOptions or table.builtinOptions2:
            attributes |= attributes_of(options)
            for field, name in subgraph_fields(options.__class__).items():
                subgraphs[name] = self._graph(getattr(options, field), f"{label}/{name}/", path, {})
        attributes |= self._implied(op_type, table, listed(graph.table.tensors), label)
        key = OpKey("tflite", "", op_type, code.version)
        origin = OperatorOrigin(graph.position, position, table, attributes)
        return Node(key, "", label, inputs, outputs, attributes, subgraphs, origin)

    def _custom_options(self, table: Any) -> bytes:
        if (start := table.largeCustomOptionsOffset) > 1:
            return self._data[start : start + table.largeCustomOptionsSize]
        return b"" if table.customOptions is None else table.customOptions.tobytes()

    def _implied(self, op_type: str, table: Any, tensors: list[Any], label: str) -> dict[str, Any]:
        """Settings that LiteRT takes from the operator's tensors, and not from its options."""
        ends = listed(table.inputs)[:1] + listed(table.outputs)[:1]
        if op_type == "CAST" and len(ends) == 2 and min(ends) >= 0:
            types = (TYPE_NAMES.get(tensors[index].type, "VARIANT") for index in ends)
            return dict(zip(("in_data_type", "out_data_type"), types, strict=True))
        inner = [item(tensors, index, "tensor") for index in listed(table.intermediates)]
        scalings = [self._tensors.scaling(tensor, label, tensors) for tensor in inner]
        if not any(scalings):
            return {}
        return {
            "intermediate_scales": tuple(float(s.scale) if s else 0.0 for s in scalings),
            "intermediate_zero_points": tuple(s.zero_point if s else 0 for s in scalings),
        }


def _names(graph: GraphOrigin, indices: Any) -> tuple[str, ...]:
    return tuple("" if i == -1 else item(graph.names, i, "tensor") for i in listed(indices))


def with_assignments(nodes: list[Node]) -> Iterable[Node]:
    """A read that follows an assignment gets the value as a second input, which no file has.

    The file says so only by the order of its operators, and a graph needs an edge.
    """
    variables: dict[str, str] = {}
    assigned: dict[str | None, str] = {}
    for node in nodes:
        variable = variables.get("".join(node.inputs[:1]))
        if node.type == "VAR_HANDLE":
            variables.update(dict.fromkeys(node.outputs, variable_named(node)))
        elif node.type == "ASSIGN_VARIABLE" and variable and len(node.inputs) > 1:
            assigned[variable] = node.inputs[1]
        elif node.type == "READ_VARIABLE" and variable in assigned:
            node = replace(node, inputs=(node.inputs[0], assigned[variable]))
        yield node
