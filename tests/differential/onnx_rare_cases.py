"""Families of the ONNX nodes that fewer models have. Importing them adds them to `CASES`."""

import numpy as np

from tests.differential.draws import EDGES
from tests.differential.onnx_cases import FLOATS, NUMBERS, f32, family, i32, i64, node


@family
def rearranging(d):
    x = d.values([2, 4 * d.of(1, 3), 2 * d.of(1, 2), 4], d.choice(NUMBERS))
    match d.randrange(7):
        case 0:
            return node(d, "DepthToSpace", [x], since=11, blocksize=2, mode=d.of("DCR", "CRD"))
        case 1:
            return node(d, "SpaceToDepth", [x], blocksize=2)
        case 2:
            parts = d.of(1, 2, 3)
            return node(d, "Split", [x], parts, 18, axis=d.axis(4), num_outputs=parts)
        case 3:
            bounds = d.some(start=d.randint(-6, 6), end=d.randint(-6, 6))
            return node(d, "Shape", [x], since=15, **bounds)
        case 4:
            lengths = d.indices([2], 0, x.shape[1] + 1)
            return node(d, "ReverseSequence", [x, lengths], since=10, batch_axis=0, time_axis=1)
        case 5:
            return node(d, "CenterCropPad", [x, i64(d.sizes(2, 1, 7))], since=18, axes=[-1, 1])
    batch = d.flag()
    places = d.indices([2, 3, d.of(1, 2)], -2, 2)
    return node(d, "GatherND", [x, places], since=12, batch_dims=batch)


@family
def counting(d):
    dtype = np.dtype(d.of("f4", "f8", "i4", "i8"))
    steps = (1, 3, -2, *(0.25, -0.75) * (dtype.kind == "f"))
    bounds = d.randint(-5, 5), d.randint(-5, 5), d.choice(steps)
    return node(d, "Range", [np.array(bound, dtype) for bound in bounds], since=11)


@family
def empty_reductions(d):
    x, name = d.values(d.shape(2, 3, low=0)), d.of("Sum", "Max", "Min", "Prod", "L2", "LogSumExp")
    return node(d, f"Reduce{name}", [x, i64(d.axes(x.ndim))], since=18, keepdims=d.flag())


@family
def nonfinite(d):
    names = "Relu Sigmoid Tanh Softplus Sign Round Floor Elu LeakyRelu Erf Exp Selu Max Min"
    op_type, edges = d.choice(names.split()), (np.inf, -np.inf, np.nan, 100.0, -100.0)
    x, y = (d.values([70], d.choice(FLOATS[:2]), edges) for _ in "xy")
    return node(d, op_type, [x, y][: 1 + (op_type in ("Max", "Min"))], since=13)


@family
def other_resizes(d):
    shape, mode = [1, 2, *d.sizes(2, 2, 9)], d.of("linear", "cubic")
    settings = d.some(
        antialias=d.flag(),
        keep_aspect_ratio_policy=d.of("stretch", "not_larger", "not_smaller"),
        coordinate_transformation_mode=d.of("half_pixel", "align_corners", "asymmetric"),
    )
    operands = [d.values(shape), None, None, i64(d.sizes(2, 2, 12))]
    return node(d, "Resize", operands, since=18, mode=mode, axes=d.of([2, 3], [3, 2]), **settings)


@family
def sized_transposes(d):
    kernel, strides, sizes = d.sizes(2, 2, 4), d.sizes(2, 1, 2), d.sizes(2, 2, 5)
    full = [(n - 1) * s + k for n, s, k in zip(sizes, strides, kernel, strict=True)]
    settings = {"strides": strides, "output_shape": [n - d.randrange(3) for n in full]}
    settings |= d.some(auto_pad=d.of("SAME_UPPER", "SAME_LOWER"))
    operands = [d.values([1, 2, *sizes]), d.values([2, 3, *kernel])]
    return node(d, "ConvTranspose", operands, **settings)


@family
def suppression(d):
    boxes, scores = d.positive([2, 12, 4]), d.positive([2, 2, 12])
    settings = [i64([d.of(0, 2, 20)]), f32([d.of(0, 0.3, 1)]), d.of(None, f32([0.8]))]
    operands = [boxes, scores, *settings]
    return node(d, "NonMaxSuppression", operands, since=10, center_point_box=d.flag())


@family
def plain_recurrent(d):
    op_type, gates, count = d.of(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    operands = [d.values(s) for s in ([3, 2, 4], [1, gates * 5, 4], [1, gates * 5, 5])]
    if op_type == "LSTM":
        operands += [None] * 4 + [d.of(None, d.values([1, 15]))]
    settings = d.some(clip=0.5, activations=d.choices(["Sigmoid", "Tanh", "Softsign"], k=count))
    return node(d, op_type, operands, 2, hidden_size=5, **settings)


@family
def integer_products(d):
    (m, k, n), kind = d.sizes(3, 1, 12), d.of("u1", "i1")
    a, b = d.values([m, k], "u1"), d.values([k, n], kind)
    if d.flag():
        zeros = d.of(None, d.values([], "u1")), d.of(None, d.values(d.of([], [n]), kind))
        return node(d, "MatMulInteger", [a, b, *zeros], since=10)
    x = d.of(d.values([m, k], edges=EDGES), d.positive([m]), -d.positive([m]), np.zeros(m, f32))
    return node(d, "DynamicQuantizeLinear", [x], 3, 11)


@family
def block_weights(d):
    bits, block, blocks, width = d.of(2, 4, 8), d.of(16, 32), d.of(1, 3), d.of(1, 5)
    depth = blocks * block - d.of(0, 3)
    codes = d.indices([width, blocks, block * bits // 8], 0, 256, "u1")
    zeros = d.of(None, d.indices([width, -(-blocks * bits // 8)], 0, 256, "u1"))
    operands = [d.values([2, depth]), codes, d.values([width, blocks]) / 64, zeros]
    return node(d, "ms.MatMulNBits", operands, K=depth, N=width, bits=bits, block_size=block)


@family
def embeddings(d):
    dtype, tokens = d.of("f4", "f2"), d.indices([2, 3], 0, 6, "i4")
    words, places, kinds = (d.values([6, 8], dtype) for _ in range(3))
    segments, kinds = d.of((None, None), (d.indices([2, 3], 0, 2, "i4"), kinds))
    mask = d.of(None, i32([[1, 1, 0], [1, 0, 0]]))
    positions = d.of(None, d.indices([d.of(1, 2), 3], 0, 6, "i4"))
    norm = d.values([8], dtype), d.values([8], dtype)
    operands = [tokens, segments, words, places, kinds, *norm, mask, positions]
    return node(d, "ms.EmbedLayerNormalization", operands, d.of(2, 3))


@family
def cached_attention(d):
    batch, length, past, heads = d.sizes(4, 1, 3)
    x, width = d.values([batch, length, 4 * heads]), 4 * heads
    mask = d.of(None, d.indices([batch, past + length], 0, 2, "i4"))
    if mask is not None:
        mask[:, 0] = 1
    settings = {"num_heads": heads, "unidirectional": d.flag()}
    cache = d.values([2, batch, heads, past, 4])
    if d.flag():
        operands = [x, d.values([width, 3 * width]), d.values([3 * width]), mask, cache]
        return node(d, "ms.Attention", operands, 2, **settings)
    operands = [x, d.values(x.shape), d.values(x.shape), None, mask, None, *cache]
    return node(d, "ms.MultiHeadAttention", operands, 3, **settings)
