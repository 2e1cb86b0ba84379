"""Single operations of IR 11 against OpenVINO: on both pipelines, and converted to ONNX."""

import numpy as np
import openvino as ov
import openvino.opset1 as o1
import openvino.opset4 as o4
import openvino.opset16 as o
import pytest
from openvino.utils.node_factory import NodeFactory

from opscope.engine import Workspace
from opscope.engine.errors import RunError
from tests.support.ir_models import (
    assert_runs_and_exports,
    assert_sizes_match_ports,
    compiled,
    noise,
    openvino_model,
    run_openvino,
)

f32, i32, i64 = np.float32, np.int32, np.int64
X, Y, SQUARE = noise(2, 4, 7, 9), noise(4, 1, 9), noise(1, 8, 6, 6)
WHOLE, DIVISORS = i32([[7, -7, 9], [-8, 4, 0]]), i32([2, 3, -4])
REGIONS = f32([[0, 1, 1, 5, 4], [1, 0, 2, 8, 6], [0, 3, 3, 3.6, 3.9]])
SHARES = f32([[0, 0.1, 0.2, 0.8, 0.7], [1, 0, 0.3, 1, 0.9]])
CORNERS = np.sort(np.random.default_rng(0).random((1, 40, 2, 2), f32), 2).reshape(1, 40, 4)
PRIORS = np.stack([CORNERS.reshape(1, -1), np.tile(f32([[0.1, 0.1, 0.2, 0.2]]), 40)], 1)
SCORES = np.random.default_rng(1).random((2, 120), f32)
WINDOW = {"strides": [2, 1], "pads_begin": [1, 0], "pads_end": [0, 2]}
CASES = {}


def case(name, build, *arrays, dynamic=False, exports=True):
    assert name not in CASES
    CASES[name] = build, arrays or (X,), False, exports
    if dynamic:
        CASES[f"{name}, dynamic"] = build, arrays or (X,), True, exports


def raw(opset, op_type, *inputs, **attributes):
    ports = [o.constant(x) if isinstance(x, np.ndarray | np.generic) else x for x in inputs]
    return NodeFactory(f"opset{opset}").create(op_type, ports, attributes)


for name in (
    "abs", "atan", "ceiling", "cos", "erf", "exp", "floor", "hsigmoid", "hswish", "mish",
    "negative", "relu", "sigmoid", "sign", "sin", "softplus", "softsign", "swish", "tanh",
):  # fmt: skip
    case(name, getattr(o, name))
for name in (
    "add", "subtract", "multiply", "divide", "maximum", "minimum", "squared_difference", "mod",
    "floor_mod", "less", "greater_equal", "not_equal",
):  # fmt: skip
    case(name, getattr(o, name), X, Y)
for name in ("divide", "mod", "floor_mod"):
    case(f"whole {name}", getattr(o, name), WHOLE, DIVISORS)
for name in ("sum", "mean", "max", "min", "prod", "l1", "l2"):
    case(f"reduce {name}", lambda x, n=name: getattr(o, f"reduce_{n}")(x, i32([1, -1]), n < "n"))
case("reduce or", lambda x: o.reduce_logical_or(o.greater(x, f32(1)), i64(2)))
case("power", lambda x: o.power(o.sqrt(o.abs(x)), f32(1.5)))
case("round", lambda x: o.round(x, "half_away_from_zero"), f32([0.5, -1.5, 2.5, 2.4, -0.6]))
case("clamp", lambda x: o.clamp(x, -0.5, 1))
case("elu", lambda x: o.elu(x, 0.7))
case("selu", lambda x: o.selu(x, f32([1.6]), f32([1.1])))
case("gelu", lambda x: o.gelu(x, "tanh"))
case("hard sigmoid", lambda x: o.hard_sigmoid(x, f32(0.3), f32(0.4)))
case("prelu", lambda x: o.prelu(x, noise(4)))
case("select", lambda x, y: o.select(o.less(x, y), x, f32(3)), X, Y)
case("convert", lambda x: o.convert(o.multiply(x, f32(9)), "i32"))
case(
    "fake quantize", lambda x: o.fake_quantize(x, -abs(noise(4, 1, 1)), f32(2), f32(0), f32(5), 16)
)
case("bucketize", lambda x: o.bucketize(x, f32([-1, 0, 0.5])))

for pad in ("explicit", "same_upper", "same_lower", "valid"):
    settings = {**WINDOW, "dilations": [1, 1], "auto_pad": pad}
    case(
        f"conv {pad}", lambda x, s=settings: o.convolution(x, noise(5, 4, 3, 2), **s), dynamic=True
    )
    case(
        f"deconv {pad}",
        lambda x, s=settings: o.convolution_backprop_data(x, noise(4, 3, 3, 3), **s),
    )
    case(
        f"deconv {pad} to a size",
        lambda x, s=settings: o.convolution_backprop_data(
            x, noise(4, 3, 3, 3), output_shape=i64([14, 9]), **s
        ),
    )
    for rounding in ("floor", "ceil"):
        pool = {**WINDOW, "kernel_shape": [3, 3], "auto_pad": pad, "rounding_type": rounding}
        case(f"max pool {pad} {rounding}", lambda x, s=pool: o1.max_pool(x, **s), dynamic=True)
        for exclude in (False, True):
            case(
                f"mean pool {pad} {rounding} {exclude}",
                lambda x, s=pool, e=exclude: o1.avg_pool(x, exclude_pad=e, **s),
            )
for begin, end in (([0, 0], [0, 0]), ([1, 1], [1, 1]), ([0, 0], [1, 1]), ([1, 1], [0, 0])):
    for rounding in ("ceil", "ceil_torch"):
        case(
            f"mean pool {rounding} {begin} {end}",
            lambda x, b=begin, e=end, r=rounding: ov.opset14.avg_pool(
                x, [3, 2], b, e, [3, 3], False, r
            ),
            noise(1, 3, 8, 10),
        )
case("conv 1d", lambda x: o.convolution(x, noise(5, 4, 3), [1], [2], [2], [2]), X[:, :, 0])
case("conv 3d", lambda x: o.convolution(x, noise(2, 1, 3, 3, 3), *[[1] * 3] * 4), X[:, None])
case(
    "grouped conv",
    lambda x: o.group_convolution(x, noise(2, 3, 2, 3, 3), **WINDOW, dilations=[1, 2]),
    dynamic=True,
)
case(
    "grouped deconv",
    lambda x: o.group_convolution_backprop_data(
        x, noise(4, 1, 1, 4, 4), **WINDOW, output_padding=[1, 0]
    ),
    dynamic=True,
)
case(
    "deformable conv",
    lambda x, moves: o.deformable_convolution(
        x, moves, noise(3, 8, 3, 3), *[[1, 1]] * 4, bilinear_interpolation_pad=True
    ),
    SQUARE,
    noise(1, 18, 6, 6),
)
case("pool indices", lambda x: o.max_pool(x, [2, 2], [1, 1], [0, 0], [0, 0], [2, 2], axis=2))
case("adaptive pool", lambda x: o.adaptive_avg_pool(x, i32([3, 4])), dynamic=True)
case("patches", lambda x: o.extract_image_patches(x, [2, 3], [2, 1], [1, 2], "same_upper"))
case("matmul", lambda a, b: o.matmul(a, b, True, True), X, noise(4, 3, 7))
case("einsum", lambda a, b: o.einsum([a, b], "abcd,bed->ace"), X, Y)
case("attention", lambda x: o.scaled_dot_product_attention(x, x, x, causal=True), dynamic=True)
case("masked attention", lambda x: o.scaled_dot_product_attention(x, x, x, o.constant(noise(7, 7))))

case("softmax", lambda x: o.softmax(x, -2))
case("first softmax", lambda x: o1.softmax(x, 1))
case("log softmax", lambda x: o.log_softmax(x, 1))
case("batch norm", lambda x: o.batch_norm_inference(x, *noise(3, 4), abs(noise(4)), 1e-3))
case("group norm", lambda x: o.group_normalization(x, *map(o.constant, noise(2, 4)), 2, 1e-3))
case("mvn", lambda x: o.mvn(x, i64([-1]), True, 0.1, "outside_sqrt"), dynamic=True)
case("first mvn", lambda x: o4.mvn(x, True, True, 0.1))
case("normalize", lambda x: o.normalize_l2(x, i64([1]), 2.0, "max"))
case("grn", lambda x: o.grn(x, 0.5))
case("lrn across", lambda x: o.lrn(x, i64([1]), 0.5, 0.75, 2.0, 3))
case("lrn within", lambda x: o.lrn(x, i64([2, 3]), 0.5, 0.75, 2.0, 3))
case("cumsum", lambda x: o.cum_sum(x, i32(2), True, True))
case("top k", lambda x: o.topk(x, i32(3), -1, "max", "value"), dynamic=True)
case("top k by index", lambda x: o1.topk(x, i32(2), 1, "min", "index"))
case("ctc", lambda x: o.ctc_greedy_decoder(x, np.ones((12, 2), f32)), noise(12, 2, 4))
case("ctc lengths", lambda x: o.ctc_greedy_decoder_seq_len(x, i32([12, 7])), noise(2, 12, 4))

case("reshape", lambda x: o.reshape(x, i32([0, -1, 2]), True), dynamic=True)
case(
    "reshape by sizes",
    lambda x: o.reshape(x, o.gather(o.shape_of(x, "i32"), i64([3, 2, 1, 0]), 0), False),
    dynamic=True,
)
case("squeeze", lambda x: o.squeeze(o.unsqueeze(x, i32([0, -1])), i64(0)), dynamic=True)
case("transpose", lambda x: o.transpose(x, i32([0, 2, 3, 1])))
case("concat", lambda x: o.concat([x, o.relu(x)], -1), dynamic=True)
case("split", lambda x: o.split(x, i64(1), 2), dynamic=True)
case("variadic split", lambda x: o.variadic_split(x, i64(3), i32([2, -1, 3])), dynamic=True)
case("slice", lambda x: o.slice(x, i32([-1, 1]), i32([0, 99]), i32([-2, 3]), i32([2, 3])))
for name, masks in {
    "plain": ([], []),
    "open": ([1, 0, 1], [0, 1, 1]),
    "new axis": ([0, 0, 0], [0, 1, 1], [1, 0, 0]),
    "shrunk": ([0, 0, 1], [0, 0, 1], [0, 0, 0], [0, 1, 0]),
    "ellipsis": ([0, 0, 0], [0, 1, 0], [], [], [1, 0, 0]),
}.items():
    case(
        f"strided slice {name}",
        lambda x, m=masks: o.strided_slice(x, i32([0, 1, 5]), i32([1, 3, 1]), i32([1, 1, -2]), *m),
        dynamic=True,
    )
for mode in ("constant", "edge", "reflect", "symmetric"):
    case(f"pad {mode}", lambda x, m=mode: o1.pad(x, [0, 0, 2, 1], [0, 1, 0, 3], m), dynamic=True)
case("tile", lambda x: o.tile(x, i32([2, 1, 1, 3, 1])))
case("broadcast", lambda x: o.broadcast(x, i32([2, 4, 3, 9])), Y)
case("broadcast by axes", lambda x: o.broadcast(x, i64([2, 4, 3]), i64([1]), "EXPLICIT"), noise(4))
case("gather", lambda x: o.gather(x, i32([[0, -1], [2, 2]]), 2), dynamic=True)
case("gather in batches", lambda x: o.gather(x, i32([[0, 1, 5], [2, 2, 4]]), 2, 1))
case("gather nd", lambda x: o.gather_nd(x, i32([[0, 1], [1, 3]])))
case("gather elements", lambda x: o.gather_elements(x, i32([[1, 0, 1]]), 0), WHOLE)
case("scatter", lambda x: o.scatter_update(x, i32([3, 0]), noise(2, 2, 7, 9), i64(1)))
case("scatter nd", lambda x: o4.scatter_nd_update(x, i32([[0, 1], [1, 3]]), noise(2, 7, 9)))
case(
    "scatter elements",
    lambda x: o.scatter_elements_update(x, i32([[1, 0, 1]]), i32([[5, 6, 7]]), i64(0), "sum"),
    WHOLE,
)
case("range", lambda n: o.range(i32(1), n, i32(2), "f32"), i32(9))
case("one hot", lambda x: o1.one_hot(x, i64(5), f32(2), f32(-1), 1), WHOLE)
case("eye", lambda x: o.add(x, o.eye(i32(7), i32(9), i32(1), "f32")))
case("unique", lambda x: o.unique(x), i32([4, 1, 4, 2, 1]))
case("non zero", lambda x: o.non_zero(o.relu(x), "i32"))
for mode in ("blocks_first", "depth_first"):
    case(f"depth to space {mode}", lambda x, m=mode: o.depth_to_space(x, m, 2), SQUARE)
    case(f"space to depth {mode}", lambda x, m=mode: o.space_to_depth(x, m, 2), SQUARE)
BLOCKS = i64([1, 1, 2, 2]), i64([0, 0, 1, 0]), i64([0, 0, 0, 1])
case("space to batch", lambda x: o.space_to_batch(x, *BLOCKS))
case("batch to space", lambda x: o.batch_to_space(x, *BLOCKS), noise(8, 3, 4, 5))
case("shuffle", lambda x: o.shuffle_channels(x, 1, 2), SQUARE)
case("roll", lambda x: o.roll(x, i64([2, -3]), i64([2, 3])), dynamic=True)
case("reverse sequence", lambda x: o.reverse_sequence(x, i32([3, 7]), 0, 2))
case("dft", lambda x: o.idft(o.dft(x, i64([0, -1])), i64([1]), i64([6])), noise(3, 8, 4, 2))
case("real dft", lambda x: o.rdft(x, i64([1, 2])), noise(3, 4, 8))
case("inverse real dft", lambda x: o.irdft(o.rdft(x, i64([-1])), i64([1])), noise(3, 8))
case("stft", lambda x: o.stft(x, noise(12), i64(16), i64(4), True), noise(2, 48))

for mode, coordinates, rounding in (
    ("nearest", "asymmetric", "floor"),
    ("nearest", "asymmetric", "simple"),
    ("nearest", "half_pixel", "round_prefer_ceil"),
    ("nearest", "tf_half_pixel_for_nn", "floor"),
    ("linear", "half_pixel", "floor"),
    ("linear", "align_corners", "floor"),
    ("linear_onnx", "asymmetric", "floor"),
    ("linear_onnx", "pytorch_half_pixel", "floor"),
    ("cubic", "half_pixel", "floor"),
):
    for by, target in (("sizes", i64([12, 5])), ("scales", f32([2, 0.75]))):
        case(
            f"interpolate {mode} {coordinates} {rounding} {by}",
            lambda x, t=target, m=mode, b=by, c=coordinates, r=rounding: o.interpolate(
                x, t, m, b, coordinate_transformation_mode=c, nearest_mode=r, axes=i64([2, 3])
            ),
            dynamic=rounding != "simple",
        )
case(
    "interpolate 4",
    lambda x: raw(
        4,
        "Interpolate",
        x,
        i64([14, 18]),
        f32([2, 2]),
        i64([2, 3]),
        mode="linear",
        shape_calculation_mode="scales",
    ),
)
for mode, aligned, size in (
    ("nearest", False, [14, 20]),
    ("nearest", False, [3, 4]),
    ("linear", False, [12, 20]),
    ("linear", True, [12, 5]),
):
    settings = {"axes": [2, 3], "mode": mode, "align_corners": aligned}
    case(
        f"interpolate 1 {mode} {aligned} {size}",
        lambda x, s=settings, size=size: o1.interpolate(x, i64(size), dict(s)),
    )
case("grid sample", lambda x: o.grid_sample(x, noise(2, 3, 4, 2), {"padding_mode": "border"}))
case("roi max", lambda x, r: o.roi_pooling(x, r, [2, 3], 0.8, "max"), X, REGIONS)
case(
    "roi bilinear",
    lambda x, r: o.roi_pooling(x, r, [2, 3], 1.0, "bilinear"),
    X,
    SHARES,
    exports=False,
)
case(
    "psroi average",
    lambda x, r: o.psroi_pooling(x, r, 1, 2, 0.9, 1, 1, "average"),
    *(X, REGIONS),
    exports=False,
)
case(
    "psroi bilinear",
    lambda x, r: o.psroi_pooling(x, r, 1, 3, 1.0, 2, 2, "bilinear"),
    *(X, SHARES),
    exports=False,
)
for mode, aligned in (("avg", "asymmetric"), ("avg", "half_pixel"), ("max", "half_pixel_for_nn")):
    case(
        f"roi align {mode} {aligned}",
        lambda x, r, m=mode, a=aligned: o.roi_align(x, r, i32([0, 1, 0]), 2, 3, 2, 0.8, m, a),
        *(X, REGIONS[:, 1:].copy()),
    )
case(
    "pyramid",
    lambda *inputs: [
        raw(6, "ExperimentalDetectronROIFeatureExtractor", *inputs, output_size=3,
            sampling_ratio=2, pyramid_scales=[4, 8], aligned=False).output(0)
    ],
    *(CORNERS[0] * 250, noise(1, 2, 64, 64), noise(1, 2, 32, 32)),
)  # fmt: skip

GRID = {"offset": 0.5, "variance": [0.1, 0.1, 0.2, 0.2]}
for name, settings in {
    "ssd": {"min_size": [16.0, 30.0], "max_size": [38.0, 60.0], "aspect_ratio": [2.0, 3.0],
            "flip": True, "step": 8.0},
    "spread": {"min_size": [16.0], "aspect_ratio": [2.0], "clip": True},
    "mxnet": {"min_size": [0.2, 0.3], "aspect_ratio": [1.0, 2.0], "scale_all_sizes": False,
              "step": 0.1},
    "dense": {"fixed_size": [32.0, 16.0], "density": [4.0, 2.0], "fixed_ratio": [1.0], "step": 8.0},
}.items():  # fmt: skip
    case(
        f"prior box {name}",
        lambda x, s=settings: o.prior_box(
            o.gather(o.shape_of(x), [2, 3], 0), i64([60, 80]), GRID | s
        ),
    )
case(
    "prior box clustered",
    lambda x: raw(1, "PriorBoxClustered", o.gather(o.shape_of(x), [2, 3], 0), i64([60, 80]),
                  width=[9.0, 20.0], height=[15.0, 7.0], step=8.0, clip=False, **GRID),
)  # fmt: skip
for name, settings in {
    "corners": {"code_type": "caffe.PriorBoxParameter.CORNER"},
    "centres": {"top_k": 20, "clip_after_nms": True},
    "clipped first": {"clip_before_nms": True, "background_label_id": 2},
    "mxnet": {"decrease_label_id": True, "top_k": 30},
}.items():
    common = {"keep_top_k": [12], "nms_threshold": 0.4, "normalized": True}
    common |= {"confidence_threshold": 0.2, "code_type": "caffe.PriorBoxParameter.CENTER_SIZE"}
    case(
        f"detection {name}",
        lambda a, b, c, s=common | settings: o.detection_output(a, b, c, dict(s)),
        *(noise(2, 160), SCORES, PRIORS),
        exports=False,
    )
for framework in ("", "tensorflow"):
    case(
        f"proposal {framework}",
        lambda a, b, name=framework: raw(
            4, "Proposal", a, b, f32([96, 96, 1]), base_size=16, pre_nms_topn=60, post_nms_topn=8,
            nms_thresh=0.6, feat_stride=16, min_size=4, ratio=[0.5, 2.0], scale=[1.0, 2.0],
            framework=name,
        ),
        *(abs(SQUARE), noise(1, 16, 6, 6) / 4),
        exports=False,
    )  # fmt: skip
case(
    "nms",
    lambda boxes, scores: o.non_max_suppression(boxes, scores, i64(6), f32(0.4), f32(0.2)),
    *(CORNERS, SCORES[0].reshape(1, 3, 40)),
)
case("yolo 2", lambda x: o.region_yolo(x, 4, 3, 2, True, [], 1, 3), noise(1, 16, 3, 3))
case("yolo 3", lambda x: o.region_yolo(x, 4, 3, 6, False, [0, 1], 1, 3), noise(1, 16, 3, 3))
case("reorg", lambda x: o.reorg_yolo(x, [2]), SQUARE)

STEPS, STATE = noise(2, 5, 3), noise(2, 4)
case(
    "lstm cell",
    lambda x, h, c: o.lstm_cell(x, h, c, noise(16, 3), noise(16, 4), noise(16), 4),
    *(STEPS[:, 0], STATE, -STATE),
)
case(
    "gru cell",
    lambda x, h: o.gru_cell(x, h, noise(12, 3), noise(12, 4), noise(12), 4),
    *(STEPS[:, 0], STATE),
)
for direction, n in (("forward", 1), ("reverse", 1), ("bidirectional", 2)):
    case(
        f"lstm {direction}",
        lambda x, h, d=direction, n=n: o.lstm_sequence(
            x, h, o.negative(h), i32([5, 3]), noise(n, 16, 3), noise(n, 16, 4), noise(n, 16), 4, d
        ),
        *(STEPS, noise(2, n, 4)),
    )
    case(
        f"gru {direction}",
        lambda x, h, d=direction, n=n: o.gru_sequence(
            x, h, i32([5, 5]), noise(n, 12, 3), noise(n, 12, 4), noise(n, 16), 4, d,
            linear_before_reset=True,
        ),
        *(STEPS, noise(2, n, 4)),
    )  # fmt: skip
    case(
        f"rnn {direction}",
        lambda x, h, d=direction, n=n: o.rnn_sequence(
            x, h, i32([5, 5]), noise(n, 4, 3), noise(n, 4, 4), noise(n, 4), 4, d
        ),
        *(STEPS, noise(2, n, 4)),
    )


def iterator(x, state, stride):
    part, total = o.parameter([2, 1, 3], f32), o.parameter([2, 1, 3], f32)
    results = [o.result(y := o.tanh(o.add(part, total))), o.result(o.multiply(y, f32(2)))]
    node, walk = ov.op.tensor_iterator(), ((0, 1, 1, -1) if stride > 0 else (-1, -1, 1, 0))
    node.set_body(ov.Model(results, [part, total]))
    node.set_sliced_input(part, x.output(0), *walk, 1)
    node.set_merged_input(total, state.output(0), results[0].output(0))
    return [
        node.get_concatenated_slices(results[1].output(0), *walk, 1),
        node.get_iter_value(results[0].output(0), -1),
        node.get_iter_value(results[1].output(0), -1),
    ]


def loop(x, most):
    step, total, given = o.parameter([], i64), o.parameter([1, 3], f32), o.parameter([1, 3], f32)
    new = o.add(o.add(total, given), o.convert(step, f32))
    results = [o.result(o.less(step, i64(3))), o.result(new)]
    node = o.loop(most.output(0), o.constant(True).output(0))
    node.set_function(ov.Model(results, [step, total, given]))
    node.set_special_body_ports([0, 0])
    node.set_merged_input(total, x.output(0), results[1].output(0))
    node.set_invariant_input(given, x.output(0))
    return [
        node.get_iter_value(results[1].output(0), -1),
        node.get_concatenated_slices(results[1].output(0), 0, 1, 1, -1, 0),
    ]


def branch(x, condition):
    a, b = o.parameter(X.shape, f32), o.parameter(X.shape, f32)
    results, node = (o.result(o.relu(a)), o.result(o.add(b, Y))), o.if_op(condition.output(0))
    node.set_then_body(ov.Model([results[0]], [a]))
    node.set_else_body(ov.Model([results[1]], [b]))
    node.set_input(x.output(0), a, b)
    return [node.set_output(*results)]


for stride in (1, -1):
    case(f"iterator {stride}", lambda x, h, s=stride: iterator(x, h, s), STEPS, noise(2, 1, 3))
for most in (2, 9, -1):
    case(f"loop {most}", loop, noise(1, 3), i64(most))
for condition in (False, True):
    case(f"if {condition}", branch, X, np.bool_(condition))


_MIXING_THE_BATCH = {"reshape by sizes": "scrambles the batch"} | {
    f"strided slice {name}{suffix}": "cuts the batch down"
    for name in ("plain", "open", "shrunk")
    for suffix in ("", ", dynamic")
}


@pytest.mark.parametrize("name", CASES)
def test_operation(name, tmp_path):
    build, arrays, dynamic, exports = CASES[name]
    model, feeds = openvino_model(build, arrays, dynamic)
    ov.save_model(model, path := tmp_path / "model.xml", compress_to_fp16=False)
    warning = _MIXING_THE_BATCH.get(name)
    assert_runs_and_exports(path, feeds, run_openvino(path, feeds), exports, warning=warning)
    assert_sizes_match_ports(path)


@pytest.mark.parametrize("name", ["iterator -1", "loop 9", "if False"])
def test_an_edit_inside_a_body_is_saved(name, tmp_path):
    model, feeds = openvino_model(*CASES[name][:2])
    ov.save_model(model, path := tmp_path / "model.xml", compress_to_fp16=False)
    before, ws = run_openvino(path, feeds), Workspace.open(path)
    (holder,) = (
        op for op in model.get_ops() if op.get_type_name() in ("TensorIterator", "Loop", "If")
    )
    body = holder.get_else_body() if name.startswith("if") else holder.get_function()
    add = next(op for op in body.get_ordered_ops() if op.get_type_name() == "Add")
    ws.change_type(add.friendly_name, "Multiply")
    ws.save()
    after = run_openvino(path, feeds)
    assert not np.allclose(before["y0"], after["y0"])
    np.testing.assert_allclose(ws.run(feeds)["y0"], after["y0"], atol=1e-5)


def test_a_body_that_reads_a_tensor_around_it_gets_a_port(tmp_path):
    model, feeds = openvino_model(*CASES["if False"][:2])
    ov.save_model(model, path := tmp_path / "model.xml", compress_to_fp16=False)
    (holder,) = (op for op in model.get_ops() if op.get_type_name() == "If")
    (add,) = (op for op in holder.get_else_body().get_ops() if op.get_type_name() == "Add")
    ws = Workspace.open(path)
    ws.add_node("Abs", "x0", name="around")
    ws.connect("around", add.friendly_name, 1)
    ws.save()
    np.testing.assert_allclose(run_openvino(path, feeds)["y0"], X + abs(X))
    assert_runs_and_exports(path, feeds, {"y0": X + abs(X)})


@pytest.mark.parametrize("kind", ["f16", "u8", "i8", "u4", "i4"])
def test_compressed_weights(kind, tmp_path):
    def build(x):
        codes = np.random.default_rng(0).integers(0, 8, (9, 5)) - 4 * (kind[0] == "i")
        stored = ov.op.Constant(getattr(ov.Type, kind), ov.Shape([9, 5]), codes.ravel().tolist())
        return o.add(o.multiply(o.subtract(o.convert(stored, f32), f32(1)), noise(5)), x)

    model, feeds = openvino_model(build, [noise(9, 5)])
    ov.save_model(model, path := tmp_path / "model.xml")
    assert_runs_and_exports(path, feeds, run_openvino(path, feeds))


def test_state_lasts_from_run_to_run(tmp_path):
    x = o.parameter([2, 4], f32, name="x")
    total = o.add(ov.opset6.read_value(o.constant(STATE), "total"), x)
    x.output(0).set_names({"x"})
    total.output(0).set_names({"y"})
    model = ov.Model([o.result(total)], [ov.opset6.assign(total, "total")], [x])
    ov.save_model(model, path := tmp_path / "model.xml", compress_to_fp16=False)
    ws, request = Workspace.open(path), compiled(path).create_infer_request()
    for seed in range(3):
        feeds = {"x": noise(2, 4, seed=seed)}
        np.testing.assert_allclose(ws.run(feeds)["y"], request.infer(feeds)["y"], rtol=1e-6)
    ws.reset_state()
    np.testing.assert_allclose(ws.run({"x": STATE})["y"], 2 * STATE)


def test_an_empty_range_quantises_to_a_threshold(tmp_path):
    model, feeds = openvino_model(
        lambda x: o.fake_quantize(x, f32(0.1), f32(0.1), f32(-1), f32(1), 2), [X]
    )
    ov.save_model(model, path := tmp_path / "model.xml", compress_to_fp16=False)
    assert_runs_and_exports(path, feeds, {"y0": np.where(X > 0.1, f32(1), f32(-1))})


def test_soft_suppression_is_refused_rather_than_miscomputed(tmp_path):
    model, feeds = openvino_model(
        lambda a, b: o.non_max_suppression(a, b, i64(6), f32(0.4), f32(0.2), f32(0.5)),
        (CORNERS, SCORES[0].reshape(1, 3, 40)),
    )
    ov.save_model(model, path := tmp_path / "model.xml")
    with pytest.raises(RunError, match="soft suppression"):
        Workspace.open(path).run(feeds)
