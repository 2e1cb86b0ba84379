"""Brings single elements up to date, and leaves those that already are untouched."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from opscope.engine.dialects.attribute_text import attribute_text
from opscope.engine.dialects.base import OpSpec
from opscope.engine.dialects.ir.element_types import type_named
from opscope.engine.dialects.ir.port_maps import BODY_OF_MAP
from opscope.engine.errors import UnsupportedError
from opscope.engine.formats.ir import layers as xml
from opscope.engine.formats.ir.layers import Address, LayerOrigin
from opscope.engine.formats.ir.legacy_layers import PORT_ATTRIBUTES
from opscope.engine.formats.ir.weights import Span
from opscope.engine.formats.ir.xml_text import Element, child, set_attributes, set_children
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import Node

_BLOBS = ("weights", "biases")


def layer_of(port: Element) -> Element:
    return port.getparent().getparent()


def address_of(port: Element) -> Address:
    return Address(xml.id_of(layer_of(port)), xml.id_of(port))


def trimmed(names: Sequence[str]) -> Sequence[str]:
    """Without the inputs that are left out at the end."""
    return names[: max((slot + 1 for slot, name in enumerate(names) if name), default=0)]


def resize_ports(layer: Element, side: str, count: int) -> list[Element]:
    ports = xml.ports_of(layer, side)
    if len(ports) != count:
        ports = ports[:count] + [
            layer.makeelement("port", id="0") for _ in range(len(ports), count)
        ]
        outputs = layer.find("output")
        set_children(child(layer, side, None if outputs is None else layer.index(outputs)), ports)
        other = xml.ports_of(layer, "output" if side == "input" else "input")
        for number, port in enumerate(ports + other if side == "input" else other + ports):
            port.set("id", str(number))
    return ports


def write_dims(port: Element, dims: Sequence[int]) -> None:
    if tuple(dims) != xml.dims_of(port):
        elements = port.findall("dim")[: len(dims)]
        elements += [port.makeelement("dim") for _ in range(len(elements), len(dims))]
        for element, size in zip(elements, dims, strict=True):
            element.text = str(size)
        set_children(port, elements + [x for x in port if x.tag != "dim"])


def update_dims(port: Element, layout: Layout, exactly: bool) -> None:
    """Unless `exactly`, a size that either side leaves open is not changed."""
    if layout.shape is None:
        return
    dims, held = [size if isinstance(size, int) else -1 for size in layout.shape], xml.dims_of(port)
    if not exactly and len(held) == len(dims):
        dims = [old if min(old, new) < 0 else new for old, new in zip(held, dims, strict=True)]
    write_dims(port, dims)


def write_input_shape(port: Element, name: str, layout: Layout, legacy: bool) -> None:
    sizes = [size if isinstance(size, int) else "?" for size in layout.shape or ()]
    if legacy and (layout.shape is None or "?" in sizes):
        raise UnsupportedError(f"the input '{name}' is {layout}, and legacy IR needs fixed sizes")
    write_dims(port, [size if isinstance(size, int) else -1 for size in sizes])
    if not legacy:
        written = "..." if layout.shape is None else attribute_text(sizes)
        child(layer_of(port), "data", 0).set("shape", written)


def write_attributes(
    layer: Element, node: Node, origin: LayerOrigin | None, spec: OpSpec | None, legacy: bool
) -> None:
    """Defaults are spelled out, because a runtime's own may differ."""
    before = origin.attributes if origin else {}
    defaults = {a.name: a.default for a in spec.attributes} if spec else {}
    skipped = {*BODY_OF_MAP, *(PORT_ATTRIBUTES.get(node.type, ()) if legacy else ())}
    changes = {}
    for name in dict.fromkeys([*before, *node.attributes, *(() if origin else defaults)]):
        value = node.attributes.get(name, defaults.get(name))
        if name not in skipped and attribute_text(value) != attribute_text(before.get(name)):
            is_absent = value is None or (value == () and name not in node.attributes)
            changes[name] = None if is_absent else attribute_text(value)
    if changes:
        data = xml.data_of(layer)
        set_attributes(child(layer, "data", 0) if data is None else data, changes)


def write_constant(port: Element, span: Span, shape: tuple[int, ...], legacy: bool) -> None:
    layer = layer_of(port)
    write_dims(port, shape)
    if legacy:
        holder = next(iter(xml.blobs_of(layer).values()), None)
        holder = child(child(layer, "blobs"), "custom") if holder is None else holder
        set_attributes(holder, {"precision": holder.get("precision") and span.type.precision})
    else:
        holder = child(layer, "data", 0)
        holder.set("element_type", span.type.name)
        if "shape" not in holder.attrib or xml.shape_attribute(holder) != shape:
            holder.set("shape", attribute_text(shape))
    set_attributes(holder, {"offset": span.offset, "size": span.size})


def port_inputs(node: Node, spec: OpSpec | None, is_blob: Callable[[str], bool]) -> Sequence[str]:
    """The inputs of a legacy layer that need a port. The constants after them are its blobs."""
    count = len(node.inputs)
    if spec is not None:
        first = next((i for i, port in enumerate(spec.inputs) if port.name in _BLOBS), count)
    else:
        first = count - len(xml.blobs_of(node.origin.element)) if node.origin else count
    while count > max(first, 0) and (not node.inputs[count - 1] or is_blob(node.inputs[count - 1])):
        count -= 1
    return node.inputs[:count]


def write_blobs(layer: Element, spec: OpSpec | None, spans: Mapping[int, Span]) -> None:
    """`spans` is keyed by input slot."""
    present = xml.blobs_of(layer)
    tags = [spec.inputs[slot].name for slot in spans] if spec else list(present)
    for tag, span in zip(tags, spans.values(), strict=False):
        blob = present.pop(tag, None)
        blob = child(child(layer, "blobs"), tag) if blob is None else blob
        set_attributes(blob, {"offset": span.offset, "size": span.size})
        if (xml.precision_of(blob) or type_named("f32")) != span.type:
            blob.set("precision", span.type.precision)
    for tag in present.keys() & _BLOBS:
        present[tag].getparent().remove(present[tag])


def write_edges(graph: Element, edges: Sequence[tuple[Address, Address]]) -> None:
    if not edges and graph.find("edges") is None:
        return
    holder, missing = child(graph, "edges"), dict.fromkeys(edges)
    kept = [edge for edge in holder.iterfind("edge") if missing.pop(xml.edge_ends(edge), 0) is None]
    for source, target in missing:
        numbers = map(str, (*source, *target))
        kept.append(holder.makeelement("edge", dict(zip(xml.EDGE_FIELDS, numbers, strict=True))))
    set_children(holder, kept)
