"""Port maps and back edges: a file's layer ids to the positions that attributes hold, and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opscope.engine.dialects.ir.port_maps import Entry
from opscope.engine.formats.ir.layers import (
    Address,
    MalformedError,
    id_of,
    ports_of,
    whole_number,
)
from opscope.engine.formats.ir.xml_text import Element, set_children

_END_FIELDS = {"input": "to", "output": "from"}
_ID_FIELDS = ("external_port_id", "internal_layer_id", "internal_port_id")


class Boundary(NamedTuple):
    """Where each input and output of a body is.

    That is a Parameter or Result layer. A legacy body has none, so there it is a port.
    """

    inputs: Sequence[Sequence[Address]]
    outputs: Sequence[Sequence[Address]]
    by_port: bool

    def of(self, side: str) -> Sequence[Sequence[Address]]:
        return self.inputs if side == "input" else self.outputs


def _end(item: Element, side: str) -> Address:
    if item.tag == "edge":
        layer, port = (f"{_END_FIELDS[side]}-{part}" for part in ("layer", "port"))
    else:
        layer, port = _ID_FIELDS[1:]
    return Address(whole_number(item, layer), whole_number(item, port) if item.get(port) else -1)


def exposed_ports(layer: Element) -> list[Address]:
    """The ports of a legacy body that are its outputs."""
    items = [*layer.iterfind("port_map/output"), *layer.iterfind("back_edges/edge")]
    return list(dict.fromkeys(_end(item, "output") for item in items))


def read_entries(holder: Element, boundary: Boundary) -> tuple[str, ...]:
    def position(item: Element, side: str) -> int:
        end = _end(item, side)
        for index, addresses in enumerate(boundary.of(side)):
            if any(x == end if boundary.by_port else x.layer == end.layer for x in addresses):
                return index
        raise MalformedError(item, f"layer {end.layer} holds no {side} of the body")

    entries = []
    for item in holder.iterchildren("input", "output", "edge"):
        fields: dict[str, object]
        if item.tag == "edge":
            fields = {"from": position(item, "output"), "to": position(item, "input")}
        else:
            fields = {"external": _slot(holder, item), "internal": position(item, item.tag)}
            fields |= {name: value for name, value in item.items() if name not in _ID_FIELDS}
        entries.append(str(Entry(item.tag, fields)))
    return tuple(entries)


def _external_ids(holder: Element, side: str) -> list[int]:
    ids = [id_of(port) for port in ports_of(holder.getparent(), side)]
    # An If numbers its outputs from 0, whatever their ports' ids are.
    return list(range(len(ids))) if side == "output" and holder.tag != "port_map" else ids


def _slot(holder: Element, item: Element) -> int:
    wanted = whole_number(item, "external_port_id")
    port_ids = [id_of(port) for port in ports_of(holder.getparent(), item.tag)]
    for ids in (_external_ids(holder, item.tag), port_ids):
        if wanted in ids:
            return ids.index(wanted)
    if wanted != -1:
        raise MalformedError(item, f"the layer has no {item.tag} port {wanted}")
    return wanted


def write_entries(holder: Element, entries: Sequence[Entry], boundary: Boundary) -> None:
    def ends(entry: Entry, name: str, side: str) -> Sequence[Address]:
        return boundary.of(side)[entry.position(name, len(boundary.of(side)))]

    wanted: list[tuple[str, Mapping[str, object]]] = []
    for entry in entries:
        if entry.side == "edge":
            source = ends(entry, "from", "output")[0]
            for end in ends(entry, "to", "input"):
                ports = {"from-port": source.port, "to-port": end.port} if boundary.by_port else {}
                wanted.append(
                    ("edge", {"from-layer": source.layer, "to-layer": end.layer, **ports})
                )
            continue
        ids = _external_ids(holder, entry.side)
        outer = -1 if entry.number("external") < 0 else ids[entry.position("external", len(ids))]
        rest = {k: v for k, v in entry.fields.items() if k not in ("external", "internal")}
        for end in ends(entry, "internal", entry.side):
            numbers = (outer, *end) if boundary.by_port else (outer, end.layer)
            wanted.append((entry.side, dict(zip(_ID_FIELDS, numbers, strict=False)) | rest))
    present = {(item.tag, frozenset(item.items())): item for item in holder}
    items = []
    for tag, fields in wanted:
        written = {name: str(value) for name, value in fields.items()}
        item = present.pop((tag, frozenset(written.items())), None)
        items.append(holder.makeelement(tag, written) if item is None else item)
    set_children(holder, items)
