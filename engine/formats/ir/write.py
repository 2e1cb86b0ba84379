"""Writes IR by patching the file that was read, so that only what an edit touched changes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.ir.element_types import ElementType, type_named
from opscope.engine.dialects.ir.port_maps import BODY_OF_MAP, parse_entries
from opscope.engine.dialects.vocabulary import Layer
from opscope.engine.errors import FileError, GraphError, UnsupportedError
from opscope.engine.formats.ir import layers as xml
from opscope.engine.formats.ir import patch
from opscope.engine.formats.ir.bodies import Boundary, write_entries
from opscope.engine.formats.ir.captures import with_captures_mapped
from opscope.engine.formats.ir.companion import bin_beside
from opscope.engine.formats.ir.layers import Address, GraphOrigin, LayerOrigin
from opscope.engine.formats.ir.preprocess import PRE_PROCESS, write_preprocessing
from opscope.engine.formats.ir.read import IrSource, vocabulary_of
from opscope.engine.formats.ir.weights import EditedWeights, Span, stored_type
from opscope.engine.formats.ir.wiring import unique
from opscope.engine.formats.ir.xml_text import (
    EditableXml,
    Element,
    child,
    set_attributes,
    set_children,
)
from opscope.engine.formats.record import Writing
from opscope.engine.formats.signatures import sibling
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node


def write_ir(analysis: Analysis, path: Path) -> Writing:
    if analysis.graph is not analysis.model.source.graph:
        analysis = with_captures_mapped(analysis)
    graph, source = analysis.graph, analysis.model.source
    graphs = [graph, *(body for _, node in graph.walk() for body in node.subgraphs.values())]
    weights = EditedWeights(source.weights, (t for g in graphs for t in g.constants.values()))
    text = source.data
    if graph is not source.graph:
        try:
            document = EditableXml(source.data, source.root)
            _GraphWriter(_File(analysis, document, weights), graph, document.root).write()
        except (GraphError, UnsupportedError, ValueError) as error:  # lxml refuses control codes
            raise FileError(path, f"it cannot be saved as IR: {error}") from error
        text = document.serialise()
    if weights.exists:
        return Writing([text], companion=bin_beside(path, text, list(weights.chunks())))
    theirs = sibling(path, ".bin")
    is_foreign = theirs.exists() and theirs.resolve() != source.weights.path.resolve()
    if is_foreign and any(tensor.missing for g in graphs for tensor in g.constants.values()):
        raise FileError(path, f"it would take '{theirs.name}' for its missing weights")
    return Writing([text])


class _File:
    """What the writers of the main graph and of the bodies share."""

    def __init__(self, analysis: Analysis, document: EditableXml, weights: EditedWeights) -> None:
        source: IrSource = analysis.model.source
        self.document, self.weights = document, weights
        self.legacy = source.version < xml.FIRST_MODERN_VERSION
        self.vocabulary = vocabulary_of(source.version)
        self.analyses = {scope.graph: scope for scope in analysis.nested()}
        self.resized = list(analysis.graph.inputs.values()) != list(source.graph.inputs.values())


class _GraphWriter:
    def __init__(self, file: _File, graph: Graph, element: Element) -> None:
        self._file, self._graph, self._element = file, graph, element
        self._legacy, self._is_main = file.legacy, element is file.document.root
        is_read = isinstance(graph.origin, GraphOrigin)
        self._origin: GraphOrigin = graph.origin if is_read else GraphOrigin(element)
        self._analysis = file.analyses.get(graph)
        self._vacant = dict.fromkeys(self._origin.element.iterfind("layers/layer"))
        self._position = {xml.id_of(layer): index for index, layer in enumerate(self._vacant)}
        self._new_ids = itertools.count(max(self._position, default=-1) + 1)
        self._layers: list[Element] = []
        self._ports: dict[str, Element] = {}  # the output port of each tensor
        self._halves: set[str] = set()  # float32 tensors that the file holds in half precision
        self._edges: list[tuple[Address, Address]] = []
        self._entrances: dict[str, list[Address]] = {name: [] for name in graph.inputs}

    def write(self) -> Boundary:
        graph = self._graph
        self._write_inputs()
        self._write_preprocessing()
        ordered = dict.fromkeys([*graph.sorted_nodes(), *graph.nodes.values()])
        layers = {node: self._write_outputs(node) for node in ordered if node.type != PRE_PROCESS}
        for name in self._origin.constants.keys() & graph.constants.keys():
            self._port_of(name)  # it stays even if nothing reads it
        for node, layer in layers.items():
            self._write_node(node, layer)
        exits = self._write_exits() if self._legacy else self._write_results()
        last = len(self._position)
        self._layers.sort(key=lambda x: (self._position.get(xml.id_of(x), last), xml.id_of(x)))
        set_children(child(self._element, "layers"), self._layers)
        patch.write_edges(self._element, self._edges)
        return Boundary(list(self._entrances.values()), [[end] for end in exits], self._legacy)

    def _layer(self, old: Element | None, name: str, op_type: str, opset: int = 1) -> Element:
        """The file's own element, a copy of it for a pasted node, or a new one."""
        if old is None:
            layer = self._element.makeelement("layer", id="", name=name, type=op_type)
            set_attributes(layer, {"version": None if self._legacy else f"opset{opset}"})
        else:
            layer = self._file.document.take(old)
        if self._vacant.pop(old, self) is self:
            layer.set("id", str(next(self._new_ids)))
        self._layers.append(layer)
        return layer

    def _is_half(self, name: str) -> bool:
        """A constant follows what it replaces, or else the tensors that it is combined with."""
        if (old := self._origin.graph.constants.get(name)) is not None:
            return old.origin.type.name == "f16" and old.dtype != old.origin.type.dtype
        readers = self._graph.readers(name)
        return any(not self._halves.isdisjoint(node.inputs + node.outputs) for node in readers)

    def _publish(self, name: str, port: Element, kind: ElementType | None) -> None:
        if kind is not None and kind != xml.precision_of(port):
            in_layer = self._legacy and "precision" not in port.attrib
            (patch.layer_of(port) if in_layer else port).set("precision", kind.precision)
        self._ports[name] = port
        if xml.precision_of(port) == type_named("f16"):
            self._halves.add(name)

    def _write_source(self, name: str, old: Element | None, op_type: str, renamed: bool) -> Element:
        layer = self._layer(old, name, op_type)
        (port,) = patch.resize_ports(layer, "output", 1)
        if renamed:
            layer.set("name", name)
            if not self._legacy:
                port.set("names", xml.names_text([name]))
        return port

    def _write_inputs(self) -> None:
        read, inputs = self._origin.inputs, self._graph.inputs
        if self._legacy and not self._is_main:
            return
        gone = (name for name in read if name not in inputs)
        for name, layout in inputs.items():
            was = name if name in read else next(gone, "")
            op_type = "Input" if self._legacy else "Parameter"
            port = self._write_source(name, read.get(was), op_type, was != name)
            self._entrances[name].append(patch.address_of(port))
            old, kind = self._origin.graph.inputs.get(was), None
            if not self._is_main and self._analysis and self._file.resized:
                layout = self._analysis.facts[name].layout
            if old is None or old.dtype != layout.dtype:
                kind = stored_type(layout.dtype, old is None and bool(self._halves), name)
            if old is None or old.dims != layout.dims:
                patch.write_input_shape(port, name, layout, self._legacy)
            if kind and not self._legacy:
                child(patch.layer_of(port), "data", 0).set("element_type", kind.name)
            self._publish(name, port, kind)

    def _write_preprocessing(self) -> None:
        graph, kept = self._graph, []
        for node in (node for node in graph.nodes.values() if node.type == PRE_PROCESS):
            name, spec = node.inputs[0], self._file.vocabulary.spec(node.op)
            if spec is None or name not in self._ports or len(graph.readers(name)) > 1:
                raise UnsupportedError(f"'{node.label}' must be the only reader of an input")
            if isinstance(node.origin, LayerOrigin):
                element = self._file.document.take(node.origin.element)
            else:
                element = self._element.makeelement("pre-process")
            element.set("reference-layer-name", patch.layer_of(self._ports[name]).get("name"))
            write_preprocessing(element, Layer(node, spec), self._place)
            self._publish(node.outputs[0], self._ports[name], None)
            kept.append(element)
        others = [x for x in self._element if x.tag != "pre-process" or x in kept or not len(x)]
        set_children(self._element, list(dict.fromkeys([*others, *kept])))

    def _place(self, name: str) -> Span:
        tensor = self._graph.constants[name]
        kind = stored_type(tensor.dtype, self._is_half(name), name)
        return self._file.weights.place(name, tensor, kind, self._origin.graph.constants.get(name))

    def _port_of(self, name: str) -> Element | None:
        """A constant gets its Const layer when a port first needs it."""
        if name in self._ports or name not in self._graph.constants:
            return self._ports.get(name)
        span, read = self._place(name), self._origin.constants
        old = read.get(name)
        if old is None and span.holder is not None:  # renamed
            holder = next(span.holder.iterancestors("layer"), None)
            is_free = holder in self._vacant and xml.kind_of(holder) == "const"
            old = holder if is_free else None
        port = self._write_source(name, old, "Const", name not in read)
        tensor = self._graph.constants[name]
        if name not in read or tensor is not self._origin.graph.constants[name]:
            patch.write_constant(port, span, tensor.shape, self._legacy)
        self._publish(name, port, span.type if name not in read or span.holder is None else None)
        return port

    def _write_outputs(self, node: Node) -> Element:
        origin = node.origin if isinstance(node.origin, LayerOrigin) else None
        origin = origin if origin and origin.type == node.type else None
        if self._legacy and node.type == "Identity":  # as edits add it, whatever the format
            node = replace(node, op=node.op._replace(type="Copy"))
        spec = self._file.vocabulary.spec(node.op)
        opset = max(node.op.version, spec.key.version if spec else 1)
        layer = self._layer(origin and origin.element, node.label, node.type, opset)
        before = origin.outputs if origin else ()
        is_renamed = origin is None or layer.get("name", "") != node.name
        layer_name = node.name or node.label if is_renamed else node.name
        if self._legacy and node.outputs and node.outputs != before:
            layer_name = self._legacy_name(node, layer_name, origin is not None and not is_renamed)
        if layer_name != layer.get("name", ""):
            layer.set("name", layer_name)
        patch.write_attributes(layer, node, origin, spec, self._legacy)
        reads = patch.port_inputs(node, spec, self._is_blob) if self._legacy else node.inputs
        patch.resize_ports(layer, "input", len(patch.trimmed(reads)))
        ports = patch.resize_ports(layer, "output", len(node.outputs))
        for slot, (name, port) in enumerate(zip(node.outputs, ports, strict=True)):
            was = before[slot] if slot < len(before) else ""
            if name and not self._legacy and (is_renamed or name != was):
                is_copy = xml.id_of(layer) not in self._position
                others = [x for x in xml.names_of(port) if x not in (name, was) and not is_copy]
                port.set("names", xml.names_text([name, *others]))
            layout = self._analysis.layout(name) if self._analysis else None
            if layout is not None:
                patch.update_dims(port, layout, self._file.resized or origin is None)
            held, kind = xml.precision_of(port), None
            dtype = None if layout is None else layout.dtype
            if node.type == "Convert":
                wanted = node.attributes.get("destination_type") or node.attributes.get("precision")
                kind = type_named(str(wanted))
            elif dtype is not None and (not was or self._has_new_type(node, held, dtype)):
                kind = stored_type(dtype, not self._halves.isdisjoint(node.inputs), name)
            elif held is None and not was:  # OpenVINO wants one on every port
                kind = type_named("f32")
            self._publish(name, port, kind)
        return layer

    def _has_new_type(self, node: Node, held: ElementType | None, dtype: object) -> bool:
        # Legacy precisions describe a device's work, not the tensors.
        return not self._legacy and held is not None and dtype not in (held.computed, held.dtype)

    def _legacy_name(self, node: Node, name: str, only_tensor_renamed: bool) -> str:
        """A legacy tensor goes by its layer's name, so one of the two names must give way."""
        if len(node.outputs) == 1 and (
            only_tensor_renamed or node.outputs[0] in self._graph.outputs
        ):
            return node.outputs[0] or name
        return name

    def _is_blob(self, name: str) -> bool:
        return name in self._graph.constants and name not in self._origin.constants

    def _write_node(self, node: Node, layer: Element) -> None:
        ports = xml.ports_of(layer, "input")
        for name, port in zip(node.inputs, ports, strict=False):
            self._connect(name, port)
        if self._legacy:
            spec = self._file.vocabulary.spec(node.op)
            slots = range(len(ports), len(node.inputs))
            patch.write_blobs(
                layer, spec, {s: self._place(n) for s in slots if (n := node.inputs[s])}
            )
        for tag, body in node.subgraphs.items():
            boundary = _GraphWriter(self._file, body, child(layer, tag)).write()
            for key in (key for key in BODY_OF_MAP if BODY_OF_MAP[key] == tag):
                if key in node.attributes or layer.find(key) is not None:
                    entries = parse_entries(node.attributes.get(key, ()))
                    write_entries(child(layer, key), entries, boundary)

    def _connect(self, name: str, port: Element) -> None:
        if name and (source := self._port_of(name)) is not None:
            self._edges.append((patch.address_of(source), patch.address_of(port)))
            patch.write_dims(port, xml.dims_of(source))
            if port.get("precision") and (kind := xml.precision_of(source)):
                port.set("precision", kind.precision)
        elif name in self._entrances:
            self._entrances[name].append(patch.address_of(port))
            if self._analysis:
                patch.update_dims(port, self._analysis.facts[name].layout, False)

    def _write_results(self) -> Sequence[Address]:
        left, outputs, ends = list(self._origin.results), self._graph.outputs, []
        for name in outputs:
            matches = [pair for pair in left if pair[0] == name][: None if self._is_main else 1]
            for was, old in matches or [pair for pair in left if pair[0] not in outputs][:1]:
                left.remove((was, old))
                layer = self._layer(old, "", "Result")
                if was != name and layer.get("output_names"):
                    layer.set("output_names", xml.names_text([name]))
                self._connect(name, port := patch.resize_ports(layer, "input", 1)[0])
                matches = [(was, old)]
            if not matches:
                layer = self._layer(None, f"{name}/sink_port_0", "Result")
                self._connect(name, port := patch.resize_ports(layer, "input", 1)[0])
            if name not in self._ports:
                layer.set("output_names", xml.names_text([name]))
            ends.append(patch.address_of(port))
        return ends

    def _write_exits(self) -> Sequence[Address]:
        """Legacy results are the tensors that nothing reads, so one that is read gets a copy."""
        ends = []
        for name in self._graph.outputs:
            if (port := self._port_of(name)) is None:
                raise UnsupportedError(f"no layer produces the output '{name}'")
            if self._is_main and (self._graph.readers(name) or not self._graph.producer(name)):
                names = {layer.get("name") for layer in self._layers}
                if self._graph.producer(name) and patch.layer_of(port).get("name") == name:
                    patch.layer_of(port).set("name", unique(f"{name}/source", names))
                    names.remove(name)
                copy = self._layer(None, unique(name, names), "Copy")
                self._connect(name, patch.resize_ports(copy, "input", 1)[0])
                patch.write_dims(patch.resize_ports(copy, "output", 1)[0], xml.dims_of(port))
                set_attributes(copy, {"precision": patch.layer_of(port).get("precision")})
            ends.append(patch.address_of(port))
        return ends
