"""What a legacy layer leaves implied: the shapes of its blobs, and sizes only its ports give."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from opscope.engine.errors import GraphError
from opscope.engine.formats.ir.layers import data_of, dims_of, kind_of, ports_of, precision_of
from opscope.engine.formats.ir.xml_text import Element
from opscope.engine.ops.vision.interpolation import Zoom

_EXACT_IN_HALF = 2048  # float16 holds every whole number up to this
# Attributes that stand for port sizes. They can be edited, and are saved as those sizes.
PORT_ATTRIBUTES = {
    "Split": ("out_sizes",),
    "Slice": ("out_sizes",),
    "Memory": ("shape",),
    "Reshape": ("exact_dim",),
    "Fill": ("shape", "precision"),
}


def implied_attributes(layer: Element, attributes: Mapping[str, Any]) -> dict[str, Any]:
    kind, ports, data = kind_of(layer), ports_of(layer, "output"), data_of(layer)
    if kind == "crop" and data is not None and len(crops := data.findall("crop")):
        names = [name for name in crops[0].attrib if name not in attributes]
        return {name: ",".join(crop.get(name, "") for crop in crops) for name in names}
    if not ports:
        return {}
    shapes = [dims_of(port) for port in ports]
    if kind in ("split", "slice"):
        axis = attributes.get("axis", 1)
        if isinstance(axis, int) and all(-len(shape) <= axis < len(shape) for shape in shapes):
            return {"out_sizes": tuple(shape[axis] for shape in shapes)}
    if kind == "reshape" and not attributes.get("dim") and len(ports_of(layer, "input")) == 1:
        return {"dim": shapes[0]}
    if kind == "reshape" and max(shapes[0], default=0) > _EXACT_IN_HALF:
        is_half = (precision := precision_of(ports[0])) and precision.name == "f16"
        if is_half and len(ports_of(layer, "input")) == 2:
            return {"exact_dim": shapes[0]}
    if kind == "memory":
        return {"shape": shapes[0]}
    if kind == "fill" and (precision := precision_of(ports[0])):
        return {"shape": shapes[0], "precision": precision.precision}
    if kind in ("interp", "resample") and len(shapes[0]) == 4:
        sources = [dims_of(port) for port in ports_of(layer, "input")]
        is_sized = attributes.get("height") and attributes.get("width")
        if len(sources) == 1 and not is_sized and not _zooms(attributes, sources[0], shapes[0]):
            return {"height": shapes[0][2], "width": shapes[0][3]}
    return {}


def _zooms(attributes: Mapping[str, Any], before: tuple[int, ...], after: tuple[int, ...]) -> bool:
    """Whether the factors give the port's sizes. Frameworks round them in different ways."""
    get = attributes.get
    try:
        zoom = Zoom.of(*(get(name, 0) for name in ("factor", "zoom_factor", "shrink_factor")))
        padding = get("pad_beg", 0) + get("pad_end", 0)
        return tuple(zoom.size(size + padding) for size in before[2:]) == after[2:]
    except (GraphError, TypeError):
        return True  # the layer's rule reports it


def blob_shape(kind: str, tag: str, count: int, attributes: Mapping[str, Any]) -> tuple[int, ...]:
    """Flat where the attributes do not fit the count; the layer's rule then says what is wrong."""
    get = attributes.get
    shape: tuple[int, ...] = (-1,)
    try:
        if tag == "weights" and kind.endswith("convolution"):
            kernel = get("kernel") or (attributes["kernel-y"], attributes["kernel-x"])
            shape = (attributes["output"], -1, *kernel)
            if kind == "deconvolution":
                shape = (-1, attributes["output"] // get("group", 1), *kernel)
        elif tag == "weights" and kind in ("fullyconnected", "innerproduct"):
            shape = (attributes["out-size"], -1)
        rest, left_over = divmod(count, -math.prod(shape))
    except (KeyError, TypeError, ZeroDivisionError):
        return (count,)
    fitted = tuple(rest if size == -1 else size for size in shape)
    return (count,) if left_over or min(fitted) < 1 or math.prod(fitted) != count else fitted
