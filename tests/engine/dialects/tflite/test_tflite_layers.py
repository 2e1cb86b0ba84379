import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from flatbuffers import flexbuffers

from opscope.engine import Workspace
from opscope.engine.graph.fact import Fact
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.cost import multiply_adds
from opscope.engine.ops.core.evaluate import run_plain
from opscope.engine.ops.core.formula import Formula
from opscope.engine.session import Session
from tests.support.tflite_files import INT4, File, T, constant, draw, fed, grid, result, single

CODES = ("i1", "u1", "i2")
ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
# The types of the input, the weights and the bias, and whether each channel has its own scale.
SCHEMES = {
    "float": ("f4", "f4", "f4", False),
    "dynamic": ("f4", "i1", "f4", False),
    "dynamic per channel": ("f4", "i1", "f4", True),
    "dynamic int4": ("f4", INT4, "f4", True),
    "uint8": ("u1", "u1", "i4", False),
    "int8": ("i1", "i1", "i4", False),
    "int8 per channel": ("i1", "i1", "i4", True),
    "int4": ("i1", INT4, "i4", True),
    "16x8": ("i2", "i1", "i8", False),
    "16x8 per channel": ("i2", "i1", "i8", True),
    "16x8 short sums": ("i2", "i1", "i4", True),
}


def operands(rng, scheme, x_shape, shape, axis=0):
    """The input, weights, bias and result of a layer whose results seldom saturate."""
    data, weights, bias, per_channel = SCHEMES[scheme]
    x = draw(rng, data, x_shape)
    reach = 2 / np.sqrt(np.prod(shape) / shape[axis])
    w = draw(rng, weights, shape, False, reach, symmetric=weights != "u1")
    if per_channel:
        w.scale, w.axis = w.scale * rng.uniform(0.3, 1, shape[axis]), axis
    real = rng.normal(size=shape[axis])
    scale = None if data == "f4" else np.float32(x.scale) * np.float32(w.scale)
    b = constant(real if scale is None else real / scale, bias, scale=scale)
    return x, w, b, result(rng, data, 7)


def bias_type(scheme):
    return {"quantized_bias_type": "INT32"} if "short" in scheme else {}


def windows(rng, dilations=(1,)):
    for index, case in enumerate(grid(padding=("SAME", "VALID"), stride_h=(1, 2, 3), d=dilations)):
        dilation = case.pop("d")
        yield case | {
            "stride_w": int(rng.integers(1, 4)),
            "dilation_h_factor": int(rng.integers(1, dilation + 1)),
            "dilation_w_factor": dilation,
            "fused_activation_function": ACTIVATIONS[index % 4],
        }


@pytest.mark.parametrize("scheme", SCHEMES)
def test_convolution(check, rng, scheme):
    for options in windows(rng, (1, 2)):
        inputs, outputs = rng.choice([1, 3, 8, 21]), rng.choice([2, 16, 24, 40, 70])
        shape = (outputs, *rng.integers(1, 5, 2), inputs)
        *given, y = operands(rng, scheme, (rng.integers(1, 3), 9, 12, inputs), shape)
        check("CONV_2D", given, y, **options, **bias_type(scheme))


@pytest.mark.parametrize("scheme", ["float", "dynamic per channel", "int8 per channel", "16x8"])
def test_grouped_convolution(check, rng, scheme):
    *given, y = operands(rng, scheme, (2, 7, 6, 12), (6, 3, 3, 4))
    check("CONV_2D", given, y)


@pytest.mark.parametrize(
    "scheme", sorted(SCHEMES.keys() - {"dynamic", "dynamic int4", "16x8 short sums"})
)
def test_depthwise_convolution(check, rng, scheme):
    for options in windows(rng, (1, 2)):
        inputs, times = rng.choice([1, 3, 16, 37]), int(rng.choice([1, 1, 2, 8]))
        shape = (1, *rng.integers(1, 5, 2), inputs * times)
        *given, y = operands(rng, scheme, (rng.integers(1, 3), 9, 12, inputs), shape, 3)
        check("DEPTHWISE_CONV_2D", given, y, depth_multiplier=times, **options)


@pytest.mark.parametrize("scheme", [s for s in SCHEMES if "int4" not in s and s != "dynamic"])
def test_transposed_convolution(check, rng, scheme):
    for index, options in enumerate(windows(rng, (1, 1))):
        kernel, sizes = rng.integers(1, 6, 2), rng.integers(9, 14, 2)
        strides = np.array([options["stride_h"], options["stride_w"]])
        small = -(-(sizes - (kernel - 1) * (options["padding"] == "VALID")) // strides)
        x, w, b, y = operands(rng, scheme, (2, *small, 5), (7, *kernel, 5))
        given = [constant([2, *sizes, 7]), w, x, b][: 4 - (index % 3 == 0)]
        check("TRANSPOSE_CONV", given, y, version=4, **options, **bias_type(scheme))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_fully_connected(check, rng, scheme):
    shapes = ((1, 70), (9, 70), (2, 3, 70), (1, 5, 2, 14))
    for index, case in enumerate(grid(shape=shapes, asymmetric=(False, True), biased=(0, 1))):
        x, w, b, y = operands(rng, scheme, case["shape"], (rng.choice([3, 20, 90]), 70))
        check(
            "FULLY_CONNECTED",
            [x, w, b if case["biased"] else None],
            y,
            fused_activation_function=ACTIVATIONS[index // 3 % 4],
            keep_num_dims=len(case["shape"]) == 3 and index % 2 == 0,
            asymmetric_quantize_inputs=case["asymmetric"],
            **bias_type(scheme),
        )


@pytest.mark.parametrize("scheme", ["float", "int8", "uint8"])
def test_weights_that_are_computed(check, rng, scheme):
    for name, x_shape, shape in (
        ("FULLY_CONNECTED", (4, 30), (9, 30)),
        ("CONV_2D", (1, 6, 6, 4), (9, 3, 3, 4)),
    ):
        x, w, b, y = operands(rng, scheme, x_shape, shape)
        w.fed = True
        check(name, [x, w, b], y)


def test_halves_round_away_from_zero_in_a_product(check):
    x, w = fed(np.arange(-99, 99)[:, None], "i1", scale=1.0), constant([[1], [3]], "i1", scale=0.25)
    check("FULLY_CONNECTED", [x, w, None], T("i1", scale=1.0))


@pytest.mark.parametrize("scheme", ["uint8", "int8", "16x8", "16x8 short sums"])
def test_the_last_bits_of_a_multiplier(check, rng, scheme):
    """Whether it is worked out in float32 or in float64 decides a few codes in a million."""
    for _ in range(4):
        x, w, b, y = operands(rng, scheme, (1, 40, 40, 4), (64, 1, 1, 4))
        check("CONV_2D", [x, w, b], y, **bias_type(scheme))
        check("TRANSPOSE_CONV", [constant([1, 40, 40, 64]), w, x, b], y, **bias_type(scheme))
        w.values = w.values[:, 0, 0]
        check("FULLY_CONNECTED", [x, w, b], y, **bias_type(scheme))
        if scheme != "uint8":
            check("BATCH_MATMUL", [x, draw(rng, x.dtype, (4, 64), reach=0.5)], y)


@pytest.mark.parametrize("types", ["f4 f4", "f4 i1", "i1 i1", "i2 i2"])
def test_batch_matmul(check, rng, types):
    left, right = types.split()
    for case in grid(
        adj_x=(False, True),
        adj_y=(False, True),
        batches=(((), ()), ((2, 3), (3,)) if left == right else ((1, 3), (3,))),
    ):
        before, after = case.pop("batches")
        a = draw(rng, left, (*before, *(5, 17)[:: -1 if case["adj_x"] else 1]))
        shape = (*after, *(17, 6)[:: -1 if case["adj_y"] else 1])
        b = draw(rng, right, shape, left == right, 0.5, symmetric=left != right)
        options = case | {"asymmetric_quantize_inputs": not after}
        check("BATCH_MATMUL", [a, b], result(rng, left, 8), **options)


@pytest.mark.parametrize("dtype", ["f4", *CODES])
@pytest.mark.parametrize("name", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_pools(check, rng, name, dtype):
    for options in windows(rng, (1, 1)):
        x, (height, width) = draw(rng, dtype, (2, 8, 11, 5)), rng.integers(1, 7, 2).tolist()
        check(name, [x], x.like(), filter_height=height, filter_width=width, **options)
    check(name, [x], x.like(), filter_height=12, filter_width=13, padding="SAME", stride_w=3)


@pytest.mark.parametrize("dtype", ["f4", *CODES])
@pytest.mark.parametrize("name", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
def test_resizing(check, rng, name, dtype):
    for corners, centres in ((False, False), (True, False), (False, True)):
        for sizes in ((12, 28), (6, 7), (1, 1), (18, 21), (4, 3), rng.integers(2, 90, 2)):
            x = draw(rng, dtype, (2, 6, 7, 5))
            options = {"align_corners": corners, "half_pixel_centers": centres}
            check(name, [x, constant(sizes)], x.like(), **options)


@pytest.mark.parametrize("types", ["f4 f4", "i1 i1", "u1 u1", "i1 i2", "i2 i2"])
def test_softmax(check, rng, types):
    source, target = types.split()
    ends = {"f4": (None, 0), "i1": (1 / 256, -128), "u1": (1 / 256, 0), "i2": (2**-16, -32768)}
    y = T(target, None, *((2**-15, 0) if source == "i2" else ends[target]))
    for case in grid(shape=((40, 2), (3, 4, 10), (5, 300), (1,)), reach=(1, 8, 50), beta=(1, 0.4)):
        check(
            "SOFTMAX", [draw(rng, source, case["shape"], reach=case["reach"])], y, beta=case["beta"]
        )


def test_local_response(tmp_path, rng):
    """The reference kernel leaves out the last channel of each window, and the others do not."""
    options = {"radius": 2, "bias": 1.5, "alpha": 0.1, "beta": 0.6}
    file = single("LOCAL_RESPONSE_NORMALIZATION", [draw(rng, "f4", (2, 3, 4, 9))], T(), **options)
    file.check(tmp_path, resolver=OpResolverType.BUILTIN)


def test_norms(check, rng):
    x = draw(rng, "f4", (2, 3, 4, 9))
    check("LOG_SOFTMAX", [x], T())
    check("L2_NORMALIZATION", [x], T())
    for dtype, zero in (("i1", 0), ("u1", 128)):
        check("L2_NORMALIZATION", [draw(rng, dtype, (30, 9))], T(dtype, scale=1 / 128, zero=zero))


@pytest.mark.parametrize("dtype", ["f4", "i4", *CODES])
@pytest.mark.parametrize("name", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
def test_reductions(check, rng, name, dtype):
    for case in grid(axes=([1, 2], [-1], 0, [0, 1, 2, 3], [], [1, -3]), keep=(False, True)):
        x = (
            fed(rng.integers(-99, 99, (2, 7, 6, 9)), "i4")
            if dtype == "i4"
            else draw(rng, dtype, (2, 7, 6, 9))
        )
        rescales = dtype in CODES and "REDUCE" not in name and case["keep"]
        y = result(rng, dtype, 2 if name == "MEAN" else 30) if rescales else x.like()
        check(name, [x, constant(case["axes"])], y, keep_dims=case["keep"])


def test_other_reductions(check, rng):
    flags = fed(rng.integers(0, 2, (9, 2)), bool)
    for name in ("REDUCE_ANY", "REDUCE_ALL"):
        check(name, [flags, constant([1])], T(bool))
    for x in (draw(rng, "f4", (3, 4)), fed(rng.integers(1, 5, (3, 4)), "i4")):
        check("REDUCE_PROD", [x, constant([0])], x.like())
        for options in grid(exclusive=(False, True), reverse=(False, True)):
            check("CUMSUM", [x, constant(1)], x.like(), **options)


@pytest.mark.parametrize("dtype", ["f4", "i1", "u1"])
def test_picking_the_best(check, rng, dtype):
    x = draw(rng, dtype, (3, 4, 200))
    for case in grid(name=("ARG_MAX", "ARG_MIN"), axis=(0, [1], -1), kind=("i4", "i8")):
        kind = f"INT{8 * int(case['kind'][1])}"
        check(case["name"], [x, constant(case["axis"])], T(case["kind"]), output_type=kind)
    for k in (1, 30):
        check("TOPK_V2", [x, constant(k)], [x.like(), T("i4")])


@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_detection(check, rng, dtype):
    settings = {"num_classes": 4, "max_detections": 6, "max_classes_per_detection": 1}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    for case in grid(regular=(False, True), background=(0, 1), overlap=(0.2, 0.6)):
        anchors = constant(rng.uniform(0.1, [0.9, 0.9, 0.3, 0.3], (150, 4)), "f4")
        if dtype == "u1":
            anchors = constant(anchors.values * 255, "u1", scale=1 / 255)
        scores = draw(rng, dtype, (1, 150, 4 + case["background"]), reach=1)
        options = settings | {"use_regular_nms": case["regular"], "detections_per_class": 5}
        options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": case["overlap"]}
        check(
            "TFLite_Detection_PostProcess",
            [draw(rng, dtype, (1, 150, 4)), scores, anchors],
            [T(), T(), T(), T()],
            custom=flexbuffers.Dumps(options),
        )


def structure(*numbers):
    return np.array(numbers, np.int32).tobytes()


def test_mediapipes_operators(tmp_path, rng):
    """Only XNNPACK has them. Whole numbers make ties, where the place that is noted matters."""
    x, best, places = (
        fed(rng.integers(0, 3, (1, 6, 8, 5))),
        T(shape=(1, 3, 4, 5)),
        T(shape=(1, 3, 4, 5)),
    )
    spread, y, file = T(shape=(1, 6, 8, 5)), T(shape=(1, 12, 16, 4)), File()
    layer = [spread, draw(rng, "f4", (4, 3, 3, 5), False), draw(rng, "f4", (4,), False)]
    window = {"custom": structure(2, 2, 2, 2, 2, 0, 0, 0, 0, 0)}
    steps = [
        ("MaxPoolingWithArgmax2D", [x], [best, places], window),
        ("MaxUnpooling2D", [best, places], [spread], window),
        ("Convolution2DTransposeBias", layer, [y], {"custom": structure(1, 2, 2)}),
    ]
    file.subgraph(steps, [y])
    file.check(tmp_path, resolver=OpResolverType.BUILTIN)


def test_a_product_with_a_scale_for_each_column(tmp_path):
    b = constant([[1, 2], [3, 4]], "i1", scale=[0.5, 2], axis=1)
    file = single("BATCH_MATMUL", [fed([[2, 4]], "i1", scale=1.0), b], T("i1", scale=1.0))
    assert Workspace.open(file.save(tmp_path)).run(file.feeds)["t0_2"].tolist() == [[7, 40]]


@pytest.mark.parametrize("scheme", ["uint8", "int8 per channel", "16x8"])
def test_an_integer_layer_knows_its_meaning_and_its_traits(tmp_path, rng, scheme):
    *given, y = operands(rng, scheme, (1, 5, 5, 3), (4, 3, 3, 3))
    file = single("CONV_2D", given, y, fused_activation_function="RELU")
    session = Session.open(file.save(tmp_path))
    op = session.snapshot.analysis.binder.bind(session.model.locate("CONV_2D#0")[1]).op
    assert (op.kind, op.family, op.is_quantised) == ("conv", "convolution", True)
    assert [op.role(slot) for slot in range(3)] == ["data", "weights", "bias"]
    assert multiply_adds(op, [Fact.of_value(x.values) for x in given]) == 25 * 4 * 27

    def apply(step, *values, outputs=1):
        return run_plain(step, Context(), *(getattr(x, "array", x) for x in values))

    meant = op.in_real_terms(Formula(apply), *(x.values for x in given))
    (exact,) = next(file.reference()).values()
    assert exact.std() > 5 and np.abs(meant.astype(int) - exact).max() <= 1


def state(dtype, shape, **scaling):
    return T(dtype, shape=shape, fields={"isVariable": True}, **scaling)


@pytest.mark.parametrize("types", ["f4 f4", "f4 i1", "i1 i1"])
def test_svdf(check, rng, types):
    data, weights = types.split()
    for case in grid(rank=(1, 2), asymmetric_quantize_inputs=(False, True)):
        x, features = draw(rng, data, (2, 11)), draw(rng, weights, (6, 11), False, 0.4, True)
        times = draw(rng, "i2" if data == "i1" else weights, (6, 5), False, 0.5, True)
        bias, held = draw(rng, "f4", (6 // case["rank"],), False), state("f4", (2, 30))
        if data == "i1":
            held = state("i2", (2, 30), scale=1e-3)
            bias = constant(bias.values * 1e7, scale=times.scale * 1e-3)
        given, y = [x, features, times, bias, held], result(rng, data)
        check("SVDF", given, y, runs=7, fused_activation_function="RELU", **case)


@pytest.mark.parametrize("types", ["f4 f4", "f4 i1", "i1 i1"])
def test_lstm(check, rng, types):
    data, weights = types.split()
    coded, cells = data == "i1", 8
    extras = grid(coupled=(0, 1), peeps=(0, 1), projects=(0, 1), norms=(0, 1))
    for index, case in enumerate(extras):
        time_major, size = index % 3 == 0, 5 if case["projects"] and not case["peeps"] else cells

        def matrix(*shape):
            return draw(rng, weights, shape, False, 0.6, True)

        def vector(kind, reach):
            return draw(rng, kind, (cells,), False, reach, True)

        def bias(count=cells):
            real = rng.normal(size=count)
            return constant(real * 3000, scale=1e-4) if coded else constant(real, "f4")

        def gates(make, count=4, wanted=True, case=case):
            return [make() if wanted and (i or not case["coupled"]) else None for i in range(count)]

        x = draw(rng, data, (6, 2, 7) if time_major else (2, 6, 7), reach=2)
        y = result(rng, data, 1.5)
        given = [
            x,
            *gates(lambda: matrix(cells, 7)),
            *gates(lambda size=size: matrix(cells, size)),
            *gates(lambda: vector("i2" if coded else weights, 0.5), 3, case["peeps"]),
            *gates(bias),
            *([matrix(size, cells), bias(size)] if case["projects"] else [None, None]),
            state(data, (2, size), scale=y.scale, zero=y.zero),
            state("i2", (2, cells), scale=2.0 ** -(10 + index % 4))
            if coded
            else state("f4", (2, cells)),
            *gates(lambda: vector("i2" if coded else "f4", 1.5), 4, case["norms"]),
        ]
        inner = [T("i2", scale=3e-4) for _ in range(4)] + [y.like()]
        check(
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            given,
            y,
            runs=2,
            tolerance=1e-4,
            fused_activation_function="TANH" if coded or index % 5 else "RELU6",
            time_major=time_major,
            cell_clip=(0.0, 10.0, 0.8)[index % 3],
            proj_clip=(0.0, 0.7)[index // 4 % 2],
            asymmetric_quantize_inputs=index % 2 == 1,
            intermediates=inner if coded else [],
        )
