"""Turns the edges between a graph's ports into tensor names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container

from opscope.engine.formats.ir import layers as xml
from opscope.engine.formats.ir.layers import Address, MalformedError
from opscope.engine.formats.ir.xml_text import Element


def unique(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "'"
    return name


class Wiring:
    """`names` has each output port's tensor. In legacy IR an `unconnected` port is an input."""

    def __init__(self, graph: Element, legacy: bool, is_main: bool) -> None:
        if graph.find("layers") is None:
            raise MalformedError(graph, f"<{graph.tag}> holds no <layers>")
        self.layers = graph.findall("layers/layer")
        self.notes: list[str] = []
        self._by_id: dict[int, Element] = {}
        for layer in self.layers:
            if self._by_id.setdefault(xml.id_of(layer), layer) is not layer:
                raise MalformedError(layer, f"two layers have the id {xml.id_of(layer)}")
        self._inputs, self._outputs = self._ports("input"), self._ports("output")
        self._sources: dict[Address, Address] = {}
        for edge in graph.iterfind("edges/edge"):
            self._connect(edge, legacy)
        self.taken: set[str] = set()
        self.names = self._name_outputs(self._result_names() if is_main else {})
        self.unconnected: dict[Address, tuple[str, Element]] = {}
        self.reader_kinds: dict[str, set[str]] = defaultdict(set)
        for target, port in self._inputs.items():
            layer = self._by_id[target.layer]
            if target in self._sources:
                self.reader_kinds[self.names[self._sources[target]]].add(xml.kind_of(layer))
            elif legacy:
                name = self._claim(f"{layer.get('name', '')}.in{target.port}", target)
                self.unconnected[target] = name, port

    def gives(self, layer: Element) -> list[str]:
        return [self.names[address] for address in _addresses(layer, "output")]

    def reads(self, layer: Element) -> list[str]:
        return [
            self.names[self._sources[target]]
            if target in self._sources
            else self.unconnected.get(target, ("",))[0]
            for target in _addresses(layer, "input")
        ]

    def _ports(self, side: str) -> dict[Address, Element]:
        ports: dict[Address, Element] = {}
        for layer_id, layer in self._by_id.items():
            for port in xml.ports_of(layer, side):
                if ports.setdefault(Address(layer_id, xml.id_of(port)), port) is not port:
                    raise MalformedError(port, f"two {side} ports have the id {xml.id_of(port)}")
        return ports

    def _connect(self, edge: Element, legacy: bool) -> None:
        source, target = xml.edge_ends(edge)
        for end, ports, side in (
            (source, self._outputs, "output"),
            (target, self._inputs, "input"),
        ):
            if end not in ports:
                message = f"an edge names {side} port {end.port} of layer {end.layer}"
                raise MalformedError(edge, f"{message}, which does not exist")
        if self._sources.setdefault(target, source) != source:
            raise MalformedError(
                edge, f"two edges end at port {target.port} of layer {target.layer}"
            )
        if legacy and xml.dims_of(self._outputs[source]) != xml.dims_of(self._inputs[target]):
            ends = (self._by_id[end.layer].get("name") for end in (source, target))
            self.notes.append("the ports that join '{}' to '{}' differ in size".format(*ends))

    def _result_names(self) -> dict[Address, list[str]]:
        """Of a port's several names, a Result may say which its output goes by."""
        return {
            source: xml.names_of(self._by_id[target.layer], "output_names")
            for target, source in self._sources.items()
            if xml.kind_of(self._by_id[source.layer]) != "parameter"
            and self._by_id[target.layer].get("output_names")
        }

    def _name_outputs(self, preferred: dict[Address, list[str]]) -> dict[Address, str]:
        names = dict.fromkeys(self._outputs, "")
        for address, port in self._outputs.items():
            if own := preferred.get(address) or xml.names_of(port):
                names[address] = self._claim(own[0], address)
        # Where layers share a name, the network's inputs and outputs keep it.
        read = {
            source.layer
            for target, source in self._sources.items()
            if xml.kind_of(self._by_id[target.layer]) != "result"
        }
        inner = {i for i in read if xml.kind_of(self._by_id[i]) not in ("input", "parameter")}
        for layer in sorted(self.layers, key=lambda layer: xml.id_of(layer) in inner):
            addresses = _addresses(layer, "output")
            for slot, address in enumerate(addresses):
                name = xml.default_name(layer.get("name", ""), slot, len(addresses))
                names[address] = names[address] or self._claim(name, address)
        return names

    def _claim(self, name: str, address: Address) -> str:
        if not name or name in self.taken:
            name = unique(f"{name}#{address.layer}", self.taken)
        self.taken.add(name)
        return name


def _addresses(layer: Element, side: str) -> list[Address]:
    return [Address(xml.id_of(layer), xml.id_of(port)) for port in xml.ports_of(layer, side)]
