"""The `<pre-process>` element, which becomes a node between an input and its readers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opscope.engine.dialects.ir.element_types import type_named
from opscope.engine.dialects.vocabulary import Layer
from opscope.engine.formats.files.weights_file import WeightsFile
from opscope.engine.formats.ir.layers import LayerOrigin, MalformedError, precision_of
from opscope.engine.formats.ir.weights import Span, read_constant
from opscope.engine.formats.ir.xml_text import Element, child, set_attributes, set_children
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.node import Node, OpKey

PRE_PROCESS = "PreProcess"


def with_preprocessing(graph: Graph, element: Element, key: OpKey, file: WeightsFile) -> Graph:
    channels = element.findall("channel")
    if not channels:
        return graph
    reference = element.get("reference-layer-name")
    layers = graph.origin.inputs.items()
    named = [name for name, layer in layers if layer.get("name") == reference or not reference]
    if not named:
        raise MalformedError(element, f"<pre-process> refers to '{reference}', which is no input")
    name, label = named[0], f"{named[0]}/pre-process"
    shape = graph.inputs[name].shape or ()
    plane = tuple(size for size in shape[2:] if isinstance(size, int))
    kind = type_named(element.get("mean-precision")) or precision_of(graph.origin.inputs[name])
    images = {
        f"{name}/mean.{index}": read_constant(file, mean, kind, plane, True)
        for index, mean in enumerate(element.iterfind("channel/mean[@size]"))
        if kind
    }
    attributes = {
        tag: tuple(_value(channel.find(tag), neutral) for channel in channels)
        for tag, neutral in (("mean", 0.0), ("scale", 1.0))
    }
    origin = LayerOrigin(element, PRE_PROCESS, attributes, (label,))
    first = Node(key, label, label, (name, *images), (label,), attributes, origin=origin)
    rest = [
        replace(node, inputs=tuple(label if x == name else x for x in node.inputs))
        for node in graph.nodes.values()
    ]
    return replace(graph, nodes=by_id([first, *rest]), constants={**graph.constants, **images})


def _value(element: Element | None, neutral: float) -> float:
    written = neutral if element is None else element.get("value", neutral)
    try:
        return float(written)
    except ValueError:
        raise MalformedError(element, f"expected a number, found '{written}'") from None


def write_preprocessing(element: Element, layer: Layer, place: Callable[[str], Span]) -> None:
    images = [place(name) for name in layer.inputs[1:] if name]
    count = max(len(layer["mean"]), len(layer["scale"]), len(images))
    means, scales = (
        np.resize(layer[tag] or neutral, count) for tag, neutral in (("mean", 0), ("scale", 1))
    )
    channels = element.findall("channel")[:count]
    channels += [element.makeelement("channel", id=str(i)) for i in range(len(channels), count)]
    set_children(element, channels)
    for index, channel in enumerate(channels):
        for tag, value, neutral in (("mean", means[index], 0), ("scale", scales[index], 1)):
            if _value(channel.find(tag), neutral) != value:
                child(channel, tag).set("value", str(value))
        if index < len(images):
            span = images[index]
            set_attributes(child(channel, "mean"), {"offset": span.offset, "size": span.size})
            element.set("mean-precision", span.type.precision)
