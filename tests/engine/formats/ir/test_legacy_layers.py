"""Single legacy layers against OpenVINO's present operations or numpy, and converted to ONNX."""

import numpy as np
import openvino.opset1 as o1
import openvino.opset16 as o
import pytest
from lxml import etree

from opscope.engine import Workspace
from tests.support.ir_models import (
    LegacyNet,
    assert_runs_and_exports,
    assert_sizes_match_ports,
    noise,
    openvino_model,
    run_openvino,
)

f32, i32, i64 = np.float32, np.int32, np.int64
X, Y, IMAGE = noise(2, 4, 7, 9), noise(2, 4, 7, 9, seed=1), noise(1, 3, 60, 80)
W, B, POSITIVE = noise(6, 2, 3, 2), noise(6), abs(noise(4)) + 0.1
CASES = {}


def ov(build, *arrays):
    return lambda: list(run_openvino(*openvino_model(build, arrays or [X])).values())


def each(values):
    return values.reshape(-1, 1, 1)


def case(name, want, data=None, inputs=(X,), constants=(), version=6, exports=True, **blobs):
    """The name's first word is the layer's type. `want` is an array, or gives a list of them."""
    assert name not in CASES
    CASES[name] = want, data, inputs, constants, version, exports, blobs


def biased(y):
    return o.add(y, each(B))


WINDOW = {"kernel": [3, 2], "strides": [2, 1], "pads_begin": [1, 0], "pads_end": [0, 2]}
OLD_WINDOW = {"kernel-y": 3, "kernel-x": 2, "stride-y": 2, "stride-x": 0, "pad-y": 1, "pad-x": 0}
OLD_WINDOW |= {"pad-b": 0, "pad-r": 2}
PLACED = [2, 1], [1, 0], [0, 2]
GROUPED = ov(lambda x: biased(o.group_convolution(x, W.reshape(2, 3, 2, 3, 2), *PLACED, [1, 1])))
CHANNELS = {"output": 6, "group": 2}
case("Convolution", GROUPED, WINDOW | CHANNELS, weights=W, biases=B)
case("Convolution 2", GROUPED, OLD_WINDOW | CHANNELS, version=2, weights=W, biases=B)
case("Convolution 7", GROUPED, WINDOW | CHANNELS, constants=[W, B], version=7)
for pad in ("same_upper", "same_lower", "valid"):
    case(
        f"Convolution {pad}",
        ov(lambda x, p=pad: o.convolution(x, W.reshape(3, 4, 3, 2), *PLACED, [1, 3], p)),
        WINDOW | {"output": 3, "dilations": [1, 3], "auto_pad": pad},
        weights=W,
    )
SPREAD = W.reshape(2, 2, 3, 3, 2)
case(
    "Deconvolution",
    ov(lambda x: biased(o.group_convolution_backprop_data(x, SPREAD, [2, 1], None, *PLACED[1:]))),
    WINDOW | CHANNELS,
    weights=W,
    biases=B,
)
POOL = {"kernel": [3, 3], "strides": [2, 2], "pads_begin": [1, 1]}
EVEN = noise(1, 3, 8, 10)
case(
    "Pooling rounds up",
    ov(lambda x: o1.max_pool(x, [2, 2], [1, 1], [1, 1], [3, 3], "ceil"), EVEN),
    POOL,
    [EVEN],
)
case(
    "Pooling drops a window in the padding",
    ov(lambda x: o1.max_pool(x, [2, 2], [1, 1], [1, 1], [2, 2], "floor")),
    POOL | {"kernel": [2, 2]},
)
for exclude in (False, True):
    case(
        f"Pooling avg {exclude}",
        ov(lambda x, e=exclude: o1.avg_pool(x, [2, 2], [1, 1], [1, 1], [3, 3], e), EVEN),
        POOL
        | {"pool-method": "avg", "exclude-pad": str(exclude).lower(), "rounding-type": "floor"},
        [EVEN],
    )
case(
    "Pooling 2 counts no padding at the end alone",
    ov(lambda x: o1.avg_pool(x, [2, 1], [0, 0], [0, 1], [3, 2], True)),
    OLD_WINDOW | {"pool-method": "avg", "pad-y": 0, "pad-r": 1},
    version=2,
)
DENSE = noise(6, 252)
for name in ("FullyConnected", "InnerProduct"):
    case(name, X.reshape(2, -1) @ DENSE.T + B, {"out-size": 6}, weights=DENSE, biases=B)
case(
    "Gemm",
    2 * X @ Y.mT + 0.5 * X[..., :7],
    {"alpha": 2, "beta": 0.5, "transpose_b": "True"},
    [X, Y, X[..., :7]],
)
case("Power", (X * 2 + 1) ** 2, {"power": 2, "scale": 2, "shift": 1})
case("Fill", np.full((2, 3), f32(1.5)), inputs=[f32([1.5])], constants=[i32([2, 3])])
case("ScaleShift", X * each(POSITIVE) + each(B[:4]), weights=POSITIVE, biases=B[:4])
case("ScaleShift by one value", X * B[0], weights=B[:1])
case(
    "BatchNormalization",
    (X - each(B[:4])) / np.sqrt(each(POSITIVE) + f32(0.01)),
    {"epsilon": 0.01},
    weights=POSITIVE,
    biases=B[:4],
)
for operation, function in {
    "": np.add, "sum": np.add, "mul": np.multiply, "prod": np.multiply, "sub": np.subtract,
    "div": np.divide, "max": np.maximum, "min": np.minimum, "floor_mod": np.mod,
    "squared_diff": lambda a, b: (a - b) ** 2, "less": np.less, "greater_equal": np.greater_equal,
    "not_equal": np.not_equal, "logical_xor": np.logical_xor, "logical_and": np.logical_and,
}.items():  # fmt: skip
    pair = [np.maximum(X, 0), Y[:, :, :1, :1]]
    case(f"Eltwise {operation}", function(*pair).astype(f32), {"operation": operation}, pair)
case("Eltwise pow", abs(X) ** Y, {"operation": "pow"}, [abs(X), Y])
case("Eltwise weighted", 2 * X - Y + X / 2, {"coeff": [2, -1, 0.5]}, [X, Y, X])
case("ReLU", np.where(X < 0, X / 4, X), {"negative_slope": 0.25})
case("Clamp", X.clip(-1, 0.5), {"min": -1, "max": 0.5})
case("PReLU", np.where(X < 0, X * each(B[:4]), X), {"channel_shared": 0}, weights=B[:4])
case("PReLU shared", np.where(X < 0, X * B[0], X), {"channel_shared": 1}, weights=B[:1])
for kind, want in {
    "relu": X.clip(0), "relu6": X.clip(0, 6), "elu": np.where(X < 0, np.expm1(X), X),
    "sigmoid": 1 / (1 + np.exp(-X)), "tanh": np.tanh(X),
}.items():  # fmt: skip
    case(f"Activation {kind}", want, {"type": kind})
    case(f"{kind} as a type", want)
case("Concat", np.concatenate([X, Y], 1), inputs=[X, Y])
case("Split", lambda: np.split(X, [1], 1))
case("Slice", lambda: np.split(X, 3, 3), {"axis": 3})
case("SoftMax", np.exp(X) / np.exp(X).sum(1, keepdims=True))
case("Reshape", X.reshape(2, -1, 3), {"dim": [0, -1, 3]})
case("Reshape to its port", X.reshape(2, -1, 3))
case("Reshape by floats", X.reshape(2, -1, 3), constants=[f32([0, -1, 3])])
case("Flatten", X.reshape(2, 28, 9), {"axis": 1, "end_axis": 2})
case("Permute", X.transpose(0, 2, 3, 1), {"order": [0, 2, 3, 1]})
LRN = {"alpha": 0.5, "beta": 0.75}
case(
    "Norm",
    ov(lambda x: o.lrn(x, i64([1]), 0.5, 0.75, 1.0, 3)),
    LRN | {"local-size": 3, "region": "across"},
)
case(
    "LRN",
    ov(lambda x: o.lrn(x, i64([2, 3]), 0.5, 0.75, 2.0, 3)),
    LRN | {"local_size": 3, "region": "same", "k": 2},
)
CROP = {"axis": [2, 3]}
case("Crop to sizes", X[..., 1:4, 2:8], CROP | {"offset": [1, 2], "dim": [3, 6]})
case("Crop the ends", X[..., 1:, 2:8], CROP | {"crop_begin": [1, 2], "crop_end": [0, 1]})
case("Crop like", X[..., 1:4, 2:4], CROP | {"offset": [1, 2]}, [X, W])


def resized(size, mode, coordinates, x=X):
    settings = {"coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
    return ov(lambda x: o.interpolate(x, i64(size), mode, "sizes", axes=i64([2, 3]), **settings), x)


case("Interp", resized([12, 5], "linear_onnx", "align_corners"), {"height": 12, "width": 5})
case(
    "Interp by a factor",
    resized([14, 18], "linear_onnx", "asymmetric"),
    {"factor": 2, "align_corners": 0},
)
case("Interp as Caffe zooms", resized([13, 17], "linear_onnx", "align_corners"), {"zoom_factor": 2})
case("Interp shrinks", resized([4, 5], "linear_onnx", "align_corners"), {"shrink_factor": 2})
case(
    "Interp crops",
    resized([6, 6], "linear_onnx", "align_corners", X[..., 1:, 1:].copy()),
    {"height": 6, "width": 6, "pad_beg": -1},
)
RESAMPLE = {"type": "caffe.ResampleParameter.NEAREST", "antialias": 0}
case("Resample", X.repeat(2, 2).repeat(2, 3), RESAMPLE | {"factor": 2})
case("Resample to its port", resized([10, 20], "nearest", "tf_half_pixel_for_nn"), RESAMPLE)
case(
    "Resample linear",
    resized([14, 18], "linear", "half_pixel"),
    {"type": "caffe.ResampleParameter.LINEAR", "factor": 2},
)
case(
    "Normalize",
    X / np.sqrt((X * X).sum(1, keepdims=True) + f32(0.1)) * each(POSITIVE),
    {"eps": 0.1, "across_spatial": 0, "channel_shared": 0},
    weights=POSITIVE,
)
case(
    "Normalize whole items",
    X / np.sqrt((X * X).sum((1, 2, 3), keepdims=True)) * B[0],
    {"across_spatial": 1, "channel_shared": 1},
    weights=B[:1],
)
case(
    "MVN",
    (X - X.mean((2, 3), keepdims=True)) / X.std((2, 3), keepdims=True),
    {"across_channels": 0, "normalize_variance": 1, "eps": 1e-9},
)
case(
    "MVN across",
    X - X.mean((1, 2, 3), keepdims=True),
    {"across_channels": 1, "normalize_variance": 0},
)
PADS, AMOUNTS = (
    {"pads_begin": [0, 0, 2, 1], "pads_end": [0, 1, 0, 3]},
    [(0, 0), (0, 1), (2, 0), (1, 3)],
)
case("Pad", np.pad(X, AMOUNTS, constant_values=2), PADS | {"pad_mode": "constant", "pad_value": 2})
for mode in ("edge", "reflect", "symmetric"):
    case(f"Pad {mode}", np.pad(X, AMOUNTS, mode), PADS | {"pad_mode": mode})
case("Tile", np.tile(X, (1, 1, 3, 1)), {"axis": 2, "tiles": 3})
case("Gather", X[:, :, [[0, 6], [2, 2]]], {"axis": 2}, constants=[f32([[0, 6], [2, 2]])])
case("ArgMax", X.argmax(1, keepdims=True).astype(f32), {"axis": 1, "top_k": 1, "out_max_val": 0})
case("ArgMax values", -np.sort(-X, 3)[..., :2], {"axis": 3, "top_k": 2, "out_max_val": 1})
FLAT = X.reshape(2, 1, -1, 1)
case(
    "ArgMax of items",
    np.concatenate([np.argsort(-FLAT, 2).astype(f32), -np.sort(-FLAT, 2)], 1)[:, :, :3],
    {"top_k": 3, "out_max_val": 1},
)
case("Squeeze", X[0], inputs=[X[:1]], constants=[f32([0])])
case("Unsqueeze", X[:, None], constants=[i32([1])])
case("Expand", np.broadcast_to(X[:1], X.shape), inputs=[X[:1]], constants=[i32(X.shape)])
case(
    "StridedSlice",
    X[:, 1, 5:0:-2],
    {"begin_mask": [0, 1, 1], "end_mask": [0, 1, 1], "shrink_axis_mask": [0, 1, 0]},
    constants=[i32([1, 1, 5]), i32([1, 2, 0]), i32([1, 1, -2])],
)
for name, function in {
    "Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min, "Prod": np.prod,
    "L1": lambda x, axes: abs(x).sum(axes), "L2": lambda x, axes: np.sqrt((x * x).sum(axes)),
    "SumSquare": lambda x, axes: (x * x).sum(axes),
    "LogSumExp": lambda x, axes: np.log(np.exp(x).sum(axes)),
}.items():  # fmt: skip
    case(f"Reduce{name}", function(X, (1, 3)), {"keep_dims": "False"}, constants=[i32([1, 3])])
case("ReduceMean keeps axes", X.mean(2, keepdims=True), constants=[i32([2])])

GRID = {"offset": 0.5, "variance": [0.1, 0.1, 0.2, 0.2], "step": 8.0}
SSD = {"min_size": [16.0], "max_size": [38.0], "aspect_ratio": [2.0, 3.0], "flip": True} | GRID
CLUSTERS = {"width": [9.0, 20.0], "height": [15.0, 7.0], "clip": True} | GRID


def priors(make, settings):
    def build(x):
        return o.unsqueeze(make(o.gather(o.shape_of(x), [2, 3], 0), i64([60, 80]), settings), 0)

    return ov(build)


case("PriorBox", priors(o.prior_box, dict(SSD)), SSD, [X, IMAGE])
STEPS = {"step_widths": 8.0, "step_heights": 8.0}
case("PriorBoxClustered", priors(o.prior_box_clustered, CLUSTERS | STEPS), CLUSTERS, [X, IMAGE])
CORNERS = np.sort(np.random.default_rng(0).random((40, 2, 2), f32), 1).reshape(1, -1)
HEADS = [noise(1, 160), abs(noise(1, 120)) / 4, np.stack([CORNERS, np.full_like(CORNERS, 0.1)], 1)]
DETECT = {"keep_top_k": [50], "top_k": 20, "nms_threshold": 0.4, "confidence_threshold": 0.2}
DETECT |= {"code_type": "caffe.PriorBoxParameter.CENTER_SIZE"}
case(
    "DetectionOutput",
    ov(lambda *heads: o.detection_output(*heads, DETECT | {"normalized": True}), *HEADS),
    DETECT | {"num_classes": 3, "share_location": 1, "eta": 1.0},
    HEADS,
    exports=False,
)
CELLS, YOLO = noise(1, 16, 4, 4), {"coords": 4, "classes": 3, "axis": 1, "end_axis": 3}
case(
    "RegionYolo",
    ov(lambda x: o.region_yolo(x, 4, 3, 2, True, [], 1, 3), CELLS),
    YOLO | {"num": 2, "do_softmax": 1},
    [CELLS],
)
case(
    "RegionYolo 3",
    ov(lambda x: o.region_yolo(x, 4, 3, 6, False, [0, 1], 1, 3), CELLS),
    YOLO | {"num": 6, "do_softmax": 0, "mask": [0, 1]},
    [CELLS],
)
case("ReorgYolo", ov(lambda x: o.reorg_yolo(x, [2]), CELLS), {"stride": 2}, [CELLS])
REGIONS = f32([[0, 1, 1, 5, 4], [1, 0, 2, 8, 6]])
case(
    "ROIPooling",
    ov(lambda x, r: o.roi_pooling(x, r, [2, 3], 0.8, "max"), X, REGIONS),
    {"pooled_h": 2, "pooled_w": 3, "spatial_scale": 0.8},
    [X, REGIONS],
)
SCORES, MASK = noise(12, 2, 4), np.ones((12, 2), f32)
case(
    "CTCGreedyDecoder",
    ov(lambda x: o.ctc_greedy_decoder(x, MASK), SCORES),
    {"ctc_merge_repeated": 1},
    [SCORES, MASK * (np.arange(12) > 0)[:, None]],
)
SEQUENCE, H, C, GATES, BIAS = noise(2, 5, 3), noise(2, 4), -noise(2, 4), noise(16, 7), noise(16)
SPLIT = GATES[:, :3].copy(), GATES[:, 3:].copy(), BIAS
case(
    "LSTMCell",
    ov(lambda x, h, c: o.lstm_cell(x, h, c, *SPLIT, 4), SEQUENCE[:, 0], H, C),
    {"hidden_size": 4},
    [SEQUENCE[:, 0], H, C],
    weights=GATES,
    biases=BIAS,
)


@pytest.mark.parametrize("name", CASES)
def test_layer(name, tmp_path):
    want, data, inputs, constants, version, exports, blobs = CASES[name]
    want, net = want() if callable(want) else [want], LegacyNet(version)
    feeds = {f"x{index}": array for index, array in enumerate(inputs)}
    operands = [*(net.input(*pair) for pair in feeds.items()), *map(net.const, constants)]
    operands = operands[::-1] if name == "Fill" else operands
    net.add(name.split()[0], "y", operands, [y.shape for y in want], data, **blobs)
    expected = {"y" if len(want) == 1 else f"y.{slot}": y for slot, y in enumerate(want)}
    assert_runs_and_exports(path := net.save(tmp_path / "net.xml"), feeds, expected, exports)
    assert_sizes_match_ports(path)


def unrolled_lstm(path, backwards):
    net = LegacyNet(5)
    inputs = [net.input(name, x) for name, x in (("x", SEQUENCE), ("h", H), ("c", C))]
    body, state = LegacyNet(weights=net.weights), (None, None, H.shape)
    step = body.add("Reshape", "step", [(None, None, (2, 1, 3))], [(2, 3)], {"dim": [-1, 3]})
    h, _ = body.add(
        "LSTMCell", "cell", [step, state, state], [H.shape] * 2, {"hidden_size": 4},
        weights=GATES, biases=BIAS,
    )  # fmt: skip
    body.add("Reshape", "row", [h, body.const(f32([-1, 1, 4]))], [(2, 1, 4)])
    net.add("TensorIterator", "lstm", inputs, [(2, 5, 4), H.shape])
    walk = 'axis="1" ' + ('start="-1" end="0" stride="-1"' if backwards else "")
    ports = f"""<port_map>
        <input external_port_id="0" internal_layer_id="0" internal_port_id="0" {walk}/>
        <input external_port_id="1" internal_layer_id="1" internal_port_id="1"/>
        <input external_port_id="2" internal_layer_id="1" internal_port_id="2"/>
        <output external_port_id="3" internal_layer_id="3" internal_port_id="2" {walk}/>
        <output external_port_id="4" internal_layer_id="1" internal_port_id="4"/>
    </port_map>"""
    edges = """<back_edges>
        <edge from-layer="1" from-port="3" to-layer="1" to-port="1"/>
        <edge from-layer="1" from-port="4" to-layer="1" to-port="2"/>
    </back_edges>"""
    net.last.extend([etree.fromstring(ports), etree.fromstring(edges), body.root])
    return net.save(path), {"x": SEQUENCE, "h": H, "c": C}


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_tensor_iterator(direction, tmp_path):
    def build(x, h, c):
        return o.lstm_sequence(x, h, c, i32([5, 5]), *(m[None] for m in SPLIT), 4, direction)

    y, _, c = (x[:, 0] for x in ov(build, SEQUENCE, H[:, None], C[:, None])())
    path, feeds = unrolled_lstm(tmp_path / "net.xml", direction == "reverse")
    assert_runs_and_exports(path, feeds, {"lstm.0": y, "lstm.1": c})
    assert_sizes_match_ports(path)


def test_a_resized_iterator_saves_the_sizes_in_its_body(tmp_path):
    path, _ = unrolled_lstm(tmp_path / "net.xml", False)
    feeds, ws = {"x": noise(3, 8, 3), "h": noise(3, 4), "c": noise(3, 4)}, Workspace.open(path)
    for name, array in feeds.items():
        ws.set_input_shape(name, array.shape)
    ws.save()
    assert_runs_and_exports(path, feeds, ws.run(feeds))
    assert_sizes_match_ports(path)


def test_memory_layers_share_a_buffer(tmp_path):
    net = LegacyNet()
    before = net.add("Memory", "read", [], [H.shape], {"id": "sum", "index": 1, "size": 2})
    total = net.add("Eltwise", "total", [net.input("x", H), before], [H.shape])
    net.add("Memory", "store", [total], [], {"id": "sum", "index": 0, "size": 2})
    net.add("Power", "y", [total], [H.shape], {"power": 1, "scale": 1, "shift": 0})
    ws = Workspace.open(net.save(tmp_path / "net.xml"))
    for runs, optimize in enumerate([False, False, True, True], 1):
        np.testing.assert_allclose(ws.run({"x": H}, optimize)["y"], H * runs, rtol=1e-6)


def test_spellings_of_the_oldest_files(tmp_path):
    net = LegacyNet(2)
    dense = net.add(
        "FullyConnected", "fc", [net.input("x", X)], [(2, 6)], {"out-size": 6}, weights=DENSE
    )
    net.last.find("data").tag = "fc_data"
    net.last.extend(net.last.find("blobs"))
    net.add("crop", "y", [dense], [(2, 3)])
    net.last.append(etree.fromstring('<crop-data><crop axis="1" offset="2" dim="3"/></crop-data>'))
    channels = (
        f'<channel id="{i}"><mean value="{i}"/><scale value="2"/></channel>' for i in range(4)
    )
    net.root.append(
        etree.fromstring(f'<pre-process reference-layer-name="x">{"".join(channels)}</pre-process>')
    )
    want = ((X - each(np.arange(4, dtype=f32))) / 2).reshape(2, -1) @ DENSE.T
    assert_runs_and_exports(net.save(tmp_path / "net.xml"), {"x": X}, {"y": want[:, 2:5]})


def test_half_precision_sizes_that_were_rounded_come_from_the_port(tmp_path):
    x, net = noise(1, 2, 4099), LegacyNet(5)
    operands = [net.input("x", x), net.const(np.float16([1, 8198]))]
    net.add("Reshape", "y", operands, [(1, 8198)], precision="FP16")
    assert_runs_and_exports(net.save(tmp_path / "net.xml"), {"x": x}, {"y": x.reshape(1, -1)})


def test_ports_that_disagree_with_the_layer_are_a_warning(tmp_path):
    net = LegacyNet()
    net.add("Pooling", "y", [net.input("x", EVEN)], [(1, 3, 4, 5)], POOL)
    (problem,) = Workspace.open(net.save(tmp_path / "net.xml")).problems
    assert problem.severity == "warning"
    assert "1x3x4x5" in problem.message and "1x3x5x6" in problem.message
