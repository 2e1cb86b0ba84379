"""Reads ONNX files. Every part keeps its message as its origin, for the writer to patch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from opscope.engine import limits
from opscope.engine.errors import FileError, LimitError
from opscope.engine.formats.files.weights_file import WeightsFile
from opscope.engine.formats.onnx.node_metadata import metadata_of
from opscope.engine.formats.onnx.tensors import TensorReader, read_layout
from opscope.engine.formats.onnx.wire import take_weights, text_of
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Function, Model
from opscope.engine.graph.node import AttributeReference, Node, OpKey

_Kind = onnx.AttributeProto
_NEW_OPSET, _NEW_IR_VERSION = 21, 10


@dataclass(frozen=True, eq=False)
class OnnxSource:
    """`proto` has keys in place of its large weights. `model` is what was read from it."""

    proto: onnx.ModelProto
    data: memoryview | None
    tensors: TensorReader
    model: Model

    @property
    def weights_files(self) -> list[WeightsFile]:
        return list(self.tensors.files.values())


def read_onnx(path: Path) -> Model:
    try:
        # Read rather than mapped: another program may overwrite the file while it is open here.
        limits.FILE_BYTES.check(path.stat().st_size)
        data = np.fromfile(path, np.uint8).data.toreadonly()
        skeleton, weights = take_weights(data)
        proto = onnx.ModelProto.FromString(skeleton)
        if not proto.HasField("graph"):
            raise FileError(path, "it is not an ONNX model, or it is truncated: it holds no graph")
        # The opsets come after the graph, so a file cut between the two still parses.
        if proto.ir_version >= 3 and not proto.opset_import:
            raise FileError(path, "it is truncated or damaged: it names no operator set")
        return _read(proto, data, TensorReader(path, weights))
    except DecodeError as error:
        raise FileError(path, "it is not an ONNX model, or it is truncated or damaged") from error
    except LimitError as error:
        raise FileError(path, str(error)) from error


def empty_model() -> Model:
    proto = onnx.ModelProto(ir_version=_NEW_IR_VERSION, producer_name="Opscope")
    proto.graph.name = "main"
    proto.opset_import.add(domain="", version=_NEW_OPSET)
    return model_from_proto(proto)


def model_from_proto(proto: onnx.ModelProto, path: Path | None = None) -> Model:
    return _read(proto, None, TensorReader(path, {}))


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else text_of(name)


def opsets_of(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    # Schemas are looked up by a 32-bit number.
    return {domain_of(entry.domain): min(max(entry.version, 0), 2**31 - 1) for entry in imports}


def _read(proto: onnx.ModelProto, data: memoryview | None, tensors: TensorReader) -> Model:
    opsets = opsets_of(proto.opset_import) or {"": 1}
    reader = _Reader(proto, tensors)
    graph = reader.graph(proto.graph, opsets, "")
    functions = {
        (domain_of(f.domain), _call_type(f.name, f.overload)): reader.function(f, opsets)
        for f in proto.functions
    }
    producer = f"{text_of(proto.producer_name)} {text_of(proto.producer_version)}"
    properties = {text_of(entry.key): text_of(entry.value) for entry in proto.metadata_props}
    metadata = {
        "format": f"ONNX, IR version {proto.ir_version}",
        "producer": producer.strip(),
        "description": text_of(proto.doc_string),
        **properties,
    }
    shown = {key: value for key, value in metadata.items() if value}
    notes = tuple(reader.notes)
    model = Model(graph, "onnx", opsets, functions, shown, notes=notes, properties=properties)
    return replace(model, source=OnnxSource(proto, data, tensors, model))


def _call_type(name: str, overload: str) -> str:
    return f"{text_of(name)}:{text_of(overload)}" if overload else text_of(name)


def _names(field: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(text_of, field))


def _node_names(model: onnx.ModelProto) -> Iterator[str]:
    lists = [(model.graph.node, 0), *((function.node, 0) for function in model.functions)]
    count = 0
    for nodes, depth in lists:
        limits.NODES.check(count := count + len(nodes))
        limits.NESTING.check(depth)
        for node in nodes:
            yield text_of(node.name)
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    lists.append((attribute.g.node, depth + 1))


class _Reader:
    def __init__(self, model: onnx.ModelProto, tensors: TensorReader) -> None:
        self.notes: list[str] = []
        self._tensors = tensors
        self._uses = Counter(_node_names(model))  # of each name, and of each label made up
        self._keys: dict[tuple[str, str, str, int], OpKey] = {}

    def graph(self, proto: onnx.GraphProto, opsets: Mapping[str, int], scope: str) -> Graph:
        stored = [(text_of(t.name), self._tensors.dense(t)) for t in proto.initializer]
        stored += [
            (text_of(t.values.name), self._tensors.sparse(t)) for t in proto.sparse_initializer
        ]
        constants = dict(stored)
        if len(constants) < len(stored):
            name, _ = Counter(name for name, _ in stored).most_common(1)[0]
            self.notes.append(f"several constants are named '{name}'; the last one is used")
        graph = Graph(
            self._nodes(proto.node, opsets, scope),
            _layouts(proto.input),
            tuple(text_of(info.name) for info in proto.output),
            constants,
            _layouts((*proto.value_info, *proto.output)),
            text_of(proto.name),
            proto,
        )
        return self._written_once(graph)

    def function(self, proto: onnx.FunctionProto, opsets: Mapping[str, int]) -> Function:
        name = _call_type(proto.name, proto.overload)
        nodes = self._nodes(proto.node, {**opsets, **opsets_of(proto.opset_import)}, f"{name}/")
        inputs = dict.fromkeys(_names(proto.input), Layout(None, None))
        body = Graph(nodes, inputs, _names(proto.output), {}, {}, name, proto)
        defaults = {text_of(a.name): self._attribute(a) for a in proto.attribute_proto}
        return Function(self._written_once(body), defaults)

    def _written_once(self, graph: Graph) -> Graph:
        """Old exporters let a node write over a tensor. Each version gets a name of its own."""
        written = [name for node in graph.nodes.values() for name in node.outputs if name]
        given = graph.inputs.keys() | graph.constants.keys()
        if len(set(written)) == len(written) and given.isdisjoint(written):
            return graph
        left, taken = Counter(written), given.union(written)
        current: dict[str, str] = {}
        repeated: dict[str, None] = {}
        nodes = []
        for index, node in enumerate(graph.nodes.values()):
            inputs, outputs = tuple(current.get(name, name) for name in node.inputs), []
            for name in node.outputs:
                left[name] -= 1
                current[name] = name
                # The last version keeps the name, unless an input or a constant has it.
                if name and (left[name] > 0 or name in given):
                    repeated[name], current[name] = None, f"{name}#{index}"
                    while current[name] in taken:
                        current[name] += "'"
                    taken.add(current[name])
                outputs.append(current[name])
            nodes.append(replace(node, inputs=inputs, outputs=tuple(outputs)))
        self.notes += [
            f"the tensor name '{name}' is repeated, so runtimes will refuse the file. Here each "
            f"node reads the latest one before it, and the others go by '{name}#INDEX'"
            for name in repeated
        ]
        results = tuple(current.get(name, name) for name in graph.outputs)
        return replace(graph, nodes=by_id(nodes), outputs=results)

    def _nodes(
        self, protos: Sequence[onnx.NodeProto], opsets: Mapping[str, int], scope: str
    ) -> dict[int, Node]:
        return by_id(self._node(proto, opsets, scope, index) for index, proto in enumerate(protos))

    def _node(
        self, proto: onnx.NodeProto, opsets: Mapping[str, int], scope: str, index: int
    ) -> Node:
        name = label = text_of(proto.name)
        if not name or self._uses[name] > 1:
            label = f"{scope}{text_of(proto.op_type)}#{index}"
            while label in self._uses:
                label += "'"
            self._uses[label] = 1
        attributes, subgraphs = {}, {}
        for attribute in proto.attribute:
            key = text_of(attribute.name)
            if attribute.HasField("g") and not attribute.ref_attr_name:
                subgraphs[key] = self.graph(attribute.g, opsets, f"{label}/{key}/")
            elif (value := self._attribute(attribute)) is not None:
                attributes[key] = value
        inputs, outputs = _names(proto.input), _names(proto.output)
        op, said = self._key(proto, opsets), metadata_of(proto)
        return Node(op, name, label, inputs, outputs, attributes, subgraphs, proto, metadata=said)

    def _key(self, proto: onnx.NodeProto, opsets: Mapping[str, int]) -> OpKey:
        domain = domain_of(proto.domain)
        spelling = (domain, proto.op_type, proto.overload, opsets.get(domain, 1))
        if spelling not in self._keys:
            kind = _call_type(proto.op_type, proto.overload)
            # Such a name is no operator's, and the schema tables take only proper text.
            domain, kind = (text.encode(errors="replace").decode() for text in (domain, kind))
            self._keys[spelling] = OpKey("onnx", domain, kind, spelling[-1])
        return self._keys[spelling]

    def _attribute(self, proto: onnx.AttributeProto) -> Any:
        """None for a kind that Opscope has no use for; it stays in the origin."""
        if proto.ref_attr_name:
            return AttributeReference(text_of(proto.ref_attr_name))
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
                return text_of(proto.s)
            case _Kind.STRINGS:
                return tuple(map(text_of, proto.strings))
            case _Kind.TENSOR:
                return self._tensors.dense(proto.t)
            case _Kind.TENSORS:
                return tuple(map(self._tensors.dense, proto.tensors))
            case _Kind.SPARSE_TENSOR:
                return self._tensors.sparse(proto.sparse_tensor)
            case _Kind.TYPE_PROTO:
                return read_layout(onnx.ValueInfoProto(type=proto.tp))
        return None


def _untyped_kind(proto: onnx.AttributeProto) -> int:
    """Files of IR version 1 do not say an attribute's kind."""
    kinds = {"i": _Kind.INT, "ints": _Kind.INTS, "f": _Kind.FLOAT, "floats": _Kind.FLOATS}
    kinds |= {"s": _Kind.STRING, "strings": _Kind.STRINGS, "t": _Kind.TENSOR}
    return next((kinds[f.name] for f, _ in proto.ListFields() if f.name in kinds), _Kind.UNDEFINED)


def _layouts(infos: Sequence[onnx.ValueInfoProto]) -> dict[str, Layout]:
    return {text_of(info.name): read_layout(info) for info in infos}
