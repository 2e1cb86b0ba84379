"""Reads ONNX files. Every part keeps its message as its origin, for the writer to patch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from opscope.engine.errors import FileError
from opscope.engine.formats.onnx_tensors import TensorReader, read_layout
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Function, Model
from opscope.engine.graph.node import AttributeReference, Node, OpKey

_Kind = onnx.AttributeProto


@dataclass(frozen=True)
class OnnxSource:
    proto: onnx.ModelProto
    path: Path | None


def read_onnx(path: Path) -> Model:
    try:
        proto = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise FileError(path, "it is not an ONNX model, or it is truncated or damaged") from error
    if not proto.HasField("graph"):
        raise FileError(path, "it is not an ONNX model, or it is truncated: it holds no graph")
    return model_from_proto(proto, path)


def empty_model() -> Model:
    opsets = [onnx.helper.make_opsetid("", 21)]
    graph = onnx.GraphProto(name="main")
    return model_from_proto(
        onnx.ModelProto(ir_version=10, producer_name="Opscope", opset_import=opsets, graph=graph)
    )


def model_from_proto(proto: onnx.ModelProto, path: Path | None = None) -> Model:
    opsets = _opsets(proto.opset_import) or {"": 1}
    reader = _Reader(proto, TensorReader(path))
    graph = reader.graph(proto.graph, opsets, "")
    functions = {
        (f.domain, _call_type(f.name, f.overload)): reader.function(f, opsets)
        for f in proto.functions
    }
    metadata = {
        "format": f"ONNX, IR version {proto.ir_version}",
        "producer": f"{proto.producer_name} {proto.producer_version}".strip(),
        "description": proto.doc_string,
        **{entry.key: entry.value for entry in proto.metadata_props},
    }
    shown = {key: value for key, value in metadata.items() if value}
    return Model(graph, "onnx", opsets, functions, shown, source=OnnxSource(proto, path))


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _call_type(name: str, overload: str) -> str:
    return f"{name}:{overload}" if overload else name


def _all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    lists = [model.graph.node, *(function.node for function in model.functions)]
    for nodes in lists:
        for node in nodes:
            yield node
            lists += [a.g.node for a in node.attribute if a.type == _Kind.GRAPH]


class _Reader:
    def __init__(self, model: onnx.ModelProto, tensors: TensorReader) -> None:
        self._tensors = tensors
        self._name_counts = Counter(node.name for node in _all_nodes(model))

    def graph(self, proto: onnx.GraphProto, opsets: Mapping[str, int], scope: str) -> Graph:
        constants = {t.name: self._tensors.dense(t) for t in proto.initializer}
        constants |= {t.values.name: self._tensors.sparse(t) for t in proto.sparse_initializer}
        return Graph(
            self._nodes(proto.node, opsets, scope),
            {info.name: read_layout(info) for info in proto.input},
            tuple(info.name for info in proto.output),
            constants,
            {info.name: read_layout(info) for info in (*proto.value_info, *proto.output)},
            proto.name,
            proto,
        )

    def function(self, proto: onnx.FunctionProto, opsets: Mapping[str, int]) -> Function:
        nodes = self._nodes(proto.node, {**opsets, **_opsets(proto.opset_import)}, f"{proto.name}/")
        inputs = dict.fromkeys(proto.input, Layout(None, None))
        body = Graph(nodes, inputs, tuple(proto.output), name=proto.name, origin=proto)
        return Function(body, {a.name: self._attribute(a) for a in proto.attribute_proto})

    def _nodes(
        self, protos: Sequence[onnx.NodeProto], opsets: Mapping[str, int], scope: str
    ) -> dict[int, Node]:
        return by_id(self._node(proto, opsets, scope, index) for index, proto in enumerate(protos))

    def _node(
        self, proto: onnx.NodeProto, opsets: Mapping[str, int], scope: str, index: int
    ) -> Node:
        name, domain = proto.name, _domain(proto.domain)
        unique = name and self._name_counts[name] == 1
        label = name if unique else f"{scope}{proto.op_type}#{index}"
        attributes, subgraphs = {}, {}
        for attribute in proto.attribute:
            if attribute.type == _Kind.GRAPH and not attribute.ref_attr_name:
                inner = f"{label}/{attribute.name}/"
                subgraphs[attribute.name] = self.graph(attribute.g, opsets, inner)
            elif (value := self._attribute(attribute)) is not None:
                attributes[attribute.name] = value
        key = OpKey(
            "onnx", domain, _call_type(proto.op_type, proto.overload), opsets.get(domain, 1)
        )
        inputs, outputs = tuple(proto.input), tuple(proto.output)
        return Node(key, name, label, inputs, outputs, attributes, subgraphs, proto)

    def _attribute(self, proto: onnx.AttributeProto) -> Any:
        """None for a kind that Opscope has no use for; it stays in the origin."""
        if proto.ref_attr_name:
            return AttributeReference(proto.ref_attr_name)
        match proto.type or _untyped_kind(proto):
            case _Kind.INT:
                return proto.i
            case _Kind.INTS:
                return tuple(proto.ints)
            case _Kind.FLOAT:
                return proto.f
            case _Kind.FLOATS:
                return tuple(proto.floats)
            case _Kind.STRING:
                return _text(proto.s)
            case _Kind.STRINGS:
                return tuple(map(_text, proto.strings))
            case _Kind.TENSOR:
                return self._tensors.dense(proto.t)
            case _Kind.TENSORS:
                return tuple(map(self._tensors.dense, proto.tensors))
            case _Kind.SPARSE_TENSOR:
                return self._tensors.sparse(proto.sparse_tensor)
            case _Kind.TYPE_PROTO:
                return read_layout(onnx.ValueInfoProto(name=proto.name, type=proto.tp))
        return None


def _untyped_kind(proto: onnx.AttributeProto) -> int:
    """Files of IR version 1 do not say an attribute's kind."""
    kinds = {"i": _Kind.INT, "ints": _Kind.INTS, "f": _Kind.FLOAT, "floats": _Kind.FLOATS}
    kinds |= {"s": _Kind.STRING, "strings": _Kind.STRINGS, "t": _Kind.TENSOR}
    return next((kinds[f.name] for f, _ in proto.ListFields() if f.name in kinds), _Kind.UNDEFINED)


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")
