"""Brings a copy of the source message up to date with an edited model, and changes nothing else."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import onnx

from opscope.engine.dialects.registry import spec_of
from opscope.engine.formats.onnx.header import set_versions, write_opset, write_properties
from opscope.engine.formats.onnx.node_metadata import write_metadata
from opscope.engine.formats.onnx.read import OnnxSource, opsets_of
from opscope.engine.formats.onnx.validity import raise_ir_version
from opscope.engine.formats.onnx.values import ValueWriter, rename, write_layout
from opscope.engine.formats.onnx.wire import set_text, text_of
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Function, Model
from opscope.engine.graph.node import AttributeReference, Node

_KINDS = {name.lower(): kind for name, kind in onnx.AttributeProto.AttributeType.items()}
_NO_LAYOUT = Layout(None, None)


class Patcher:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._source: OnnxSource = model.source
        self.values = ValueWriter(self._source.tensors)
        as_read = self._source.model
        self._nodes = {node.id: node for _, node in as_read.walk()}
        inner = (graph for node in self._nodes.values() for graph in node.subgraphs.values())
        bodies = (function.body for function in as_read.functions.values())
        self._graphs = {id(graph.origin): graph for graph in (as_read.graph, *inner, *bodies)}

    def patched(self) -> onnx.ModelProto:
        model, as_read = self._model, self._source.model
        proto = onnx.ModelProto()
        proto.CopyFrom(self._source.proto)
        self._graph(proto.graph, model.graph)
        if proto.ir_version < 4:
            _list_constants_as_inputs(proto.graph, model.graph, as_read.graph)
        if model.functions is not as_read.functions:
            del proto.functions[:]
            for key, function in model.functions.items():
                if function.body.origin is None:
                    self._new_function(proto.functions.add(), key, function)
                else:
                    self._function(proto.functions.add(), function.body)
            proto.ir_version = max(proto.ir_version, 8 if proto.functions else 0)
        for domain in as_read.opsets.keys() - model.opsets.keys():
            _retain(proto.opset_import, lambda entry, gone=domain: entry.domain != gone)
        for domain in model.opsets.keys() - as_read.opsets.keys():
            if not proto.opset_import:  # a file from before there were any
                proto.opset_import.add(domain="", version=1)
                proto.ir_version = max(proto.ir_version, 3)
            proto.opset_import.add(domain=domain, version=model.opsets[domain])
        write_opset(proto, model, as_read)
        write_properties(proto, model, as_read)
        raise_ir_version(proto, self._source.proto)
        return proto

    def _new_function(
        self, proto: onnx.FunctionProto, key: tuple[str, str], function: Function
    ) -> None:
        name, _, overload = key[1].partition(":")
        for field, text in (("domain", key[0]), ("name", name), ("overload", overload)):
            set_text(proto, field, *filter(None, [text]))
        values = (v for _, node in function.body.walk() for v in node.attributes.values())
        referred = {value.name for value in values if isinstance(value, AttributeReference)}
        set_text(proto, "attribute", *sorted(referred - function.defaults.keys()))
        for name, value in function.defaults.items():
            rename(default := proto.attribute_proto.add(), name)
            self.values.attribute(default, value, 0)
        self._function(proto, function.body)

    def _function(self, proto: onnx.FunctionProto, body: Graph) -> None:
        if body.origin is not None:
            proto.CopyFrom(body.origin)
            if body is self._graphs[id(body.origin)]:
                return
        set_text(proto, "input", *body.inputs)
        set_text(proto, "output", *body.outputs)
        # No one call's new shapes need hold for the others, so those in doubt are dropped.
        edited = [i for i, node in body.nodes.items() if node is not self._nodes.get(i)]
        doubtful = body.topology.descendants(edited)
        _retain(
            proto.value_info,
            lambda info: (
                body.defines(name := text_of(info.name))
                and body.topology.producer.get(name) not in doubtful
            ),
        )
        self._write_nodes(proto, body)
        for name, tensor in body.constants.items():  # a function has no initializers
            constant = onnx.NodeProto(op_type="Constant")
            set_text(constant, "output", name)
            self.values.attribute(constant.attribute.add(name="value"), tensor, 0)
            proto.node.insert(0, constant)
        used = {node.op.domain: node.op.version for _, node in body.walk()}
        used |= {"": self._model.opsets.get("", 1)} if body.constants else {}
        set_versions(proto.opset_import, used)
        for domain in sorted(used.keys() - opsets_of(proto.opset_import).keys()):
            proto.opset_import.add(domain=domain, version=used[domain])

    def _graph(self, proto: onnx.GraphProto, graph: Graph) -> None:
        """`proto` is a copy of the graph's origin, or empty if it has none."""
        old = self._graphs.get(id(graph.origin)) or Graph()
        if graph is old and _is_in_order(graph):
            return
        origin = graph.origin or onnx.GraphProto()
        if graph.origin is None:
            set_text(proto, "name", graph.name or "graph")
        self._write_nodes(proto, graph)
        former = _former_names(old, graph)
        if graph.constants is not old.constants:
            self._write_constants(proto, origin, graph, former)
        infos = _Infos(origin, old, former)
        if graph.inputs is not old.inputs:
            infos.write(proto.input, graph.inputs.items())
        outputs = [(name, graph.declared.get(name, _NO_LAYOUT)) for name in graph.outputs]
        infos.write(proto.output, outputs)
        inner = dict.fromkeys(text_of(info.name) for info in origin.value_info)
        current = {was: name for name, was in former.items()}
        names = [current.get(name, name) for name in inner]
        infos.write(
            proto.value_info, [(n, graph.declared[n]) for n in names if n in graph.declared]
        )
        _follow_annotations(proto, current, lambda n: graph.defines(n) or not old.defines(n))

    def _write_nodes(self, holder: onnx.GraphProto | onnx.FunctionProto, graph: Graph) -> None:
        del holder.node[:]
        for node in graph.sorted_nodes():
            proto = holder.node.add()
            old = self._nodes.get(node.id)
            if old:
                proto.CopyFrom(old.origin)
            if node is not old or node.subgraphs:
                self._node(proto, node, old)
            # The reader may have told repeated names apart.
            for field, names in (("input", node.inputs), ("output", node.outputs)):
                if getattr(proto, field) != list(names):
                    set_text(proto, field, *names)

    def _node(self, proto: onnx.NodeProto, node: Node, old: Node | None) -> None:
        rename(proto, node.name)
        if node.metadata and (old is None or node.metadata is not old.metadata):
            write_metadata(proto, node.metadata)
        if old is None or node.op != old.op:
            op_type, _, overload = node.type.partition(":")
            for field, text in (
                ("op_type", op_type),
                ("overload", overload),
                ("domain", node.op.domain),
            ):
                set_text(proto, field, *filter(None, [text]))
        before: Mapping[str, Any] = {**old.attributes, **old.subgraphs} if old else {}
        gone = before.keys() - node.attributes.keys() - node.subgraphs.keys()
        _retain(proto.attribute, lambda attribute: text_of(attribute.name) not in gone)
        stored = {text_of(attribute.name): attribute for attribute in proto.attribute}
        for name in (*node.attributes, *node.subgraphs):
            if name not in stored:
                stored[name] = proto.attribute.add()
                rename(stored[name], name)
        for name, value in node.attributes.items():
            if value is not before.get(name):
                self.values.attribute(stored[name], value, self._kind(node, name, stored[name]))
        for name, graph in node.subgraphs.items():
            if name not in before:
                stored[name].type = onnx.AttributeProto.GRAPH
            stored[name].g.CopyFrom(graph.origin or onnx.GraphProto())
            self._graph(stored[name].g, graph)

    def _kind(self, node: Node, name: str, stored: onnx.AttributeProto) -> int:
        spec = spec_of(node, self._model)
        kinds = {attribute.name: attribute.kind for attribute in spec.attributes} if spec else {}
        return _KINDS.get(kinds.get(name, ""), stored.type)

    def _write_constants(
        self,
        proto: onnx.GraphProto,
        origin: onnx.GraphProto,
        graph: Graph,
        former: Mapping[str, str],
    ) -> None:
        earlier: dict[str, Any] = {text_of(t.name): t for t in origin.initializer}
        earlier |= {text_of(t.values.name): t for t in origin.sparse_initializer}
        del proto.initializer[:], proto.sparse_initializer[:]
        for name, tensor in graph.constants.items():
            template = self.values.stored(tensor) or earlier.get(former.get(name, name))
            is_sparse = isinstance(template, onnx.SparseTensorProto)
            written: Any = (proto.sparse_initializer if is_sparse else proto.initializer).add()
            if template is not None:
                written.CopyFrom(template)
            self.values.tensor(written, tensor)
            rename(written.values if is_sparse else written, name)


class _Infos:
    """Rewrites a graph's declarations, each from the one that its tensor had."""

    def __init__(self, origin: onnx.GraphProto, old: Graph, former: Mapping[str, str]) -> None:
        self._former = former
        every = (*origin.value_info, *origin.input, *origin.output)
        self._anywhere = {text_of(info.name): info for info in every}
        self._old = old

    def write(self, field: Any, layouts: Iterable[tuple[str, Layout]]) -> None:
        here = {text_of(info.name): info.SerializeToString() for info in field}
        del field[:]
        for name, layout in layouts:
            info, was = field.add(), self._former.get(name, name)
            if was in here:
                info.MergeFromString(here[was])
            elif was in self._anywhere:
                info.CopyFrom(self._anywhere[was])
            rename(info, name)
            kept = (self._old.inputs.get(was), self._old.declared.get(was))
            if was not in here or not any(layout is other for other in kept):
                write_layout(info.type, layout)


def _is_in_order(graph: Graph) -> bool:
    return graph.topology.is_sorted and all(
        _is_in_order(inner) for node in graph.nodes.values() for inner in node.subgraphs.values()
    )


def _former_names(old: Graph, new: Graph) -> dict[str, str]:
    """What each renamed tensor was called."""
    constants = {id(tensor): name for name, tensor in old.constants.items()}
    pairs = [(name, constants.get(id(tensor), "")) for name, tensor in new.constants.items()]
    pairs += zip(new.inputs, old.inputs, strict=False)
    for node in new.nodes.values():
        if (before := old.nodes.get(node.id, node)) is not node:
            pairs += zip(node.outputs, before.outputs, strict=False)
    return {
        name: was
        for name, was in pairs
        if name and was and not old.defines(name) and not new.defines(was)
    }


def _follow_annotations(
    proto: onnx.GraphProto, renamed: Mapping[str, str], survives: Callable[[str], bool]
) -> None:
    for annotation in proto.quantization_annotation:
        places = [(entry, "value") for entry in annotation.quant_parameter_tensor_names]
        for message, field in (*places, (annotation, "tensor_name")):
            if (name := text_of(getattr(message, field))) in renamed:
                set_text(message, field, renamed[name])
    _retain(proto.quantization_annotation, lambda entry: survives(text_of(entry.tensor_name)))


def _list_constants_as_inputs(proto: onnx.GraphProto, graph: Graph, as_read: Graph) -> None:
    """IR versions before 4 require it."""
    for name, tensor in graph.constants.items():
        if name not in graph.inputs and (name not in as_read.constants or name in as_read.inputs):
            info = proto.input.add()
            rename(info, name)
            write_layout(info.type, tensor.layout)


def _retain(field: Any, keeps: Callable[..., bool]) -> None:
    for index in reversed(range(len(field))):
        if not keeps(field[index]):
            del field[index]
