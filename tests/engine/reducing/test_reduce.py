import shlex
import sys

import numpy as np
import onnx
import pytest

from opscope.engine import OpscopeError, Workspace
from opscope.engine.reducing.case import Case, Failure, Symptom
from opscope.engine.reducing.search import Search
from opscope.engine.session import Session
from opscope.resources import sample_path
from tests.support.cli import opscope
from tests.support.corpus import corpus_file
from tests.support.deployed_models import between_quantisers, noise, written
from tests.support.ir_models import openvino_model, run_openvino
from tests.support.models import run_onnxruntime

DIGITS = sample_path("digits")
_LOOP = """g (float[4] x) => (float[4] y) {
    start = Abs(x)
    loop = Loop(trips, yes, start) <body = b (int64 i, bool go, float[4] v)
            => (bool again, float[4] next) {
        again = Identity(go)
        less = Sub(v, one)
        root = Sqrt(less)
        sine = Sin(root)
        next = Mul(sine, sine)
    }>
    y = Neg(loop)
}"""
_BRANCHES = """g (float[4] x) => (float[4] y) {
    start = Abs(x)
    y = If(yes) <
        then_branch = t () => (float[4] b) { a = Neg(start) b = Exp(a) },
        else_branch = e () => (float[4] f) { c = Cos(start) d = Sin(c) f = Relu(d) }
    >
}"""
_CALL = """g (float[4] x) => (float[4] y) { a = Abs(x) y = own.Block(a) }
<domain: "own", opset_import: ["" : 17]>
Block (p) => (s) { q = Neg(p) r = Sin(q) s = Exp(r) }"""
_CONSTANTS = {"trips": np.int64(5), "yes": np.array(True), "one": np.float32(1)}


class Holding(Failure):
    """Fails while it has all of these operators. Every candidate must be a model that runs."""

    def __init__(self, folder, *types):
        self.path, self.types = folder / "candidate.onnx", set(types)

    def symptom(self, case, wait):
        case.save(self.path)
        onnx.checker.check_model(self.path, full_check=True)
        run_onnxruntime(self.path, dict(case.feeds))
        return Symptom(1, "") if self.types <= {node.type for node in case.nodes} else None


def shrunk(path, feeds, *types):
    search = Search(Case(Session.open(path).model, feeds), Holding(path.parent, *types))
    search.shrink()
    return sorted(node.type for node in search.best.nodes), search.tries


def script(folder, code):
    (folder / "my check.py").write_text(
        f"import sys\ndata = open(sys.argv[1], 'rb').read()\n{code}"
    )
    return f"{shlex.join([sys.executable, '-S', str(folder / 'my check.py')])} {{}}"


@pytest.mark.parametrize(("types", "most"), [(("Sin",), 11), (("Cos", "Sin"), 45)])
def test_a_long_chain_takes_few_tries(tmp_path, types, most):
    kinds = {40: "Cos", 170: "Sin"}
    nodes = " ".join(f"t{i + 1} = {kinds.get(i, 'Neg')}(t{i})" for i in range(256))
    path = written(tmp_path / "m.onnx", f"g (float[4] t0) => (float[4] t256) {{ {nodes} }}")
    left, tries = shrunk(path, {"t0": noise(4)}, *types)
    assert left == list(types) and tries <= most


@pytest.mark.parametrize(
    ("text", "types", "expected"),
    [
        (_LOOP, ["Sin"], ["Sin"]),
        (_LOOP, ["Loop", "Sin"], ["Identity", "Loop", "Mul", "Sin"]),
        (_BRANCHES, ["Sin"], ["Sin"]),
        (_BRANCHES, ["If", "Relu"], ["Identity", "If", "Relu"]),
        (_CALL, ["Sin"], ["Sin"]),
    ],
    ids=["out of a loop", "within a loop", "idle branch", "within an If", "function"],
)
def test_subgraphs_shrink_too(tmp_path, text, types, expected):
    path = written(tmp_path / "m.onnx", text, **_CONSTANTS)
    assert shrunk(path, {"x": noise(4)}, *types)[0] == expected


def test_a_nan_in_a_later_turn_of_a_loop_reduces_to_its_node(tmp_path):
    path, out = written(tmp_path / "m.onnx", _LOOP, **_CONSTANTS), tmp_path / "small.onnx"
    outcome = opscope("reduce", path, out, "--value", "x=5", "--stop-on", "nonfinite", "--json")
    assert (outcome.status, outcome.json["nodes"]) == (0, ["root"])
    assert np.isnan(
        run_onnxruntime(out, dict(np.load(tmp_path / "small.inputs.npz")))["root"]
    ).all()


def test_a_runtimes_fault_still_shows_in_the_reduced_model(tmp_path):
    path, out = between_quantisers(tmp_path / "m.onnx", outlier=300), tmp_path / "small.onnx"
    outcome = opscope("reduce", path, out, "--against", "onnxruntime", "--json")
    assert outcome.json["nodes"] == ["d", "conv", "q2"]
    feeds = tmp_path / "small.inputs.npz"
    assert opscope("compare", out, "--against", "onnxruntime", "--inputs", feeds).status == 1


def test_a_refusal_reduces_behind_a_node_that_opscope_cannot_run(tmp_path):
    text = "g (float[4] x) => (float[4] y) { a = Neg(x) b = own.Mystery(a) y = Abs(b) }"
    path = written(tmp_path / "m.onnx", text)
    outcome = opscope("reduce", path, tmp_path / "small.onnx", "--against", "onnxruntime", "--json")
    assert outcome.json["nodes"] == ["b"] and "Mystery" in outcome.json["failure"]


def test_a_command_keeps_failing_in_the_same_way(tmp_path):
    (folder := tmp_path / "a folder").mkdir()
    code = "open(sys.argv[1][:-4] + 'inputs.npz')\nassert b'Softmax' not in data\nraise KeyError"
    out = folder / "small one.onnx"
    outcome = opscope("reduce", DIGITS, out, "--command", script(folder, code))
    assert outcome.status == 0 and "Every try failed" not in outcome.out
    assert [node.op_type for node in onnx.load(out).graph.node] == ["Softmax"]
    assert "Every try" in opscope("reduce", DIGITS, out, "--command", script(folder, "1 / 0")).out


def test_external_weights_are_taken_in(tmp_path):
    model, out = tmp_path / "m.onnx", tmp_path / "small.onnx"
    onnx.save(onnx.load(DIGITS), model, save_as_external_data=True, location="weights")
    command = script(tmp_path, r"sys.exit(b'\x1a\x05conv2' in data)")
    assert opscope("reduce", model, out, "--command", command, "--json").json["nodes"] == ["conv2"]
    (tmp_path / "weights").unlink()
    assert run_onnxruntime(out, dict(np.load(tmp_path / "small.inputs.npz")))


@pytest.mark.parametrize("name", ["small.xml", "small.onnx"])
def test_an_ir_model_reduces_to_either_format(tmp_path, name):
    import openvino as ov

    ops = ov.opset13
    model, _ = openvino_model(lambda x: ops.exp(ops.sin(ops.relu(x))), [noise(4)])
    ov.save_model(model, tmp_path / "m.xml", compress_to_fp16=False)
    command = script(tmp_path, "sys.exit(b'Sin' in data)")
    outcome = opscope("reduce", tmp_path / "m.xml", tmp_path / name, "--command", command, "--json")
    assert len(outcome.json["nodes"]) == 1
    feeds = dict(np.load(tmp_path / "small.inputs.npz"))
    (x,), (y,) = feeds.values(), run_openvino(tmp_path / name, feeds).values()
    np.testing.assert_allclose(y, np.sin(x), atol=1e-5)


def test_fastestdet_reduces_to_its_resize(tmp_path):
    command = script(tmp_path, r"sys.exit(b'\x22\x06Resize' in data)")
    model = corpus_file("onnx/fastestdet.onnx")
    report = opscope("reduce", model, tmp_path / "small.onnx", "--command", command, "--json").json
    assert len(report["nodes"]) == 1 and report["tries"] <= 12


@pytest.mark.parametrize(
    ("out", "options", "words"),
    [
        ("o.onnx", ["--stop-on", "nonfinite"], "nothing to reduce"),
        ("o.onnx", [], "name one way to fail"),
        ("o.onnx", ["--command", "check"], "needs {}"),
        ("o.onnx", ["--command", "cat {} | wc"], "without a shell"),
        ("o.onnx", ["--command", "/no such/program {}"], "'/no' cannot be started"),
        ("o.txt", ["--stop-on", "zeros"], "must end in .onnx"),
        ("m.onnx", ["--stop-on", "zeros"], "overwrite the model itself"),
    ],
)
def test_what_cannot_be_reduced_writes_nothing(tmp_path, out, options, words):
    (tmp_path / "m.onnx").write_bytes(DIGITS.read_bytes())
    outcome = opscope("reduce", tmp_path / "m.onnx", tmp_path / out, *options)
    assert outcome.status == 2 and words in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_from_python(tmp_path):
    ws = Workspace.open(sample_path("planted_nan"))
    feeds = dict(np.load(sample_path("planted_nan").with_suffix(".inputs.npz")))
    assert ws.reduce(tmp_path / "small.onnx", feeds, stop_on="nonfinite").nodes == ["deviation"]
    assert not ws.history
    with pytest.raises(OpscopeError, match="nothing to reduce"):
        Workspace.open(DIGITS).reduce(tmp_path / "small.onnx", against="onnxruntime")
