"""Families of single IR operations. Each function draws a builder of the node, and its inputs.

What a family leaves out is where docs/references.md says that Opscope parts from OpenVINO.
"""

import numpy as np
import openvino as ov
import openvino.opset1 as o1
import openvino.opset16 as o
from openvino.utils.node_factory import NodeFactory

from tests.differential.draws import EDGES

CASES = {}
f32, i32, i64 = np.float32, np.int32, np.int64


def family(function):
    CASES[function.__name__] = function
    return function


def layer(opset, op_type, x, *constants, **attributes):
    def build(parameter):
        inputs = [parameter, *(o.constant(np.asarray(value)) for value in constants)]
        return NodeFactory(f"opset{opset}").create(op_type, inputs, attributes)

    return build, x


@family
def unary(d):
    names = (
        "Abs Negative Sign Floor Ceiling Sqrt Exp Log Erf Sin Cos Atan Sinh Cosh Asinh Relu "
        "Sigmoid Tanh SoftPlus SoftSign HSwish HSigmoid Mish Swish"
    )
    return layer(13, d.choice(names.split()), d.values(d.shape(0, 1, 3), edges=EDGES[:-3]))


@family
def on_integers(d):
    x = d.values(d.shape(0, 1, 3), "i4")
    if d.flag():
        return layer(1, "Clamp", x, min=d.of(-3.5, -1.0, 1.5, -1e30), max=d.of(2.0, 3.5, 1e30))
    names = "Sqrt Exp Log Erf Sin Cos Tan Atan Sinh Cosh Asinh Acosh Tanh Sigmoid Floor Ceiling"
    return layer(13, d.choice(names.split()), np.asarray(abs(x) + 1))


@family
def binary(d):
    names = "Add Subtract Multiply Divide Mod FloorMod Maximum SquaredDifference Less Equal"
    op_type, shape, dtype = d.choice(names.split()), d.shape(0, 2, 4), d.of("f4", "i4", "i8")
    a, b = (d.values(s, dtype, EDGES[:9]) for s in (shape, d.broadcastable(shape)))
    own = {"m_pythondiv": True} if op_type == "Divide" else {}
    return layer(1, op_type, a, np.where(b == 0, 3, b).astype(dtype), **own)


@family
def reduce(d):
    name = d.of("Sum", "Mean", "Max", "Min", "L1", "L2")
    x = d.values(d.shape(1, 2, 4), d.of("f4", "f4", "i4"))
    return layer(4, f"Reduce{name}", x, i64(d.axes(x.ndim, 0)), keep_dims=bool(d.flag()))


@family
def normalisation(d):
    x = d.values([d.of(1, 2), *d.shape(3, low=2)])
    axes = i64(d.of([], [1], [2, 3], [1, 2, 3], [3], [-1]))
    match d.randrange(4):
        case 0:
            mode = d.of("INSIDE_SQRT", "OUTSIDE_SQRT")
            scales = bool(d.flag())
            return layer(6, "MVN", x, axes, eps=0.1, eps_mode=mode, normalize_variance=scales)
        case 1:
            across, scales = bool(d.flag()), bool(d.flag())
            return layer(2, "MVN", x, eps=0.1, across_channels=across, normalize_variance=scales)
        case 2:
            return layer(1, "NormalizeL2", x, axes, eps=0.5, eps_mode=d.of("add", "max"))
    settings = {"alpha": 0.4, "beta": 0.75, "bias": 2.0, "size": d.randint(1, 6)}
    return layer(1, "LRN", x, i64(d.of([1], [2, 3])), **settings)


@family
def fake_quantize(d):
    x = d.values(d.of([9], [80], [1, *d.shape(3)]))
    shape = d.of([], [1, x.shape[1], 1, 1] if x.ndim > 1 else x.shape)
    low, high = d.values(shape), d.values(shape)
    if x.ndim > 1:
        low, high = -abs(low), abs(high)
    outputs = d.values(shape), d.values(shape)
    return layer(1, "FakeQuantize", x, low, high, *outputs, levels=d.of(2, 5, 16, 256))


def _window(d, kernel):
    begin, end = ([d.randrange(size) for size in kernel] for _ in "be")
    mode = d.of("explicit", "explicit", "same_upper", "same_lower", "valid")
    strides = d.sizes(len(kernel), 1, 3)
    return {"strides": strides, "pads_begin": begin, "pads_end": end, "auto_pad": mode}


@family
def pool(d):
    kernel, opset = d.sizes(d.of(1, 2, 2, 3), 1, 3), d.of(1, 8, 14)
    x = d.values([d.of(1, 2), d.of(1, 3, 16), *d.sizes(len(kernel), 3, 8)])
    rounding = d.of("floor", "ceil", *["ceil_torch"] * (opset == 14))
    settings = _window(d, kernel) | {"kernel": kernel, "rounding_type": rounding}
    if d.flag():
        if rounding != "floor":  # the mean of an empty window is not defined
            settings |= {"strides": [d.randint(1, size) for size in kernel]}
            settings |= {"pads_end": [0] * len(kernel)}
        return layer(opset, "AvgPool", x, **settings, **{"exclude-pad": bool(d.flag())})
    if opset > 1:
        settings["dilations"] = [1] * len(kernel)
    build, _ = layer(opset, "MaxPool", x, **settings)
    return lambda x: [build(x).output(0)], x


@family
def convolution(d):
    kernel, groups = d.sizes(d.of(1, 2, 2, 3), 1, 3), d.of(1, 2)
    inputs, outputs = d.of(1, 3, 8), d.of(1, 2, 9)
    x = d.values([1, inputs * groups, *d.sizes(len(kernel), 3, 7)])
    settings = _window(d, kernel) | {"dilations": d.sizes(len(kernel), 1, 2)}
    prefix, leading = ("Group", [groups]) if groups > 1 else ("", [])
    if d.flag():
        weights = d.values([*leading, outputs, inputs, *kernel])
        return layer(1, f"{prefix}Convolution", x, weights, **settings)
    settings["output_padding"] = [d.randrange(stride) for stride in settings["strides"]]
    weights = d.values([*leading, inputs, outputs, *kernel])
    return layer(1, f"{prefix}ConvolutionBackpropData", x, weights, **settings)


@family
def interpolate(d):
    x = d.values([1, d.of(1, 8), *d.sizes(2, 2, d.of(9, 90))])
    mode = d.of("nearest", "linear", "linear_onnx", "cubic", "bilinear_pillow", "bicubic_pillow")
    sizes = i64(d.sizes(2, 1, 12))
    scales = f32(
        [d.of(0.5, 0.75, 1, 1.1, 2, n / old) for n, old in zip(sizes, x.shape[2:], strict=True)]
    )
    by = d.of("sizes", "scales")
    settings = {
        "mode": mode,
        "shape_calculation_mode": by,
        "coordinate_transformation_mode": d.of(
            "half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn",
            "align_corners",
        ),
        "nearest_mode": d.of("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"),
        "cube_coeff": d.of(-0.75, -0.5),
        "antialias": False,
        "pads_begin": [0, 0, d.of(0, 0, 1), 0],
        "pads_end": [0, 0, 0, d.of(0, 0, 2)],
    }  # fmt: skip
    if "pillow" not in mode and d.flag():
        return layer(4, "Interpolate", x, sizes, scales, i64([2, 3]), **settings)
    return layer(11, "Interpolate", x, sizes if by == "sizes" else scales, i64([2, 3]), **settings)


@family
def gather(d):
    x = d.values(d.shape(1, 2, 4), d.of("f4", "i4"))
    axis, opset = d.randrange(x.ndim), d.of(7, 8, 8)
    batch, size = d.randint(0, axis), x.shape[axis]
    bounds = (-2 * size, 2 * size) if opset == 8 and x.ndim > 1 else (0, size)
    indices = d.indices([*x.shape[:batch], *d.shape(0, 1, 2)], *bounds, d.of("i4", "i8"))
    return layer(opset, "Gather", x, indices, i64(axis), batch_dims=batch)


@family
def selection(d):
    x = np.round(d.values(d.shape(0, 1, 3)))
    if not x.ndim or d.flag():
        return layer(3, "NonZero", np.asarray(x), output_type=d.of("i32", "i64"))
    axis, mode = d.axis(x.ndim), d.of("max", "min")
    settings = {"axis": axis, "mode": mode, "sort": d.of("value", "index"), "stable": True}
    return layer(11, "TopK", x, i64(d.randint(1, x.shape[axis])), **settings)


@family
def strided_slice(d):
    x = d.values(d.shape(2, 3, 4, low=2))
    count = d.randint(1, x.ndim)
    begin, end = (i64([d.of(0, 1, -1, -2, *more) for _ in range(count)]) for more in ([], [9, -9]))
    steps = i64([d.of(1, 1, 2, -1) for _ in range(count)])
    masks = [[d.flag() for _ in range(count)] for _ in "be"]
    kinds = d.sample(["", "", "", d.of("new", "shrink"), "ellipsis"], count)
    steps[[kind == "shrink" for kind in kinds]] = 1
    masks += [[int(kind == name) for kind in kinds] for name in ("new", "shrink", "ellipsis")]
    return lambda x: o.strided_slice(x, begin, end, steps, *masks), x


@family
def moving(d):
    x = d.values(d.shape(2, 3, 4, low=3))
    match d.randrange(5):
        case 0:
            mode = d.of("constant", "edge", "reflect", "symmetric")
            pads = (i64(d.sizes(x.ndim, -(mode == "constant"), 2)) for _ in "be")
            return layer(12, "Pad", x, *pads, pad_mode=mode)
        case 1:
            axes = i64(d.axes(x.ndim))
            return layer(7, "Roll", x, d.indices(axes.shape, -12, 12), axes)
        case 2:
            return layer(1, "Tile", x, i64(d.sizes(d.randint(x.ndim, 5), 1, 2)))
        case 3:
            flags = {"exclusive": bool(d.flag()), "reverse": bool(d.flag())}
            return layer(3, "CumSum", x, i64(d.axis(x.ndim)), **flags)
    axis = d.axis(x.ndim)
    return lambda x: o1.one_hot(x, i64(4), f32(2), f32(-1), axis), d.indices(x.shape, 0, 6)


@family
def scatter(d):
    x = d.values(d.shape(1, 2, 3), d.of("f4", "i4"))
    size = x.shape[axis := d.axis(x.ndim)]
    operands = d.indices(x.shape, -size, size), d.values(x.shape, x.dtype), i64(axis)
    settings = {
        "reduction": d.of("sum", "min", "max", *["mean"] * (x.dtype == f32)),
        "use_init_val": bool(d.flag()),
    }
    return layer(12, "ScatterElementsUpdate", x, *operands, **settings)


@family
def attention(d):
    x = d.values([*d.sizes(3, 1, 3), 4])
    k, v = (o.constant(d.values([*x.shape[:2], 5, 4])) for _ in "kv")
    shape = [*d.broadcastable(x.shape[:2]), d.of(1, x.shape[2]), 5]
    allowed = d.values(shape, "?")
    allowed[..., 0] = True
    mask = d.of(None, o.constant(allowed), o.constant(d.values(shape)))
    causal = mask is None and bool(d.flag())
    return lambda x: o.scaled_dot_product_attention(x, k, v, mask, causal=causal), x


def packed_constant(d, name, shape):
    tensor = ov.Tensor(getattr(ov.Type, name), shape)
    raw = tensor.data.view(np.uint8)
    raw[...] = d.indices(raw.shape, *((120, 132) if name == "f8e8m0" else (0, 256)))
    return ov.op.Constant(tensor)


PACKED_TYPES = ("nf4", "u2", "u3", "u4", "i4", "u6", "f4e2m1", "f8e8m0")


@family
def packed_weights(d):
    weights = packed_constant(d, d.choice(PACKED_TYPES), shape := d.shape(1, 2, 3))
    return lambda x: o.add(x, o.convert(weights, "f32")), d.values(shape)
