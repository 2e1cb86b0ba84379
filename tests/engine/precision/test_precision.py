"""Narrow models, held against numpy and ONNX Runtime."""

import json
import runpy
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from opscope.engine import OpscopeError, Workspace
from opscope.engine.errors import CancelledError
from opscope.engine.precision.choosing import curve
from opscope.engine.precision.ordering import Forecast, Source
from opscope.engine.precision.ranges import Spread
from opscope.engine.precision.replaying import Replay
from opscope.engine.precision.study import Study
from opscope.resources import sample_path
from tests.support import models
from tests.support.cli import opscope
from tests.support.models import named, run_onnxruntime, session_of, workspace_of

LOWEST = np.finfo(np.float32).min


def make_model(*parts, **more):
    """With the outputs' types, which ONNX's checker wants."""
    return onnx.shape_inference.infer_shapes(models.make_model(*parts, **more))


def normal(seed, *shape, scale=1.0):
    return (np.random.default_rng(seed).normal(size=shape) * scale).astype(np.float32)


def runs_of(*shape, count=8, seed=100):
    return [{"x": normal(seed + index, *shape) + 1} for index in range(count)]


def error_of(got, expected):
    return np.linalg.norm(np.subtract(got, expected)) / np.linalg.norm(expected)


def network():
    """Every kind of layer, with a residual sum."""
    nodes = [
        named("Conv", "a", "x", "wa", "ba", pads=[1] * 4),
        named("Relu", "ra", "a"),
        named("Conv", "b", "ra", "wb", pads=[1] * 4, group=8),
        named("Add", "sum", "b", "ra"),
        named("Relu", "rs", "sum"),
        named("Conv", "c", "rs", "wc"),
        named("ConvTranspose", "up", "c", "wu", strides=[2, 2], group=2),
        named("MatMul", "mix", "up", "wm"),
        named("Add", "mixed", "mix", "bm"),
        named("Flatten", "flat", "mixed"),
        named("Gemm", "y", "flat", "wy", "by", transB=1),
    ]
    shapes = {"wa": (8, 3, 3, 3), "ba": (8,), "wb": (8, 1, 3, 3), "wc": (4, 8, 1, 1)}
    shapes |= {"wu": (4, 3, 2, 2), "wm": (12, 5), "bm": (5,), "wy": (20, 360), "by": (20,)}
    constants = {
        name: normal(i, *shape, scale=0.3) for i, (name, shape) in enumerate(shapes.items())
    }
    return make_model(nodes, {"x": ["n", 3, 6, 6]}, ["y"], constants, opset=11)


def saved(ws, tmp_path):
    ws.save(path := tmp_path / "narrow.onnx", overwrite=True)
    onnx.checker.check_model(proto := onnx.load(path), full_check=True)
    return proto


def types_in(graph):
    return Counter(node.op_type for node in graph.node)


def deployed(proto, tmp_path):
    """A default session, and the operators that it really runs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session, types_in(onnx.load(tmp_path / "optimised.onnx").graph)


def test_int8_runs_on_integer_kernels_with_the_error_that_was_reported(tmp_path):
    ws, runs = workspace_of(network()), runs_of(1, 3, 6, 6)
    result = ws.precision("int8", runs, min_share=1)
    ws.set_precision(result)
    proto = saved(ws, tmp_path)
    session, kernels = deployed(proto, tmp_path)
    expected = [run_onnxruntime(network(), feeds)["y"] for feeds in runs]
    assert error_of([ws.run(feeds)["y"] for feeds in runs], expected) == pytest.approx(
        result.error, 1e-3
    )
    there = error_of([session.run(None, feeds)[0] for feeds in runs], expected)
    assert there == pytest.approx(result.error, 0.2)
    assert (result.share, result.kept_in_float, len(ws.history)) == (1, [], 1)
    assert result.error < 0.04 and result.unseen_error is not None
    assert (kernels["QLinearConv"], kernels["QLinearAdd"]) == (3, 1)
    weights = [numpy_helper.to_array(x) for x in proto.graph.initializer if x.data_type == 3]
    assert max(np.abs(x).max() for x in weights) == 63


def test_a_layer_kept_between_narrow_ones_stays_float_in_onnx_runtime(tmp_path):
    nodes = [named("Conv", name, source, f"w{name}") for source, name in ("xa", "ab", "by")]
    constants = {f"w{name}": normal(ord(name), 4, 4, 3, 3) for name in "aby"}
    ws = workspace_of(make_model(nodes, {"x": [1, 4, 9, 9]}, ["y"], constants))
    ws.set_precision(ws.precision("int8", runs_of(1, 4, 9, 9, count=2), keep="b"))
    assert deployed(saved(ws, tmp_path), tmp_path)[1]["QLinearConv"] == 2
    ws.bypass_nodes("b_stays_float")
    assert deployed(saved(ws, tmp_path), tmp_path)[1]["QLinearConv"] == 3


@pytest.mark.parametrize("to", ["int8", "float16"])
def test_harm_is_the_error_with_that_node_alone_narrow(to):
    ws, runs = workspace_of(network()), runs_of(1, 3, 6, 6, count=3)
    result = ws.precision(to, runs)
    expected = [ws.run(feeds)["y"] for feeds in runs]
    harms = [figures["harm"] for figures in result.nodes.values()]
    assert harms == sorted(harms, reverse=True)
    for name in ("a", "b", "up", "mix", "y"):
        ws.set_precision(result, keep=result.nodes.keys() - {name})
        found = error_of([ws.run(feeds)["y"] for feeds in runs], expected)
        assert found == pytest.approx(result.nodes[name]["harm"], 0.1), name
        ws.undo()


def choosy():
    """How many values pass depends on the feeds, and on how they are rounded."""
    nodes = [
        named("MatMul", "a", "x", "w"),
        named("Greater", "passes", "a", "zero"),
        named("Reshape", "wanted", "passes", "flat"),
        named("Compress", "some", "a", "wanted"),
        named("ReduceSum", "y", "some"),
    ]
    constants = {"w": normal(0, 6, 200), "zero": np.float32(0), "flat": np.array([-1])}
    return make_model(nodes, {"x": [1, 3, 6, 6]}, ["y"], constants)


@pytest.mark.parametrize("to", ["int8", "bfloat16"])
@pytest.mark.parametrize(
    ("build", "batches"), [(network, [1] * 9), (network, [1, 1, 2, 2, 1, 2]), (choosy, [1] * 6)]
)
def test_replaying_in_place_finds_the_harms_of_fresh_runs(to, build, batches, monkeypatch):
    runs, replays = [{"x": normal(i, size, 3, 6, 6)} for i, size in enumerate(batches)], []
    run = Replay.run
    monkeypatch.setattr(Replay, "run", lambda *given: replays.append(run(*given)))
    replayed = workspace_of(build()).precision(to, runs, min_share=0.6)
    monkeypatch.setattr(Replay, "of", lambda _: None)
    fresh = workspace_of(build()).precision(to, runs, min_share=0.6)
    assert replays or build is choosy
    assert replayed.to_json() == fresh.to_json()


@pytest.mark.filterwarnings("error")
def test_the_mask_that_goes_with_given_tokens_is_no_sample_data():
    nodes = [
        named("Gather", "rows", "table", "input_ids"),
        named("Cast", "weights", "attention_mask", to=1),
        named("MatMul", "y", "weights", "rows"),
    ]
    whole = onnx.TensorProto.INT64, [1, 4]
    graph = helper.make_graph(
        nodes,
        "tokens",
        [helper.make_tensor_value_info(name, *whole) for name in ("input_ids", "attention_mask")],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(normal(0, 9, 5), "table")],
    )
    ws = workspace_of(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))
    assert not ws.precision("float16", {"input_ids": np.array([[1, 2, 3, 4]])}).notes
    with pytest.warns(RuntimeWarning, match="sample data was used for 'input_ids'\\."):
        ws.precision("float16", {"attention_mask": np.ones((1, 4), np.int64)})


def test_no_point_keeps_a_node_whose_values_its_neighbours_round_anyway():
    nodes = [
        named("MatMul", "a", "x", "wa"),
        named("Tanh", "lone", "a"),
        named("MatMul", "y", "lone", "wy"),
    ]
    constants = {"wa": normal(0, 8, 8), "wy": normal(1, 8, 8)}
    ws = workspace_of(make_model(nodes, {"x": [4, 8]}, ["y"], constants))
    study = ws.precision("bfloat16", runs_of(4, 8, count=2)).study
    assert study.measure({"lone"}).error == study.measure(set()).error
    assert study.forecast.curve(set())[1].kept == {"lone"}
    assert [len(point.kept) for point in curve(study)] == [0, 2, 3]
    assert curve(study, {"lone"})[0].kept == {"lone"}


@pytest.mark.parametrize(("loudness", "share"), [(1, 0.5), (1000, 1)])
def test_runs_set_aside_bind_the_error_unless_their_output_is_faint(loudness, share):
    """Two products cancel. Only the runs that are seen get a part that does not."""
    nodes = [
        named("MatMul", "a", "x", "w"),
        named("MatMul", "b", "x", "near"),
        named("Sub", "rest", "a", "b"),
        named("Add", "y", "rest", "z"),
    ]
    weights = normal(0, 32, 32)
    constants = {"w": weights, "near": weights + normal(1, 32, 32, scale=0.01)}
    ws = workspace_of(make_model(nodes, {"x": [8, 32], "z": [1]}, ["y"], constants))
    runs = [feeds | {"z": np.float32([0])} for feeds in runs_of(8, 32)]
    plain = ws.precision("int8", runs, min_share=1)
    for index in set(range(len(runs))) - set(plain.study.unseen):
        runs[index]["z"] += 0.2 * loudness
    all_narrow = ws.precision("int8", runs, min_share=1)
    bound = 0.9 * all_narrow.unseen_error
    assert all_narrow.error < bound
    result = ws.precision("int8", runs, max_error=bound)
    assert result.met and result.share == share
    assert ("says little" in repr(result)) == (share == 1)


def test_bounds_are_kept_and_trade_share_for_error():
    ws, runs = workspace_of(network()), runs_of(1, 3, 6, 6)
    whole = ws.precision("int8", runs, min_share=1)
    half = ws.precision("int8", runs, min_share=0.5)
    assert 0.5 <= half.share < 1 and half.error < whole.error
    bound = 0.7 * whole.error
    within = ws.precision("int8", runs, max_error=bound)
    assert within.met and within.share > 0 and max(within.error, within.unseen_error) <= bound
    assert not ws.precision("int8", runs, max_error=bound, min_share=1).met
    assert not ws.precision("int8", runs, max_error=1e-9).met


def test_the_bias_makes_up_for_the_rounded_weights():
    weights = np.full((64, 4), 0.0234, np.float32)
    weights[0] = 1  # so that all the others round the same way
    nodes = [named("Gemm", "y", "x", "w")]
    ws = workspace_of(make_model(nodes, {"x": [32, 64]}, ["y"], {"w": weights}))
    (feeds,) = runs = runs_of(32, 64, count=1)
    ws.set_precision(ws.precision("int8", runs, min_share=1))
    assert abs((ws.run(feeds)["y"] - feeds["x"] @ weights).mean()) < 0.01


def test_a_range_cuts_off_an_outlier_only_where_that_pays():
    spread = Spread()
    spread.add(np.append(np.abs(normal(0, 4_000_000)), np.float32(30)))
    assert 4 < spread.best().high < 25
    spread = Spread()
    spread.add(np.linspace(-1, 6, 1000, dtype=np.float32))
    assert (spread.best().low, spread.best().high) == pytest.approx((-1, 6), abs=0.03)


@pytest.mark.parametrize(("factor", "kept"), [(640, ["y"]), (2, [])])
def test_boxes_and_scores_share_no_range(factor, kept):
    nodes = [
        named("Conv", "a", "x", "w"),
        named("Sigmoid", "scores", "a"),
        named("Mul", "boxes", "scores", "factor"),
        named("Concat", "both", "boxes", "scores", axis=1),
        named("Conv", "y", "both", "v"),
    ]
    constants = {
        "w": normal(0, 2, 3, 1, 1),
        "v": normal(1, 2, 4, 1, 1),
        "factor": np.float32(factor),
    }
    ws = workspace_of(make_model(nodes, {"x": [1, 3, 6, 6]}, ["both", "y"], constants))
    runs = runs_of(1, 3, 6, 6, count=2)
    result, before = ws.precision("int8", runs), ws.run(runs[0])["both"]
    ws.set_precision(result)
    assert result.kept_in_float == kept
    assert error_of(ws.run(runs[0])["both"][:, 2:], before[:, 2:]) < 0.03


def overflowing():
    nodes = [
        named("MatMul", "a", "x", "w"),
        named("Mul", "square", "a", "a"),
        named("Add", "padded", "square", "large"),
        named("Sqrt", "root", "padded"),
        named("Transpose", "turned", "root"),
        named("MatMul", "y", "turned", "v"),
    ]
    constants = {"w": normal(0, 8, 8, scale=200), "v": normal(1, 4, 8), "large": np.float32(1e5)}
    return make_model(nodes, {"x": [4, 8]}, ["y"], constants)


def test_what_overflows_is_listed_and_kept_in_float(tmp_path):
    ws, (feeds,) = workspace_of(overflowing()), runs_of(4, 8, count=1)
    result = ws.precision("float16", feeds)
    listed = {each.tensor: each.is_constant for each in result.hazards if each.kind == "overflows"}
    assert listed == {"square": False, "padded": False, "large": True}
    assert (result.kept_in_float, result.share) == (["square", "padded", "root"], 1)
    ws.set_precision(result)
    proto = saved(ws, tmp_path)
    assert types_in(proto.graph)["Cast"] == 4
    expected = run_onnxruntime(overflowing(), feeds)["y"]
    for got in (ws.run(feeds)["y"], run_onnxruntime(proto, feeds)["y"]):
        assert got.dtype == np.float32 and error_of(got, expected) < 2e-3
    ws.undo()
    assert not ws.precision("bfloat16", feeds).hazards
    ws.set_precision("float16")
    assert not np.isfinite(ws.run(feeds)["y"]).all()


@pytest.mark.parametrize("to", ["float16", "bfloat16"])
@pytest.mark.parametrize("keep", [(), ("mask",)])
def test_a_mask_stays_a_mask_even_over_a_whole_row(to, keep, tmp_path):
    nodes = [
        named("Mul", "mask", "hidden", "lowest"),
        named("Add", "masked", "x", "mask"),
        named("Softmax", "y", "masked"),
    ]
    ws = workspace_of(make_model(nodes, {"x": [2, 2], "hidden": [2, 2]}, ["y"], {"lowest": LOWEST}))
    feeds = {"x": np.full((2, 2), -40, np.float32), "hidden": np.float32([[0, 1], [1, 1]])}
    assert [each.kind for each in ws.precision(to, feeds).hazards] == ["mask"]
    ws.set_precision(to, keep)
    saved(ws, tmp_path)
    assert ws.run(feeds)["y"].tolist() == [[1, 0], [0.5, 0.5]]


def test_positions_stay_exact_beyond_those_that_were_seen():
    nodes = [
        named("Cast", "place", "position", to=1),
        named("Cos", "wave", "place"),
        named("Mul", "y", "x", "wave"),
    ]
    ws = workspace_of(make_model(nodes, {"x": [1], "position": np.int64([0])}, ["y"]))
    ws.set_precision(ws.precision("float16", {"x": np.float32([1]), "position": np.int64([1])}))
    got = ws.run({"x": np.float32([1]), "position": np.int64([4099])})["y"]
    assert got == pytest.approx(np.cos(4099), abs=1e-3)


def test_a_loop_s_body_is_converted_and_what_it_captures_is_cast_outside(tmp_path):
    declare = helper.make_tensor_value_info
    body = helper.make_graph(
        [
            named("Identity", "again", "go"),
            named("MatMul", "product", "state", "w"),
            named("Add", "next", "product", "x"),
        ],
        "body",
        [declare("i", 7, []), declare("go", 9, []), declare("state", 1, [2, 4])],
        [declare("again", 9, []), declare("next", 1, [2, 4])],
    )
    constants = {"trips": np.int64(3), "yes": np.array(True), "w": normal(0, 4, 4)}
    nodes = [named("Loop", "y", "trips", "yes", "x", body=body)]
    model = make_model(nodes, {"x": [2, 4]}, ["y"], constants)
    model.graph.output[0].CopyFrom(declare("y", 1, [2, 4]))
    ws, (feeds,) = workspace_of(model), runs_of(2, 4, count=1)
    result = ws.precision("float16", feeds)
    assert result.share == 1 and result.nodes["product"]["harm"] > 0
    ws.set_precision(result)
    proto = saved(ws, tmp_path)
    inner = proto.graph.node[-1].attribute[0].g
    assert (types_in(proto.graph)["Cast"], types_in(inner)["Cast"]) == (1, 2)
    expected = run_onnxruntime(model, feeds)["y"]
    assert 0 < error_of(run_onnxruntime(proto, feeds)["y"], expected) < 3e-3


def test_a_long_model_is_tried_in_groups_and_the_culprit_is_still_found():
    nodes = [named("Sin", f"n{i + 1}", f"n{i}" if i else "x") for i in range(420)]
    nodes[200:202] = named("Add", "n201", "n200", "far"), named("Sin", "n202", "n201")
    ws = workspace_of(make_model(nodes, {"x": [16]}, ["n420"], {"far": np.float32(400 * np.pi)}))
    result = ws.precision("float16", {"x": normal(0, 16)})
    assert set(list(result.nodes)[:2]) == {"n201", "n202"} <= set(result.kept_in_float)
    assert max(figures["tried_among"] for figures in result.nodes.values()) > 1


def test_two_layers_that_share_an_error_go_to_float_together():
    sources = [
        Source(frozenset(names), x) for names, x in (("ab", 9), ("a", 0), ("b", 0), ("c", 1))
    ]
    points = Forecast(sources, {"a": 0.2, "b": 0.2, "c": 0.6}).curve(set())
    assert [(sorted(x.kept), x.share) for x in points] == [
        ([], 1),
        (["a", "b"], 0.6),
        (list("abc"), 0),
    ]


@pytest.mark.parametrize("to", ["int8", "float16"])
def test_a_script_repeats_the_edit_without_the_runs(to, tmp_path, monkeypatch):
    onnx.save(network(), tmp_path / "model.onnx")
    ws = Workspace.open(tmp_path / "model.onnx")
    ws.set_precision(ws.precision(to, runs_of(1, 3, 6, 6, count=2), keep="c"))
    ws.export_script(tmp_path / "script.py")
    monkeypatch.setattr(sys, "argv", ["script.py"])
    runpy.run_path(str(tmp_path / "script.py"))
    assert onnx.load(tmp_path / "model.edited.onnx") == saved(ws, tmp_path)


def test_a_study_reports_progress_and_can_be_cancelled():
    model, runs, seen = session_of(network()).model, runs_of(1, 3, 6, 6), []
    Study(model, "int8", runs, lambda done, _: seen.append(done))
    assert seen == sorted(seen) and seen[-1] > 0.9

    def cancel(done, _):
        if done > 0.5:
            raise CancelledError("cancelled")

    with pytest.raises(CancelledError):
        Study(model, "int8", runs, cancel)


def test_refusals_name_their_cause():
    ws = workspace_of(network())
    for call, words in (
        (lambda: ws.set_precision("int4"), "int4"),
        (lambda: ws.set_precision("int8"), "needs a calibration"),
        (lambda: ws.set_precision("int8", (), {"ranges": {}, "means": {}}), "no range"),
        (lambda: ws.set_precision("float16", "missing"), "no node is named"),
        (lambda: ws.precision("int8", []), "at least one run"),
        (lambda: ws.precision("int8", min_share=70), "from 0 to 1"),
    ):
        with pytest.raises(OpscopeError, match=words):
            call()
    assert ws.history == []
    with pytest.warns(RuntimeWarning, match="not calibration data"):
        ws.precision("int8")


def test_the_command_saves_checks_and_reports(tmp_path):
    onnx.save(network(), model := tmp_path / "model.onnx")
    (folder := tmp_path / "runs").mkdir()
    for index, feeds in enumerate(runs_of(1, 3, 6, 6)):
        np.save(folder / f"{index}.npy", feeds["x"])
    out, page = tmp_path / "out.onnx", tmp_path / "page.html"
    start = "precision", model, "--to", "int8", "--input", f"x={folder}", "--save", out
    assert opscope(*start, "--max-error", "1e-9").status == 1 and not out.exists()
    outcome = opscope(
        *start, "--min-share", "0.3", "--keep", "type:Gemm", "--json", "--report", page
    )
    found = json.loads(outcome.out)
    assert (outcome.status, found["runs"], found["unseen_runs"]) == (0, 8, 2)
    assert found["share"] >= 0.3 and "y" in found["kept_in_float"]
    assert found["onnxruntime"]["error"] == pytest.approx(found["error"], 0.2)
    assert found["onnxruntime"]["bytes"] == out.stat().st_size
    assert "<polyline" in page.read_text() and "Warning" not in outcome.err
    assert "not calibration data" in opscope("precision", model, "--to", "int8").out


def test_the_command_tells_whether_the_text_stays():
    start = "precision", sample_path("storyteller"), "--to", "float16"
    found = opscope(*start, "--text", "the", "--steps", "3", "--json").json
    assert found["text"] == found["float_text"] != "" and found["share"] > 0.9
