"""The engine primitives in ONNX files: the domain `opscope`, version 1."""

from __future__ import annotations

from opscope.engine.dialects.base import AttributeSpec, Binding, OpSpec, ports
from opscope.engine.dialects.onnx.table import EXTRA_SPECS, binds
from opscope.engine.dialects.onnx.types import dtype_of
from opscope.engine.errors import GraphError
from opscope.engine.graph.layout import Padding
from opscope.engine.graph.memory_format import FORMATS, PLAIN
from opscope.engine.graph.node import Node, OpKey
from opscope.engine.ops import primitives

DOMAIN = "opscope"
_FLOAT32_NUMBER = 1


def _describe(op_type: str, inputs: str, text: str, *attributes: AttributeSpec) -> None:
    key = OpKey("onnx", DOMAIN, op_type, 1)
    EXTRA_SPECS[DOMAIN, op_type] = OpSpec(key, ports(inputs), ports("y"), attributes, text)


_describe(
    "Power",
    "x",
    "Gives (x * scale + shift) ^ power, in the format of x. Honours the dynamic batch limit.",
    AttributeSpec("power", "float", 1.0, help="A negative base with a fractional power gives NaN."),
    AttributeSpec("scale", "float", 1.0),
    AttributeSpec("shift", "float", 0.0),
)
_describe(
    "Fill",
    "dims value",
    "Fills a tensor of the int32 sizes in dims with the float32 or int32 value.",
)
_describe(
    "MutableData",
    "x?",
    "Keeps its contents in a buffer between runs. With no input it gives what the previous run "
    "stored. With one it stores that input and passes it on.",
    AttributeSpec("shape", "ints", help="The buffer's sizes."),
    AttributeSpec("dtype", "int", _FLOAT32_NUMBER, help="A TensorProto type number; 1 is float32."),
    AttributeSpec("filler", "string", "no_fill", False, primitives.FILLERS, "The first contents."),
    AttributeSpec("buffer", "string", help="Nodes that name the same buffer share it."),
)
_describe(
    "WeightsReorder",
    "weights",
    "Pads the output and input channels of oihw weights with zeros, to multiples of the block.",
    AttributeSpec("block", "int", 8, choices=(8, 16)),
)
_describe(
    "Reorder",
    "x",
    "Copies the elements to another memory format, or puts padding around them.",
    AttributeSpec("format", "string", PLAIN, choices=tuple(FORMATS)),
    AttributeSpec("pads_lower", "ints", help="Unused elements before each axis: b, f, y, x."),
    AttributeSpec("pads_upper", "ints", help="Unused elements after each axis: b, f, y, x."),
)


@binds("Power", domain=DOMAIN)
def power(node: Node) -> primitives.Power:
    get = node.attributes.get
    return primitives.Power(float(get("power", 1)), float(get("scale", 1)), float(get("shift", 0)))


@binds("Fill", domain=DOMAIN)
def fill(node: Node) -> primitives.Fill:
    if not any(node.outputs):
        raise GraphError("expected 1 output, found none")
    return primitives.Fill()


@binds("MutableData", domain=DOMAIN)
def mutable_data(node: Node) -> Binding:
    get, inputs = node.attributes.get, [name for name in node.inputs if name]
    shape = None if get("shape") is None else tuple(map(int, node.attributes["shape"]))
    kind = primitives.WriteBuffer if inputs else primitives.ReadBuffer
    buffer = get("buffer") or f"#{node.id}"
    dtype = dtype_of(get("dtype", _FLOAT32_NUMBER))
    return Binding(kind(buffer, shape, dtype, get("filler", "no_fill")), inputs)


@binds("WeightsReorder", domain=DOMAIN)
def weights_reorder(node: Node) -> primitives.WeightsReorder:
    return primitives.WeightsReorder(node.attributes.get("block", 8))


@binds("Reorder", domain=DOMAIN)
def reorder(node: Node) -> primitives.Reorder:
    lower, upper = (
        tuple(map(int, node.attributes.get(f"pads_{s}", ()))) for s in ("lower", "upper")
    )
    return primitives.Reorder(node.attributes.get("format", PLAIN), Padding(lower, upper))
