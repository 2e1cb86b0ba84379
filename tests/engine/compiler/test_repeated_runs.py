"""Runs that repeat calls, change their sizes or enter subgraphs agree with ONNX Runtime."""

import runpy
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

from opscope.engine import OpscopeError, Workspace
from opscope.engine.kernels import elementwise, product, warm_up
from opscope.engine.kernels.call_table import CallTable
from opscope.engine.kernels.moving import copying
from opscope.engine.session import Session

OPSETS = '"" : 18, "com.microsoft" : 1'


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


class Pair:
    """A model in Opscope and in ONNX Runtime."""

    def __init__(self, folder, text, **constants):
        model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{OPSETS}]> {text}")
        arrays = ((name, np.asarray(x)) for name, x in constants.items())
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in arrays)
        onnx.save(model, folder / "m.onnx")
        self.session = Session.open(folder / "m.onnx")
        self.ws, self.peer = (
            Workspace(self.session),
            onnxruntime.InferenceSession(folder / "m.onnx"),
        )

    def check(self, optimize, **feeds):
        got = self.ws.run(feeds, optimize=optimize)
        for ours, want in zip(got.values(), self.peer.run(None, feeds), strict=True):
            np.testing.assert_allclose(ours, want, rtol=1e-4, atol=1e-5, strict=True)
        return got


both_ways = pytest.mark.parametrize("optimize", [False, True], ids=["kept", "optimised"])
MOVES = {
    "a strided slice": (
        "y = Slice(c, a, b, axes, steps)",
        {"a": [-1, 1], "b": [-99, 5], "axes": [3, 2], "steps": [-2, 1]},
    ),
    "a slice of channels": ("y = Slice(c, a, b, axes)", {"a": [3], "b": [19], "axes": [1]}),
    "a join of odd channels": ("y = Concat<axis = 1>(c, x, c)", {}),
    "a split": ("p, q = Split<axis = 1>(c, parts) y = Concat<axis = 1>(q, p)", {"parts": [7, 13]}),
    "a gather": ("y = Gather<axis = 1>(c, which)", {"which": [[4, -1], [0, 4]]}),
    "a reflection": ('y = Pad<mode = "reflect">(c, pads)', {"pads": [0, 0, 2, 1, 0, 0, 1, 3]}),
    "an infinite border": (
        "y = Pad(c, pads, v)",
        {"pads": [0, 1, 2, 0, 0, 0, -1, 3], "v": np.float32("-inf")},
    ),
    "tiles": ("y = Tile(c, times)", {"times": [2, 1, 1, 2]}),
    "blocks": ("y = DepthToSpace<blocksize = 2>(c)", {}),
}


@both_ways
@pytest.mark.parametrize("name", MOVES)
def test_elements_are_moved_again_for_new_values(tmp_path, name, optimize):
    text, constants = MOVES[name]
    graph = f"g (float[1,3,6,7] x) => (y) {{ c = Conv(x, w) {text} }}"
    pair = Pair(tmp_path, graph, w=noise(0, 20, 3, 1, 1), **constants)
    results = [pair.check(optimize, x=noise(seed, 1, 3, 6, 7))["y"] for seed in range(4)]
    assert not np.array_equal(results[2], results[3])


@both_ways
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
def test_a_streaming_cell_of_small_nodes(tmp_path, direction, optimize):
    count = 1 + (direction == "bidirectional")
    graph = f"""g (float[2,1,8] x, float[{count},1,4] h) => (y, next) {{
        all, next = GRU<hidden_size = 4, direction = "{direction}">(x, w, r, "", "", h)
        gate = Sigmoid(all)  root = Sqrt(gate)  mixed = Gemm<transB = 1>(m, m, bias)
        ratio = Div(all, root)  turned = MatMul(ratio, mixed)  y = Softmax(turned) }}"""
    weights = {"w": noise(1, count, 12, 8), "r": noise(2, count, 12, 4), "m": noise(3, 4, 4)}
    pair, h = Pair(tmp_path, graph, bias=noise(4, 4), **weights), noise(5, count, 1, 4)
    for seed in range(5):
        h = pair.check(optimize, x=noise(seed, 2, 1, 8), h=h)["next"]


BRANCHES = """g (float[2,80] x, bool flag, int64 count) => (y, z, rows) {
    doubled = Add(x, x)
    y = If(flag) <
        then_branch = a () => (float[2,80] p) { t = Tanh(doubled) p = Mul(t, w) },
        else_branch = b () => (float[2,80] q) { q = Sub(doubled, w) }>
    z, rows = Loop(count, "", y) <body = c (int64 i, bool go, float[?,80] s) => (bool on, float[?,80] u, float r) {
        on = Identity(go)  u = Concat<axis = 0>(s, x)  r = ReduceSum<keepdims = 0>(u) }> }"""  # noqa: E501


@both_ways
@pytest.mark.parametrize("causal", [0, 1])
def test_fused_transformer_operators_follow_their_values_and_masks(tmp_path, causal, optimize):
    graph = f"""g (float[2,6,16] x, int32[2,6] mask) => (float[2,6,16] y) {{
        a = com.microsoft.Attention<num_heads = 2, unidirectional = {causal}>(x, w, b, mask)
        n = com.microsoft.SkipLayerNormalization(a, x, gain, shift)
        y = com.microsoft.FastGelu(n, shift) }}"""
    weights = {"w": noise(1, 16, 48) / 4, "b": noise(2, 48)}
    pair = Pair(tmp_path, graph, gain=noise(3, 16), shift=noise(4, 16), **weights)
    for seed in range(5):
        mask = (np.arange(6) < [[6 - seed], [seed + 1]]).astype(np.int32)
        pair.check(optimize, x=noise(seed, 2, 6, 16), mask=mask)


@both_ways
def test_branches_and_loops_follow_their_feeds(tmp_path, optimize):
    pair = Pair(tmp_path, BRANCHES, w=noise(0, 80))
    for seed, (flag, count) in enumerate([(1, 2), (1, 2), (1, 2), (0, 2), (0, 5), (1, 1), (1, 1)]):
        pair.check(optimize, x=noise(seed, 2, 80), flag=np.array(bool(flag)), count=np.array(count))


def test_a_kept_run_is_repeated_within_its_branch_until_the_other_is_taken(tmp_path):
    graph = BRANCHES.partition("z, rows = ")[0].replace(", z, rows", "") + "}"
    pair = Pair(tmp_path, graph, w=noise(0, 80))
    machines = []
    for seed, flag in enumerate([True, True, True, False]):
        pair.check(False, x=noise(seed, 2, 80), flag=np.array(flag), count=np.array(0))
        machines.append(pair.session._rerun.machine)
    assert machines[0] is machines[2] is not machines[3]


def test_a_fault_in_a_compiled_body_names_its_node(tmp_path):
    graph = """g (float[4] x, int64 at, bool flag) => (y) { y = If(flag) <
        then_branch = a () => (float p) { [pick] p = Gather(x, at) },
        else_branch = b () => (float q) { q = ReduceSum<keepdims = 0>(x) }> }"""
    pair, feeds = Pair(tmp_path, graph), {"x": noise(0, 4), "flag": np.array(True)}
    pair.check(True, at=np.array(1), **feeds)
    with pytest.raises(OpscopeError, match="'pick'.*found 9"):
        pair.ws.run({"at": 9, **feeds}, optimize=True)


DECODER = """g (float[1,4,n,24] q, float[1,2,n,24] new, float[1,2,past,24] cache, float[1,1,1,total] mask)
    => (y, all) {
    all = Concat<axis = 2>(cache, new)
    length = Shape<start = 2, end = 3>(all)
    spread = Concat<axis = 0>(front, length, size)  merged = Concat<axis = 0>(heads, length, size)
    k1 = Unsqueeze(all, two)  k2 = Expand(k1, spread)  keys = Reshape(k2, merged)
    halved = Mul(all, half)
    v1 = Unsqueeze(halved, two)  v2 = Expand(v1, spread)  values = Reshape(v2, merged)
    turned = Transpose<perm = [0, 1, 3, 2]>(keys)
    raw = MatMul(q, turned)  scaled = Mul(raw, half)  masked = Add(scaled, mask)
    shares = Softmax(masked)  y = MatMul(shares, values) }"""  # noqa: E501


def decoder(folder):
    return Pair(
        folder, DECODER, front=[1, 2, 2], heads=[1, 4], size=[24], two=[2], half=np.float32(0.5)
    )


def token(pair, cache, count, **changed):
    total = cache.shape[2] + count
    feeds = {
        "q": noise(total, 1, 4, count, 24),
        "new": noise(total + 99, 1, 2, count, 24),
        "cache": cache,
    }
    return pair.check(True, **feeds | {"mask": noise(total, 1, 1, 1, total)} | changed)


def test_a_growing_cache_is_compiled_for_once(tmp_path):
    pair = decoder(tmp_path)
    cache = token(pair, noise(0, 1, 2, 0, 24), 20)["all"]
    for _ in range(20):
        cache = token(pair, cache, 1)["all"]
    programs = pair.session.optimizer._main
    assert programs.compilations == 2  # the prompt, and all the tokens
    graph = programs._general[0][1].compilation.last.model.graph
    assert [node.type for node in graph.sorted_nodes()] == ["Concat", "Mul", "Attention"]
    token(pair, noise(1, 1, 2, 3, 24), 7)
    token(pair, noise(1, 1, 2, 1, 24), 1)


def test_attention_for_one_token_keeps_nan_in_its_head(tmp_path):
    cache = noise(0, 1, 2, 5, 24)
    cache[0, 1, 2, 3] = np.nan
    y = token(decoder(tmp_path), cache, 1)["y"]
    assert np.isnan(y).all(axis=(0, 2, 3)).tolist() == [False, False, True, True]


def test_a_table_keeps_the_order_of_kernels_and_of_python():
    a, b, c = np.arange(6.0), np.zeros(6), np.zeros(6)
    table = CallTable([copying(b, a[::-1]), lambda: np.negative(b, out=b), copying(c, b)])
    copying(b, a)()  # so that the kernel is compiled, and the table can hold it
    for step in (0, 10):
        a += step
        table()
        assert c.tolist() == (-a[::-1]).tolist()


def test_a_first_start_compiles_the_common_kernels_in_another_process_once(tmp_path, monkeypatch):
    started = []

    def start(command, **_):
        started.append(command)
        return SimpleNamespace(wait=int, kill=int)

    monkeypatch.setattr(warm_up, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(warm_up.os, "cpu_count", lambda: 2)
    monkeypatch.setattr(warm_up.subprocess, "Popen", start)
    warm_up.warm_up_in_background()
    monkeypatch.setattr("sys.argv", started[0][-2:])
    monkeypatch.delattr("os.nice")
    runpy.run_module(started[0][-2], run_name="__main__")
    warm_up.warm_up_in_background()
    assert len(started) == 1
    assert elementwise.binary.overloads and product.multiply.overloads
