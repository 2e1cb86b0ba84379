"""Reads IR. Parameter, Const and Result layers become a graph's inputs, constants and outputs."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from opscope.engine import limits
from opscope.engine.dialects.attribute_text import parse_attribute
from opscope.engine.dialects.base import OpSpec
from opscope.engine.dialects.ir.element_types import ElementType, type_named
from opscope.engine.dialects.ir.port_maps import BODY_OF_MAP
from opscope.engine.dialects.registry import dialect
from opscope.engine.dialects.vocabulary import Vocabulary
from opscope.engine.errors import FileError, GraphError, LimitError
from opscope.engine.formats.files.weights_file import WeightsFile
from opscope.engine.formats.ir import layers as xml
from opscope.engine.formats.ir.bodies import Boundary, exposed_ports, read_entries
from opscope.engine.formats.ir.layers import Address, GraphOrigin, LayerOrigin, MalformedError
from opscope.engine.formats.ir.legacy_layers import blob_shape, implied_attributes
from opscope.engine.formats.ir.preprocess import PRE_PROCESS, with_preprocessing
from opscope.engine.formats.ir.weights import read_constant, weights_beside
from opscope.engine.formats.ir.wiring import Wiring, unique
from opscope.engine.formats.ir.xml_text import Element, parse_xml
from opscope.engine.graph.dims import Unknown, symbol
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import NO_METADATA, Node, OpKey
from opscope.engine.graph.tensor import Tensor

_VERSIONS = (*range(2, 8), 10, 11)
_PRODUCERS = ("rt_info/Runtime_version", "rt_info/MO_version", "meta_data/MO_version")
_DYNAMIC = Unknown("its port leaves it open")


@dataclass(frozen=True, eq=False)
class IrSource:
    data: bytes
    root: Element
    version: int
    weights: WeightsFile
    graph: Graph

    @property
    def weights_files(self) -> list[WeightsFile]:
        return [self.weights]


def read_ir(path: Path) -> Model:
    data = path.read_bytes()
    root = parse_xml(data, path)
    if root.tag.lower() != "net":
        raise FileError(
            path, f"it is XML, but not OpenVINO IR: its root is <{root.tag}>, not <net>"
        )
    try:
        version = xml.whole_number(root, "version")
        if version not in _VERSIONS:
            raise FileError(path, f"it is IR version {version}; Opscope reads 2 to 7, 10 and 11")
        reader = _Reader(root, version, weights_beside(path))
        graph, _ = reader.graph(root, "", 0)
        for element in root.iterfind("pre-process"):
            key = OpKey(reader.vocabulary.name, "", PRE_PROCESS, 1)
            graph = with_preprocessing(graph, element, key, reader.weights)
    except (MalformedError, LimitError) as error:
        raise FileError(path, str(error)) from error
    graph.origin.graph = graph
    metadata = {"format": f"OpenVINO IR, version {version}"}
    for found in (x for place in _PRODUCERS for x in root.iterfind(f"{place}[@value]")):
        metadata.setdefault("producer", f"OpenVINO {found.get('value')}")
    source = IrSource(data, root, version, reader.weights, graph)
    return Model(graph, reader.vocabulary.name, {}, {}, metadata, {}, tuple(reader.notes), source)


def vocabulary_of(version: int) -> Vocabulary:
    found = dialect("openvino" if version >= xml.FIRST_MODERN_VERSION else "legacy")
    assert isinstance(found, Vocabulary)
    return found


class _Reader:
    def __init__(self, root: Element, version: int, weights: WeightsFile) -> None:
        self.weights, self.vocabulary = weights, vocabulary_of(version)
        self.notes: list[str] = []
        self._version, self._legacy = version, version < xml.FIRST_MODERN_VERSION
        self._labels = Counter(x.get("name", "") for x in root.iterfind(".//layers/layer"))
        self._symbols = (symbol(f"d{index}") for index in itertools.count())
        limits.NODES.check(self._labels.total())

    def graph(self, element: Element, scope: str, depth: int) -> tuple[Graph, Boundary]:
        limits.NESTING.check(depth)
        wiring, origin = Wiring(element, self._legacy, depth == 0), GraphOrigin(element)
        self.notes += wiring.notes
        inputs, constants, declared, nodes = {}, {}, {}, []
        entrances: dict[str, list[Address]] = defaultdict(list)
        for index, layer in enumerate(wiring.layers):
            kind, reads, gives = xml.kind_of(layer), wiring.reads(layer), wiring.gives(layer)
            if kind in ("input", "parameter", "const") and len(gives) != 1:
                raise MalformedError(layer, f"expected one output port, found {len(gives)}")
            if kind in ("input", "parameter"):
                inputs[gives[0]], origin.inputs[gives[0]] = self._input(layer), layer
                entrances[gives[0]].append(Address(xml.id_of(layer), -1))
            elif kind == "const":
                # Compressed weights stay half precision up to the Convert that widens them.
                widen = self._legacy or wiring.reader_kinds[gives[0]] != {"convert"}
                constants[gives[0]], origin.constants[gives[0]] = self._const(layer, widen), layer
            elif kind == "result":
                if len(reads) != 1:
                    raise MalformedError(layer, f"expected one input port, found {len(reads)}")
                # Unconnected, it is an output that nothing produces, which an edit may leave.
                own = [*xml.names_of(layer, "output_names"), layer.get("name") or "result"][0]
                origin.results.append((reads[0] or unique(own, wiring.taken), layer))
            else:
                node = self._node(layer, reads, gives, f"{scope}{{}}#{index}", depth)
                node, blobs = self._with_blobs(node, layer, wiring.taken)
                nodes.append(node)
                constants.update(blobs)
                is_known = self.vocabulary.spec(node.op) is not None
                for name, port in zip(gives, xml.ports_of(layer, "output"), strict=True):
                    declared[name] = _port_layout(port, typed=not is_known)
        for address, (name, port) in wiring.unconnected.items():
            inputs[name], entrances[name] = _port_layout(port, typed=True), [address]
        graph = Graph(
            by_id(nodes), inputs, (), constants, declared, element.get("name", ""), origin
        )
        exits = self._exits(graph, wiring, depth)
        outputs = [name for name, _ in exits]
        # The order of a file's layers means nothing.
        origin.graph = replace(
            graph,
            nodes=by_id(graph.sorted_nodes()) | dict(graph.nodes),
            outputs=tuple(outputs if depth else dict.fromkeys(outputs)),
        )
        ends = [[address] for _, address in exits]
        return origin.graph, Boundary([entrances[name] for name in inputs], ends, self._legacy)

    def _exits(self, graph: Graph, wiring: Wiring, depth: int) -> list[tuple[str, Address]]:
        if not self._legacy:
            return [(name, Address(xml.id_of(layer), -1)) for name, layer in graph.origin.results]
        if depth:
            ports = exposed_ports(graph.origin.element.getparent())
            return [
                (wiring.names[address], address) for address in ports if address in wiring.names
            ]
        return [
            (name, address)
            for address, name in wiring.names.items()
            if graph.producer(name) and not graph.readers(name)
        ]

    def _input(self, layer: Element) -> Layout:
        port, data = xml.ports_of(layer, "output")[0], xml.data_of(layer)
        dims: tuple[int, ...] | None = xml.dims_of(port)
        if data is not None and "shape" in data.attrib:
            dims = xml.shape_attribute(data)
        named = None if data is None else type_named(data.get("element_type"))
        kind = named or xml.precision_of(port)
        dtype = None if kind is None else kind.computed
        if self._legacy and (kind is None or kind.bits < 32):  # widened on entry
            dtype = np.dtype(np.float32)
        return Layout(dtype, dims and tuple(next(self._symbols) if d < 0 else d for d in dims))

    def _const(self, layer: Element, widen: bool) -> Tensor:
        port, holder = xml.ports_of(layer, "output")[0], xml.data_of(layer)
        shape = xml.dims_of(port)
        if holder is None or "size" not in holder.attrib:
            holder = next(iter([*layer.iterfind("blobs/*"), *xml.blobs_of(layer).values()]), None)
        if holder is None:
            raise MalformedError(layer, "a Const does not say where its contents are")
        if "shape" in holder.attrib:
            shape = xml.shape_attribute(holder) or ()
        return read_constant(self.weights, holder, _element_type(holder, port), shape, widen)

    def _node(
        self, layer: Element, reads: list[str], gives: list[str], pattern: str, depth: int
    ) -> Node:
        data, name = xml.data_of(layer), layer.get("name", "")
        written = {} if data is None else dict(data.attrib)
        key = self._key(layer, written)
        label = name
        if not name or self._labels[name] > 1:
            label = unique(key.type.join(pattern.rsplit("{}", 1)), self._labels)
            self._labels[label] = 1
        spec = self.vocabulary.spec(key)
        attributes = _typed(written, spec)
        if self._legacy:
            attributes |= _typed(implied_attributes(layer, attributes), spec)
        bodies = {
            body.tag: self.graph(body, f"{label}/", depth + 1)
            for body in layer.iterchildren(*BODY_OF_MAP.values())
        }
        for holder in layer.iterchildren(*BODY_OF_MAP):
            if body := bodies.get(BODY_OF_MAP[holder.tag]):
                attributes[holder.tag] = read_entries(holder, body[1])
        subgraphs = {tag: graph for tag, (graph, _) in bodies.items()}
        origin = LayerOrigin(layer, key.type, attributes, tuple(gives))
        wiring, said = (tuple(reads), tuple(gives)), _runtime_info(layer)
        return Node(key, name, label, *wiring, attributes, subgraphs, origin, metadata=said)

    def _key(self, layer: Element, attributes: Mapping[str, str]) -> OpKey:
        if not (op_type := self.vocabulary.spelling(layer.get("type", "").strip())):
            raise MalformedError(layer, "a layer has no type")
        if self._legacy:  # files of any version may spell a window as version 2 does
            old_window = "kernel-x" in attributes and "kernel" not in attributes
            version = 2 if old_window else max(self._version, 3)
        else:
            opset = layer.get("version", "").lower().removeprefix("opset")
            version = int(opset) if opset.isdecimal() and len(opset) < 4 else 0
        return OpKey(self.vocabulary.name, "", op_type, version)

    def _with_blobs(
        self, node: Node, layer: Element, taken: set[str]
    ) -> tuple[Node, dict[str, Tensor]]:
        """Blobs become constants on the inputs that later versions have in their place."""
        spec, inputs, constants = self.vocabulary.spec(node.op), list(node.inputs), {}
        slots = None if spec is None else [port.name for port in spec.inputs]
        for tag, blob in xml.blobs_of(layer).items():
            if slots is not None and tag not in slots:
                continue
            slot = len(inputs) if slots is None else slots.index(tag)
            inputs += [""] * (slot + 1 - len(inputs))
            inputs[slot] = name = unique(f"{node.label}/{tag}", taken)
            taken.add(name)
            kind = _element_type(blob, next(iter(xml.ports_of(layer, "output")), layer))
            count = max(xml.whole_number(blob, "size"), 0) * 8 // kind.bits
            shape = blob_shape(node.type.lower(), tag, count, node.attributes)
            constants[name] = read_constant(self.weights, blob, kind, shape, True)
        return replace(node, inputs=tuple(inputs)) if constants else node, constants


def _runtime_info(layer: Element) -> Mapping[str, str]:
    if (info := layer.find("rt_info")) is None:
        return NO_METADATA
    return {entry.get("name", ""): entry.get("value", "") for entry in info.iterchildren("*")}


def _typed(written: Mapping[str, Any], spec: OpSpec | None) -> dict[str, Any]:
    """What cannot be parsed stays text, and is reported as that node's error."""
    attributes = dict(written)
    for attribute in spec.attributes if spec else ():
        if attribute.name in written:
            with suppress(GraphError):
                attributes[attribute.name] = parse_attribute(attribute, written[attribute.name])
    return attributes


def _element_type(holder: Element, port: Element) -> ElementType:
    named = holder.get("element_type") or holder.get("precision")
    kind = type_named(named) if named else xml.precision_of(port) or type_named("f32")
    if kind is None:
        raise MalformedError(holder, f"constants of the type '{named}' are not supported")
    return kind


def _port_layout(port: Element, typed: bool) -> Layout:
    """Precisions only steer a device, so they count only where nothing else gives the type."""
    kind = (xml.precision_of(port) or type_named("f32")) if typed else None
    shape = tuple(_DYNAMIC if size < 0 else size for size in xml.dims_of(port))
    return Layout(None if kind is None else kind.computed, shape)
