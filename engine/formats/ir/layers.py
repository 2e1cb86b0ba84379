"""The parts of a `<layer>` element, for the reader and the writer."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opscope.engine import limits
from opscope.engine.dialects.ir.element_types import ElementType, type_named
from opscope.engine.errors import OpscopeError
from opscope.engine.formats.ir.xml_text import Element
from opscope.engine.graph.graph import Graph

FIRST_MODERN_VERSION = 10
EDGE_FIELDS = ("from-layer", "from-port", "to-layer", "to-port")
_OLD_DATA_TAGS = (
    "fc", "fc_data", "lrn", "norm", "norm_data", "elementwise", "elementwise_data", "batch_norm",
    "batch_norm_data", "crop-data",
)  # fmt: skip


class MalformedError(OpscopeError):
    """The XML is well formed, but is no valid IR."""

    def __init__(self, element: Element, cause: str) -> None:
        super().__init__(f"line {element.sourceline}: {cause}")


class Address(NamedTuple):
    layer: int
    port: int


class LayerOrigin(NamedTuple):
    """A node as it was read, against which the writer finds what has changed."""

    element: Element
    type: str
    attributes: Mapping[str, Any]
    outputs: tuple[str, ...]


@dataclass(eq=False)
class GraphOrigin:
    """The layers behind a graph's inputs, constants and outputs, and the graph as it was read."""

    element: Element
    inputs: dict[str, Element] = field(default_factory=dict)
    constants: dict[str, Element] = field(default_factory=dict)
    results: list[tuple[str, Element]] = field(default_factory=list)
    graph: Graph = field(default_factory=Graph)


def whole_number(element: Element, name: str) -> int:
    written = element.get(name)
    try:
        return int(written)
    except (TypeError, ValueError):
        found = "none" if written is None else f"'{written}'"
        message = f"expected a whole number as '{name}' of <{element.tag}>, found {found}"
        raise MalformedError(element, message) from None


def id_of(element: Element) -> int:
    return whole_number(element, "id")


def kind_of(layer: Element) -> str:
    return layer.get("type", "").strip().lower()


def ports_of(layer: Element, side: str) -> list[Element]:
    """In slot order."""
    return sorted(layer.iterfind(f"{side}/port"), key=id_of)


def edge_ends(edge: Element) -> tuple[Address, Address]:
    numbers = [whole_number(edge, name) for name in EDGE_FIELDS]
    return Address(*numbers[:2]), Address(*numbers[2:])


def dims_of(port: Element) -> tuple[int, ...]:
    return parse_dims([dim.text or "" for dim in port.iterfind("dim")], port)


def parse_dims(words: list[str], element: Element) -> tuple[int, ...]:
    """A dynamic size, bounded or not, is -1."""
    limits.RANK.check(len(words), f"the tensor on line {element.sourceline}")
    dims = []
    for word in map(str.strip, words):
        if re.fullmatch(r"[0-9]{1,18}", word):
            dims.append(int(word))
        elif re.fullmatch(r"-1|\?|\d*\.\.\d*", word):
            dims.append(-1)
        else:
            raise MalformedError(element, f"expected a size, found '{word}'")
    return tuple(dims)


def shape_attribute(data: Element) -> tuple[int, ...] | None:
    """None if even the rank is dynamic."""
    written = data.get("shape").strip("[] ")
    return None if written == "..." else parse_dims(written.split(",") if written else [], data)


def data_of(layer: Element) -> Element | None:
    """The child that holds the layer's attributes."""
    kind = kind_of(layer)
    tags = ("data", f"{kind}_data", kind, *_OLD_DATA_TAGS)
    return next((x for x in layer if x.tag in tags and x.tag not in ("input", "output")), None)


def blobs_of(layer: Element) -> dict[str, Element]:
    found = [*layer.iterchildren("weights", "biases"), *layer.iterfind("blobs/*")]
    return {blob.tag: blob for blob in found if whole_number(blob, "size")}


def precision_of(element: Element) -> ElementType | None:
    """A port's or a blob's own precision, else its layer's, else the network's."""
    holders = (element, *element.iterancestors())
    return next(filter(None, (type_named(holder.get("precision")) for holder in holders)), None)


def names_of(element: Element, attribute: str = "names") -> list[str]:
    written = element.get(attribute, "")
    return [name.replace("\\,", ",") for name in re.split(r"(?<!\\),", written) if name]


def names_text(names: list[str]) -> str:
    return ",".join(name.replace(",", "\\,") for name in names)


def default_name(layer_name: str, slot: int, count: int) -> str:
    """The name of an output that has none of its own."""
    return layer_name if count == 1 else f"{layer_name}.{slot}"
