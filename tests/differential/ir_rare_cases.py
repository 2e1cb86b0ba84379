"""Families of the IR operations that fewer models have. Importing them adds them to `CASES`."""

import numpy as np
import openvino.opset16 as o

from tests.differential.draws import EDGES
from tests.differential.ir_cases import f32, family, i32, i64, layer


@family
def conversions(d):
    x = abs(d.values(d.shape(1, 3), d.of("f4", "i4"), EDGES))
    match d.randrange(4):
        case 0:
            return layer(1, "Convert", x, destination_type=d.of("i32", "u8", "boolean", "f32"))
        case 1:
            mode = d.of("half_to_even", "half_away_from_zero")
            return layer(5, "Round", d.values(x.shape, edges=EDGES), mode=mode)
        case 2:
            return layer(1, "Power", x, d.indices([], 0, 4, x.dtype))
    bounds = np.array([0, 1, 2, 6], x.dtype)
    return layer(3, "Bucketize", x, bounds, with_right_bound=bool(d.flag()), output_type="i32")


@family
def slopes(d):
    x = d.values(d.shape(1, 2, 3, 4, low=2))
    return layer(1, "PRelu", x, d.values(d.of([1], x.shape[1:2], d.broadcastable(x.shape))))


@family
def counting(d):
    kind, unit = d.of(("i32", 1), ("f32", 1), ("f32", 0.75))
    start, step = unit * d.randint(-3, 3), unit * d.of(1, 2, -3)
    stop = start + np.sign(step) * d.randrange(8)
    return layer(4, "Range", f32(start), f32(stop), f32(step), output_type=kind)


@family
def blocks(d):
    x, mode = (
        d.values([4, 8, *[2 * d.of(1, 2)] * d.of(1, 2, 3)]),
        d.of("blocks_first", "depth_first"),
    )
    block, margins = i64([1, 1, 2] + [1] * (x.ndim - 3)), i64([0, 0, d.flag()] + [0] * (x.ndim - 3))
    return d.of(
        layer(1, d.of("DepthToSpace", "SpaceToDepth"), x, block_size=2, mode=mode),
        layer(2, d.of("SpaceToBatch", "BatchToSpace"), x, block, margins, margins),
        layer(3, "ShuffleChannels", x, axis=d.axis(x.ndim), group=2),
    )


@family
def pool_indices(d):
    x, kernel = d.values([2, 3, *d.sizes(2, 5, 8)]), d.sizes(2, 2, 3)
    strides, dilations, pads = d.sizes(2, 1, 2), d.sizes(2, 1, 2), d.sizes(2, 0, 1)
    axis = d.of(0, 1, 2, -2)
    return lambda x: o.max_pool(x, strides, dilations, pads, pads, kernel, axis=axis), x


@family
def other_interpolations(d):
    x, sizes = d.values([1, 2, *d.sizes(2, 2, 9)]), i64(d.sizes(2, 2, 12))
    pads = {"pads_begin": [0] * 4, "pads_end": [0] * 4}
    if d.flag():
        settings = {"mode": d.of("nearest", "linear", "cubic"), "align_corners": bool(d.flag())}
        return layer(1, "Interpolate", x, sizes, axes=[2, 3], antialias=False, **settings, **pads)
    settings = {"mode": d.of("linear_onnx", "cubic"), "shape_calculation_mode": "sizes"}
    return layer(11, "Interpolate", x, sizes, i64([2, 3]), antialias=True, **settings, **pads)


@family
def sampling(d):
    x = d.values([2, 3, *d.sizes(2, 2, 7)])
    if d.flag():
        settings = {
            "mode": d.of("bilinear", "bicubic", "nearest"),
            "padding_mode": d.of("zeros", "border", "reflection"),
            "align_corners": bool(d.flag()),
        }
        return layer(9, "GridSample", x, d.values([2, 3, 4, 2]), **settings)
    regions = np.sort(3 * d.positive([3, 2, 2]), 1).reshape(3, 4)
    settings = {
        "mode": (mode := d.of("avg", "max")),
        "aligned_mode": d.of("asymmetric", "half_pixel_for_nn", "half_pixel"),
        "sampling_ratio": 2 if mode == "max" else d.of(0, 2),
        "spatial_scale": d.of(0.5, 1.0),
    }
    return layer(9, "ROIAlign", x, regions, i32([0, 1, 1]), pooled_h=2, pooled_w=3, **settings)


@family
def recurrent(d):
    (op_type, gates), (batch, steps, width, hidden) = d.of(("LSTM", 4), ("GRU", 3)), d.sizes(4)
    ways = 1 + ((direction := d.of("forward", "reverse", "bidirectional")) == "bidirectional")
    states = [d.values([batch, ways, hidden]) for _ in range(gates - 2)]
    weights = [d.values([ways, gates * hidden, *last]) for last in ([width], [hidden], [])]
    operands = *states, d.indices([batch], 1, steps + 1, "i4"), *weights
    x = d.values([batch, steps, width])
    activations = ["sigmoid", "tanh", "tanh"][: gates - 1]  # OpenVINO's factory gives no default
    attributes = {"hidden_size": hidden, "direction": direction, "activations": activations}
    return layer(5, f"{op_type}Sequence", x, *operands, **attributes)
