import numpy as np
import onnx
import pytest

from opscope.engine import Workspace
from opscope.engine.errors import EditError
from tests.conformance.node_cases import node_cases
from tests.conformance.opset_cases import travel
from tests.support.models import run_onnxruntime
from tests.support.rewriting import edited, ints, noise, types_in, written

_CONSTANTS = {
    "v": noise(4), "low": np.float32(-0.5), "i1": ints(1), "i3": ints(3), "rest": ints(-1),
    "mixed": np.array([1, 1, 0.6, 1.7], np.float32), "up": np.array([1, 1, 2, 2], np.float32),
    "boxes": np.array([[0.4, 0.5, 3, 3.5]], np.float32), "i0": ints(0), "zero": np.int64(0),
}  # fmt: skip
_IMAGE = "g (float[N,4,5,4] x) => (float[?,?,?,?] y)"
_LOOP = """y = Loop<body = b (int64 i, bool go, float[?,?,?,?] t) => (bool on, float[?,?,?,?] u) {
    on = Identity(go) s = Softmax<axis=1>(t) r = ReduceMax<axes=[1]>(s) u = Add(r, t)
    }>(i3, "", x)"""


@pytest.mark.parametrize(
    ("source", "targets", "body"),
    [
        (11, (7, 13, 21), "y = Softmax<axis=1>(x)"),
        (13, (7, 12), "y = LogSoftmax<axis=-3>(x)"),
        (9, (7, 10, 11, 21), "y = Upsample(x, up)"),
        (10, (11, 19), "y = Resize(x, mixed)"),
        (10, (16, 21), "y = RoiAlign<output_height=2, output_width=2>(x, boxes, i0)"),
        (9, (11, 18), "a = Slice<starts=[1], ends=[3], axes=[1]>(x) y = Clip<min=0.1>(a)"),
        (9, (13,), "y, unread = Dropout(x)"),
        (17, (7, 12), "y = LayerNormalization(x, v, v)"),
        (20, (9, 19), "a = Gelu(x) b = HardSwish(a) y = Mish(b)"),
        (21, (12, 20), "y = GroupNormalization<num_groups=2>(x, v, v)"),
        (18, (11, 17), "z = Concat<axis=0>(x, x, x) y, a = Split<num_outputs=2>(z)"),
        (15, (11,), "s = Shape<end=1>(x) t = Concat<axis=0>(s, rest, i1, i1) y = Reshape(x, t)"),
        (13, (11, 21), _LOOP),
        (12, (13, 18), _LOOP),
    ],
)
def test_results_stay(source, targets, body, tmp_path):
    path = written(tmp_path / "m.onnx", f"{_IMAGE} {{{body}}}", source, **_CONSTANTS)
    for target in targets:
        result = edited(path, lambda ws, target=target: ws.set_opset(target))
        assert result.opset_import[0].version == target
        assert "y" in [node.name for node in result.graph.node]


def test_a_sample_of_the_standards_own_cases(tmp_path):
    names = """
        trilu_tril_neg triu_pos range_int32_type_negative_delta mod_mixed_sign_int32 sign
        split_1d_uneven_split_opset18 constant_pad_axes slice_neg_steps top_k_negative_axis
        reduce_sum_empty_axes_input_noop resize_upsample_sizes_nearest_axes_2_3 gemm_default_no_bias
        quantizelinear_axis dequantizelinear_axis max_int32 pow_types_float32_int64 hammingwindow
        scatter_elements_with_negative_indices rms_normalization_3d_axis1_epsilon
        attention_4d_causal gridsample_bicubic expand_dim_changed swish constantofshape_float_ones
    """
    cases = [case for name in names.split() if (case := node_cases().get(f"test_{name}"))]
    assert len(cases) > 20
    for case in cases:
        assert travel(case, tmp_path / "m.onnx"), case.name


def test_functions_follow_with_the_attributes_of_each_call(tmp_path):
    text = f"""{_IMAGE} {{a = local.f<over=[1]>(x) y = local.f<over=[2]>(a)}}
        <domain: "local", opset_import: ["" : 13]> f <over> (p) => (q) {{
            m = ReduceMean<axes: ints = @over>(p) s = Softmax<axis=1>(p) q = Sub(s, m)}}"""
    path = written(tmp_path / "m.onnx", text, 13)
    for target in (11, 18):
        (function,) = edited(path, lambda ws, target=target: ws.set_opset(target)).functions
        assert function.opset_import[0].version == target


def test_what_cannot_be_expressed_is_named_and_nothing_changes(tmp_path):
    body = "a = CumSum(x, zero) b = Relu(a) y = Einsum<equation='abcd->abdc'>(b)".replace("'", '"')
    ws = Workspace.open(written(tmp_path / "m.onnx", f"{_IMAGE} {{{body}}}", **_CONSTANTS))
    with pytest.raises(EditError, match=r"CumSum 'a'.*opset 11.*Einsum 'y'.*opset 12"):
        ws.set_opset(10)
    with pytest.raises(EditError, match="from 7 to"):
        ws.set_opset(6)
    assert not ws.history


def test_the_ir_version_follows(tmp_path):
    path = written(tmp_path / "m.onnx", f"{_IMAGE} {{y = Relu(x)}}", 17)
    assert [edited(path, lambda ws, n=n: ws.set_opset(n)).ir_version for n in (11, 21)] == [6, 10]


@pytest.mark.parametrize(("source", "target"), [(11, 17), (17, 11)])
@pytest.mark.parametrize("body", ["y = Softmax<axis=1>(x)", "y = Softmax(x)"])
def test_pasted_nodes_keep_their_meaning(source, target, body, tmp_path):
    old = written(tmp_path / "old.onnx", f"{_IMAGE} {{{body}}}", source)
    text = "g (float[N,4,5,4] x) => (float[N,4,5,4] z) {z = Relu(x)}"
    ws = Workspace.open(written(tmp_path / "new.onnx", text, target))
    ws.paste(Workspace.open(old).copy(["y"]))
    ws.add_output("y")
    ws.save()
    onnx.checker.check_model(tmp_path / "new.onnx", full_check=True)
    feeds = {"x": noise(2, 4, 5, 4)}
    got, want = (run_onnxruntime(path, feeds)["y"] for path in (tmp_path / "new.onnx", old))
    np.testing.assert_allclose(got, want, 1e-5)
    assert types_in(onnx.load(tmp_path / "new.onnx").graph).count("Softmax") == 1


def test_a_paste_that_would_change_the_meaning_is_refused(tmp_path):
    text = f"{_IMAGE} {{y = RoiAlign(x, boxes, i0)}}"
    clipping = Workspace.open(written(tmp_path / "a.onnx", text, 16, **_CONSTANTS)).copy(["y"])
    ws = Workspace.open(written(tmp_path / "b.onnx", f"{_IMAGE} {{y = Relu(x)}}", 13))
    with pytest.raises(EditError, match=r"RoiAlign .* 'half_pixel'"):
        ws.paste(clipping)
