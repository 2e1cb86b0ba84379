"""Families of single ONNX nodes. Each function draws a model and its feeds.

What a family leaves out is where docs/references.md says that Opscope parts from ONNX Runtime.
"""

import numpy as np

from tests.differential.draws import EDGES
from tests.support.single_nodes import single_node

CASES = {}
OPSETS = (7, 9, 10, 11, 12, 13, 17, 18, 19, 21, 22)
FLOATS, NUMBERS = ("f4", "f4", "f2", "f8"), ("f4", "f4", "f2", "f8", "i4", "i8", "u1", "i1")
f32, i32, i64 = np.float32, np.int32, np.int64


def family(function):
    CASES[function.__name__] = function
    return function


def node(d, op_type, operands, outputs=1, since=7, version=None, **attributes):
    version = version or d.choice([opset for opset in OPSETS if opset >= since])
    return single_node(op_type, operands, outputs, version=version, **attributes)


@family
def unary(d):
    names = (
        "Abs Neg Sign Floor Ceil Round Sqrt Reciprocal Exp Log Erf Sin Cos Atan Asin Acos Sinh "
        "Cosh Asinh Acosh Atanh Relu Sigmoid Tanh Softplus Softsign HardSwish Mish IsNaN IsInf"
    )
    x = d.values(d.shape(0, 1, 3), d.choice(NUMBERS), EDGES[:-3])
    return node(d, d.choice(names.split()), [x])


@family
def activation(d):
    op_type, *names = d.of(
        ("LeakyRelu", "alpha"), ("Elu", "alpha"), ("Celu", "alpha"), ("Selu", "alpha", "gamma"),
        ("HardSigmoid", "alpha", "beta"), ("ThresholdedRelu", "alpha"), ("Shrink", "lambd", "bias"),
    )  # fmt: skip
    settings = d.some(**{name: d.of(0.5, 1.0, 2.5, -0.5) for name in names})
    return node(d, op_type, [d.values(d.shape(1, 3), d.choice(FLOATS), EDGES)], **settings)


@family
def clip(d):
    version, dtype = d.choice(OPSETS), d.choice(NUMBERS)
    version = max(version, 12) if dtype == "f2" else version  # before, it computes in float32
    x = d.values(d.shape(0, 1, 3), dtype, (np.inf, -np.inf, np.nan))
    bounds = d.some(min=d.of(0.0, 1.0, 3.0), max=d.of(0.0, 2.0))
    if version < 11:
        return node(d, "Clip", [x], version=version, **bounds)
    given = [np.array(bounds[side], dtype) if side in bounds else None for side in ("min", "max")]
    return node(d, "Clip", [x, *given], version=version)


@family
def binary(d):
    names = "Add Sub Mul Div Mod Pow Min Max Sum Mean PRelu Equal Less GreaterOrEqual"
    op_type, shape, dtype = d.choice(names.split()), d.shape(0, 2, 4), d.choice(NUMBERS)
    a, b = (d.values(s, dtype, EDGES[:9]) for s in (shape, d.broadcastable(shape)))
    if op_type in ("Div", "Mod"):
        b = np.where(b == 0, 3, b).astype(dtype)
    if op_type == "Pow":
        b = d.indices(b.shape, 0, 3, d.of(dtype, "i8", "f4"))
    return node(d, op_type, [a, b], **({"fmod": d.flag()} if op_type == "Mod" else {}))


@family
def cast(d):
    x = d.values(d.shape(0, 2), d.of(*NUMBERS, "?"), EDGES)
    return node(d, "Cast", [x], to=d.of(1, 3, 5, 6, 7, 9, 10, 11))


@family
def reduce(d):
    name = d.of("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    dtype = d.choice(FLOATS if name in ("Prod", "LogSumExp") else NUMBERS)
    x, version = d.values(d.shape(1, 2, 4), dtype), d.choice(OPSETS)
    axes, settings = d.axes(x.ndim, 0), d.some(keepdims=d.flag())
    if version >= (13 if name == "Sum" else 18):
        settings |= d.some(noop_with_empty_axes=d.flag())
        return node(d, f"Reduce{name}", [x, i64(axes)], version=version, **settings)
    return node(d, f"Reduce{name}", [x], version=version, axes=axes or None, **settings)


@family
def ranking(d):
    x = np.round(d.values(d.shape(1, 3), d.choice(NUMBERS)))
    axis = d.axis(x.ndim)
    if d.flag():
        k = i64([d.randint(0, x.shape[axis])])
        return node(d, "TopK", [x, k], 2, 11, axis=axis, **d.some(largest=d.flag()))
    settings = d.some(axis=axis, keepdims=d.flag(), select_last_index=d.flag())
    return node(d, d.of("ArgMax", "ArgMin"), [x], since=12, **settings)


@family
def along_axis(d):
    x = d.values(d.shape(2, 3, 4), d.choice(FLOATS))
    op_type = d.of("Softmax", "LogSoftmax", "Hardmax", "Flatten", "LpNormalization", "CumSum")
    if op_type == "CumSum":
        settings = d.some(exclusive=d.flag(), reverse=d.flag())
        return node(d, op_type, [x, i64(d.axis(x.ndim))], since=11, **settings)
    return node(d, op_type, [x], **d.some(axis=d.axis(x.ndim)))


def _window(d, kernel, pad_modes=("SAME_UPPER", "SAME_LOWER", "VALID")):
    settings = d.some(strides=d.sizes(len(kernel), 1, 3))
    if d.random() < 0.3:
        return settings | {"auto_pad": d.choice(pad_modes)}
    return settings | d.some(pads=[d.randrange(size) for size in kernel * 2])


@family
def pool(d):
    op_type, kernel = d.of("MaxPool", "AveragePool", "LpPool"), d.sizes(d.of(1, 2, 2, 3), 1, 4)
    x = d.values([d.of(1, 2), d.of(1, 3, 16), *d.sizes(len(kernel), 1, 8)])
    settings, version = _window(d, kernel), d.choice(OPSETS)
    if "SAME" in settings.get("auto_pad", ""):
        settings["strides"] = [d.randint(1, size) for size in kernel]
    elif version >= 19:
        settings |= d.some(dilations=d.sizes(len(kernel), 1, 2))
    if version >= (18 if op_type == "LpPool" else 10):
        settings |= d.some(ceil_mode=d.flag())
    own = {"MaxPool": "storage_order", "AveragePool": "count_include_pad", "LpPool": "p"}[op_type]
    settings |= d.some(**{own: d.flag() + (own == "p")})
    outputs = 1 + (op_type == "MaxPool" and d.flag())
    return node(d, op_type, [x], outputs, version=version, kernel_shape=kernel, **settings)


@family
def convolution(d):
    kernel, groups = d.sizes(d.of(1, 2, 2, 3), 1, 3), d.of(1, 1, 2, 8)
    inputs, outputs = d.of(1, 3, 8), d.of(1, 2, 9)
    x = d.values([d.of(1, 2), inputs * groups, *d.sizes(len(kernel), 1, 7)])
    settings = _window(d, kernel) | {"group": groups}
    if "auto_pad" not in settings:
        settings |= d.some(dilations=d.sizes(len(kernel), 1, 2))
    bias = d.of(None, d.values([outputs * groups]))
    if d.flag():
        return node(d, "Conv", [x, d.values([outputs * groups, inputs, *kernel]), bias], **settings)
    strides = settings["strides"] = settings.get("strides", [1] * len(kernel))
    if "auto_pad" in settings:
        strides[:] = map(min, strides, kernel)
    settings |= d.some(output_padding=[d.randrange(stride) for stride in strides])
    weights = d.values([inputs * groups, outputs, *kernel])
    return node(d, "ConvTranspose", [x, weights, bias], since=11, **settings)


@family
def resize(d):
    x, mode = d.values([1, d.of(1, 8), *d.sizes(2, 1, 9)]), d.of("nearest", "linear", "cubic")
    scales = f32([1, 1, *(d.of(0.5, 0.6, 1, 1.1, 1.5, 2, 3) for _ in "hw")])
    if d.random() < 0.2:
        op_type, version = d.of(("Upsample", 9), ("Resize", 10))
        return node(d, op_type, [x, scales], version=version, mode=mode)
    settings = d.some(
        coordinate_transformation_mode=d.of(
            "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric",
            "half_pixel_symmetric", "tf_crop_and_resize",
        ),
        nearest_mode=d.of("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    )  # fmt: skip
    if mode == "cubic":
        settings |= d.some(cubic_coeff_a=-0.5, exclude_outside=d.flag())
    target = d.of([scales], [None, i64([*x.shape[:2], *d.sizes(2, 1, 12)])])
    region = f32([0, 0, 0.125, 0.25, 1, 1, 0.75, 1.25])
    if settings.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        target = [None, i64([*x.shape[:2], *(size + d.of(1, 4) for size in x.shape[2:])])]
    return node(d, "Resize", [x, region, *target], since=19, mode=mode, **settings)


@family
def normalisation(d):
    dtype = d.choice(FLOATS)
    x = d.values([d.of(1, 2), d.of(2, 4, 16), *d.shape(1, 2, low=2)], dtype)
    each, epsilon = (lambda t=dtype: d.positive(x.shape[1:2], t)), d.some(epsilon=0.1)
    match d.randrange(6):
        case 0:
            return node(d, "BatchNormalization", [x, each(), each(), each(), each()], **epsilon)
        case 1:
            wide = d.of(dtype, "f4")
            operands = [x, each(), each(), each(wide), each(wide)]
            return node(d, "BatchNormalization", operands, 3, 15, training_mode=1, **epsilon)
        case 2:
            return node(d, "InstanceNormalization", [x, each(), each()], **epsilon)
        case 3:
            return node(d, "LRN", [x], size=d.of(1, 3, 5), **d.some(alpha=0.5, beta=0.6, bias=2.0))
        case 4:
            return node(d, "MeanVarianceNormalization", [x], since=9, axes=[0, 2])
    gain = d.values(x.shape[(axis := d.axis(x.ndim)) :], dtype)
    op_type, outputs = d.of(("LayerNormalization", 3), ("SimplifiedLayerNormalization", 2))
    return node(d, op_type, [x, gain], d.randint(1, outputs), 17, axis=axis, epsilon=0.1)


@family
def skip_norm(d):
    shape, dtype = [*d.sizes(2), d.of(4, 32)], d.of("f2", "f4")
    x, skip = d.values(shape, dtype), d.values(d.of(shape, shape[1:], [1, *shape[1:]]), dtype)
    op_type, count = d.of(("SkipLayer", 3), ("SkipSimplifiedLayer", 2))
    rows = [d.values(shape[-1:], dtype) for _ in range(d.randint(1, count))]
    return node(d, f"ms.{op_type}Normalization", [x, skip, *rows], d.of(1, 4))


@family
def product(d):
    (m, k, n), dtype = d.sizes(3, 1, d.of(3, 20)), d.of("f4", "f8", "f2")
    if d.flag():
        batch = d.shape(0, 1, 2)
        a, b = d.of([k], [*batch, m, k]), d.of([k], [*d.broadcastable(batch), k, n])
        return node(d, "MatMul", [d.values(a, dtype), d.values(b, dtype)])
    turns = {"transA": d.flag(), "transB": d.flag()}
    shapes = [m, k][:: 1 - 2 * turns["transA"]], [k, n][:: 1 - 2 * turns["transB"]]
    operands = [d.values(shape, dtype) for shape in (*shapes, d.broadcastable([m, n]))]
    return node(d, "Gemm", operands, **turns, **d.some(alpha=0.5, beta=d.of(0.0, 2.0)))


@family
def cutting(d):
    x, version = d.values(d.shape(1, 2, 3), d.choice(NUMBERS)), d.choice(OPSETS)
    axes = [axis % x.ndim if version < 11 else axis for axis in d.axes(x.ndim)]
    starts, ends = ([d.of(0, 1, 2, -1, -3, 99, -99) for _ in axes] for _ in "se")
    if version < 10:
        return node(d, "Slice", [x], version=version, starts=starts, ends=ends, axes=axes)
    steps = [d.of(1, 2, -1, -2) for _ in axes]
    return node(d, "Slice", [x, *map(i64, (starts, ends, axes, steps))], version=version)


@family
def padding(d):
    x, version = d.values(d.shape(1, 2, 4, low=3), d.choice(NUMBERS)), d.choice(OPSETS)
    mode = d.of("constant", "edge", "reflect", *["wrap"] * (version >= 19))
    pads = d.sizes(2 * x.ndim, -(mode == "constant"), 2)
    if version < 11:
        return node(d, "Pad", [x], version=version, pads=pads, mode=mode, **d.some(value=1.5))
    return node(d, "Pad", [x, i64(pads), d.values([], x.dtype)], version=version, mode=mode)


@family
def indexing(d):
    x = d.values(d.shape(1, 2, 3), d.choice(NUMBERS))
    size = x.shape[axis := d.axis(x.ndim)]
    match d.randrange(7):
        case 0:
            return node(d, "Gather", [x, d.indices(d.shape(0, 1, 2), -size, size)], axis=axis)
        case 1:
            places = d.indices(x.shape, -size, size, d.of("i4", "i8"))
            return node(d, "GatherElements", [x, places], since=11, axis=axis)
        case 2:
            operands = [x, d.indices(x.shape, -size, size), d.values(x.shape, x.dtype)]
            reduction = d.of("add", "min", "max")
            return node(d, "ScatterElements", operands, since=18, axis=axis, reduction=reduction)
        case 3:
            operands = [d.indices(x.shape, -6, 6), i64(4), f32([2, 5])]
            return node(d, "OneHot", operands, since=11, axis=axis)
        case 4:
            return node(d, "Trilu", [x, i64(d.randint(-4, 4))], since=14, upper=d.flag())
        case 5:
            return node(d, "Compress", [x, d.values([size], "?")], since=11, **d.some(axis=axis))
    return node(d, "Unique", [np.round(x) + 0], 4, 11, sorted=d.flag(), **d.some(axis=axis))


@family
def quantise(d):
    x, dtype = d.values(d.shape(2, 3), edges=(*EDGES, 1e3, -1e3)), d.of("u1", "i1", "i2", "u2")
    shape = d.of([], [x.shape[axis := d.axis(x.ndim)]])
    scale, zero = np.full(shape, d.of(1, 0.5, 0.125), f32), d.values(shape, dtype)
    if d.flag():
        return node(d, "QuantizeLinear", [x, scale, zero], since=13, axis=axis)
    return node(d, "DequantizeLinear", [d.values(x.shape, dtype), scale, zero], since=13, axis=axis)


@family
def recurrent(d):
    (op_type, gates), (steps, batch, width, hidden) = d.of(("LSTM", 4), ("GRU", 3)), d.sizes(4)
    ways = 1 + ((direction := d.of("forward", "reverse", "bidirectional")) == "bidirectional")
    weights = [d.values([ways, gates * hidden, size]) for size in (width, hidden)]
    others = [d.values([ways, 2 * gates * hidden]), d.indices([batch], 1, steps + 1, "i4")]
    others += [d.values([ways, batch, hidden]) for _ in range(gates - 2)]
    own = {"input_forget" if gates == 4 else "linear_before_reset": d.flag()}
    operands = [d.values([steps, batch, width]), *weights, *(d.of(x, None) for x in others)]
    settings = {"direction": direction, "hidden_size": hidden, **d.some(**own)}
    return node(d, op_type, operands, gates - 1, **settings)


@family
def sampling(d):
    x = d.values([2, 3, *d.sizes(2, 2, 7)])
    if d.flag():
        settings = d.some(
            mode=d.of("linear", "nearest", "cubic"),
            padding_mode=d.of("zeros", "border", "reflection"),
            align_corners=d.flag(),
        )
        return node(d, "GridSample", [x, d.values([2, 3, 4, 2])], since=20, **settings)
    regions = np.sort(3 * d.positive([3, 2, 2]), 1).reshape(3, 4)
    settings = d.some(output_height=2, output_width=3, sampling_ratio=2, spatial_scale=0.5)
    return node(d, "RoiAlign", [x, regions, i64([0, 1, 1])], since=10, **settings)


@family
def fused_attention(d):
    batch, length, heads = d.sizes(3, 1, 3)
    width, shape = 4 * heads, d.of([batch], [batch, length], [batch, length, length])
    mask = d.indices(shape, 1, length + 1 if len(shape) == 1 else 2, "i4")
    if mask.ndim > 1:
        mask[..., 1:] = d.indices(mask[..., 1:].shape, 0, 2)
    bias = d.of(None, d.values([d.of(1, batch), d.of(1, heads), length, length]))
    settings = {"num_heads": heads, **d.some(unidirectional=d.flag(), scale=0.3)}
    x, shift = d.values([batch, length, width]), d.values([3 * width])
    if d.flag():
        operands = [x, d.values(x.shape), d.values(x.shape), shift, d.of(None, mask), bias]
        return node(d, "ms.MultiHeadAttention", operands, **settings)
    mask = d.of(None, mask, d.indices([d.of(1, batch), 1], 0, 2, "i4"))
    operands = [x, d.values([width, 3 * width]), shift, mask, None, bias]
    return node(d, "ms.Attention", operands, **settings)


@family
def standard_attention(d):
    (batch, queries, keys, heads), dtype = d.sizes(4, 1, 3), d.of("f4", "f2")
    q = d.values([batch, heads * d.of(1, 2), queries, 4], dtype)
    k, v = (d.values([batch, heads, keys, 4], dtype) for _ in "kv")
    shape = [*d.broadcastable(q.shape[:2]), d.of(1, queries), keys]
    allowed = d.values(shape, "?")
    allowed[..., 0] = True
    mask = d.of(None, allowed, d.values(shape, dtype))
    settings = d.some(is_causal=d.flag(), scale=0.3, softcap=d.of(0.0, 2.0))
    return node(d, "Attention", [q, k, v, mask], version=23, **settings)


def _turns(d, pairs):
    angles = d.values([16, pairs])
    return [np.cos(angles), np.sin(angles)]


@family
def grouped_attention(d):
    batch, length, past = d.of((2, 3, 0), (1, 4, 0), (1, 1, 0), (2, 1, 3), (1, 3, 2))
    heads, groups, total = d.of(1, 2), d.of(1, 2), past + length
    parts = [d.values([batch, length, 16 * n]) for n in (heads * groups, heads, heads)]
    cache = [d.values([batch, heads, past, 16]) if past else None for _ in "kv"]
    operands = [*parts, *cache, np.full(batch, total - 1, i32), i32(total)]
    settings = d.some(scale=0.2, softcap=2.0, local_window_size=d.of(1, 2), smooth_softmax=d.flag())
    if d.flag():
        operands += [*_turns(d, 8), d.of(None, d.indices([batch, length], 0, 8))]
        settings |= {"do_rotary": 1, "rotary_interleaved": d.flag()}
    settings |= {"num_heads": heads * groups, "kv_num_heads": heads}
    return node(d, "ms.GroupQueryAttention", operands, 3, **settings)


@family
def rotary(d):
    batch, length, heads = d.sizes(3, 1, 3)
    x = d.values(d.of([batch, length, heads * 8], [batch, heads, length, 8]))
    positions = d.indices(d.of([1], [batch, length]), 0, 8)
    pairs, settings = d.of((4, {}), (2, {"rotary_embedding_dim": 4, "num_heads": heads}))
    operands = [x, positions, *_turns(d, pairs)]
    return node(d, "ms.RotaryEmbedding", operands, interleaved=d.flag(), **settings)


@family
def tokenizer(d):
    shape = d.shape(1, 2)
    texts = ["".join(d.choices("aab c,é1", k=d.randrange(9))) for _ in range(np.prod(shape))]
    rule = d.of(
        {"tokenexp": d.of("[a-zA-Z0-9_]+", r"\b\w\w+\b", "a|ab|aab", ".", "b*")},
        {"separators": d.of([" "], [" ", ","], [""], [r"\s+", "a|ab"])},
    )
    settings = {"mark": d.flag(), "mincharnum": d.of(1, 1, 2), "pad_value": "#", **rule}
    return node(d, "ms.Tokenizer", [np.array(texts, object).reshape(shape)], **settings)
