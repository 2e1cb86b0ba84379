"""What each pass does, and what it says when it will not."""

from dataclasses import replace

import numpy as np
import pytest

from opscope.engine import OpscopeError, Workspace
from opscope.engine.compiler import pipeline
from opscope.engine.compiler.stages import CompileError, Pass
from opscope.engine.kernels import threads
from opscope.engine.kernels.simd import W
from opscope.engine.ops.convolution import winograd
from opscope.engine.ops.core.cost import multiply_adds
from opscope.engine.ops.shape.shaping import Flatten
from tests.support.compiled import assert_same_values, compiled, finished_machine, types_in
from tests.support.models import run_onnxruntime, session_of
from tests.support.random_graphs import Builder


def check(b, shape, *outputs):
    """The stages by name, once the optimised run has matched ONNX Runtime."""
    model, feeds = b.model({"x": shape}, outputs), {"x": b.normal(*shape)}
    session = session_of(model)
    assert_same_values(Workspace(session).run(feeds, optimize=True), run_onnxruntime(model, feeds))
    return {stage.name: stage for stage in compiled(session, feeds).stages}


def reasons(stage, declined):
    return " | ".join(each.reason for each in stage.rewrites if each.declined == declined)


def test_trimming_and_folding():
    b = Builder()
    b("Exp", "x")
    factor = b("Mul", b("Sqrt", 4.0), b("Cast", b("Gather", b("Shape", "x"), [1]), to=1))
    stages = check(b, (2, 50), b("Mul", "x", factor))
    assert stages["trim"].rewrites[0].removed == ("Exp0",)
    assert types_in(stages["fold"]) == ["Mul"]
    assert stages["fold"].model.graph.constants[factor].array == 100


def test_a_huge_constant_is_not_folded():
    b = Builder()
    stages = check(b, (3000,), b("Add", "x", b("Expand", 1.0, [3000, 3000])))
    assert "36,000,000" in reasons(stages["fold"], declined=True)


@pytest.mark.parametrize(
    ("spelling", "fused"), [("gelu", "GELU"), ("gelu_tanh", "GELU"), ("hard_swish", "HardSwish")]
)
def test_spelled_out_activations(spelling, fused):
    b = Builder()
    stages = check(b, (4, 50), getattr(b, spelling)("x"))
    assert types_in(stages["fuse_activations"]) == [fused]


def test_something_like_gelu_is_left_alone():
    b = Builder()
    y = b("Mul", b("Mul", "x", 0.5), b("Add", b("Erf", b("Div", "x", 1.42)), 1.0))
    assert len(types_in(check(b, (4, 50), y)["memory"])) == 5


def test_a_transformer_block_becomes_a_few_nodes():
    b = Builder()
    attended = b("Add", b.dense(b.attention("x", "", 2, 16), 32, 32), "x")
    last = check(b, (1, 12, 32), b.gelu(b.dense(b.layer_norm(attended, 32), 32, 64)))["memory"]
    assert [name for name in types_in(last) if name != "Reshape"] == [
        *["MatMul+Add"] * 3, "Attention", "MatMul+Add", "LayerNorm", "MatMul+Add+GELU",
    ]  # fmt: skip


@pytest.mark.parametrize("mask_shape", [(1, 1, 1, 20), (2, 1, 1, 20), (20, 20), (20, 1), (1,)])
def test_fused_attention_follows_a_mask_that_changes_between_runs(mask_shape):
    b = Builder()
    model = b.model({"x": (2, 20, 32), "mask": mask_shape}, [b.attention("x", "mask", 2, 16)])
    session = session_of(model)
    for hidden in range(4):
        feeds = {"x": b.normal(2, 20, 32), "mask": b.normal(*mask_shape)}
        feeds["mask"][..., 1 : 1 + hidden] = -np.inf
        got = Workspace(session).run(feeds, optimize=True)
        assert_same_values(got, run_onnxruntime(model, feeds))
    assert "Attention" in types_in(compiled(session, feeds).last)


def test_a_residual_block_fuses_and_remembers_its_sources():
    b = Builder()
    first = b("Relu", b.conv("x", 16, 16))
    scale, bias, mean = b.normal(3, 16)
    normalised = b("BatchNormalization", b.conv(first, 16, 16), scale, bias, mean, scale**2 + 1)
    stages = check(b, (1, 16, 6, 6), b("Relu", b("Add", normalised, first)))
    last, source = stages["memory"], stages["source"].model.graph
    assert types_in(last) == ["Reorder", "Conv+Relu", "Conv+BatchNormalization+Add+Relu", "Reorder"]
    fused = last.model.locate("Conv2")[1]
    assert [source.nodes[i].label for i in last.sources[fused.id]][-2:] == ["Add4", "Relu5"]
    facts = list(map(last.analysis.facts.get, fused.inputs))
    assert 2 * multiply_adds(fused.origin, facts) == 2 * 36 * 16 * 16 * 9


def test_an_output_stops_a_fusion():
    b = Builder()
    y = b.conv("x", 8, 8)
    assert f"'{y}' is an output" in reasons(
        check(b, (1, 8, 6, 6), y, b("Relu", y))["fuse_layers"], True
    )


def test_padding_is_written_by_the_producer_and_weights_are_padded():
    b = Builder()
    first = b.conv("x", 16, 21, kernel=1)
    stages = check(b, (1, 16, 8, 8), b.conv(first, 21, 21, strides=[2, 2]))
    last = stages["memory"]
    assert last.analysis.layout(first).padding[:2] == ((0, 0, 1, 1), (0, 0, 0, 0))
    session = session_of(b.model({"x": (1, 16, 8, 8)}, [first]))
    packed = finished_machine(session, last, {"x": b.normal(1, 16, 8, 8)}).tensor("c0:packed")
    assert len(packed) == 21 + -21 % W and not packed[21:].any()
    np.testing.assert_array_equal(packed[:21], b.constants["c0"])


def test_redundant_reorders_go():
    b = Builder()
    there = b("Reorder", b.conv("x", 16, 16, 1), domain="opscope", format="byxf")
    y = b("Add", b.conv(there, 16, 16, 1), b.conv("x", 16, 16, 1))
    session, feeds = session_of(b.model({"x": (1, 16, 5, 5)}, [y])), {"x": b.normal(1, 16, 5, 5)}
    stages = {stage.name: stage for stage in compiled(session, feeds).stages}
    assert types_in(stages["formats"]).count("Reorder") == 5
    assert types_in(stages["remove_reorders"]).count("Reorder") == 2
    assert_same_values(Workspace(session).run(feeds, optimize=True), Workspace(session).run(feeds))


@pytest.mark.parametrize("batch", [1, 3])
def test_concatenation_in_place(batch):
    b = Builder()
    parts = b.conv("x", 16, 16, 1), b("Softsign", b.conv("x", 16, 32, 1)), b.conv("x", 16, 5, 1)
    joined = b("Concat", *parts, axis=1)
    last = check(b, (batch, 16, 7, 7), b.conv(joined, 53, 8, kernel=5))["memory"]
    assert last.analysis.layout(parts[2]).padding[:2] == ((0, 48, 2, 2), (0, 0, 2, 2))
    assert last.analysis.layout(parts[0]).padding[:2] == ((0, 0, 2, 2), (0, 37, 2, 2))


def test_a_concatenation_of_partial_blocks_is_declined():
    b = Builder()
    joined = b("Concat", b.conv("x", 16, 5, 1), b.conv("x", 16, 16, 1), axis=1)
    assert "5 channels" in reasons(check(b, (1, 16, 7, 7), b("Relu", joined))["concat"], True)


@pytest.mark.parametrize(("size", "channels", "tile"), [(30, 40, 4), (13, 128, 2)])
def test_winograd_is_redone_when_a_value_is_not_finite(size, channels, tile):
    b, shape = Builder(), (1, channels, size, size)
    y = b("Relu", b("Add", b.conv("x", channels, channels), "x"))
    assert f"F({tile},3)" in reasons(check(b, shape, y)["winograd"], declined=False)
    workspace = Workspace(session_of(b.model({"x": shape}, [y])))
    for bad in (0, np.inf, 0, np.nan, 3e38):
        x = b.normal(*shape)
        x[0, 1, 3, 4] = bad
        assert_same_values(workspace.run({"x": x}, optimize=True), workspace.run({"x": x}))


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("shape", [(1, 64, 57, 50), (3, 32, 33, 19)])
def test_winograd_gives_each_thread_a_band(shape, count, monkeypatch):
    monkeypatch.setattr(threads, "_count", min(count, threads.MOST_THREADS))
    monkeypatch.setattr(winograd, "thread_count", lambda: count)  # as planned for another count
    b = Builder()
    y = b("Relu", b("Add", b.conv("x", shape[1], shape[1]), "x"))
    assert "F(4,3)" in reasons(check(b, shape, y)["winograd"], declined=False)


def test_the_verifier_names_a_pass_that_breaks_the_graph(monkeypatch):
    def flatten(rewriter):
        node, _ = next(rewriter.nodes())
        rewriter.replace("wrong", "", [node], [rewriter.successor(node, Flatten())])

    monkeypatch.setattr(pipeline, "OPTIMIZED_PASSES", (Pass("flatten", "", "", flatten),))
    b = Builder()
    session = session_of(b.model({"x": (2, 3, 4)}, [b("Relu", "x")]))
    with pytest.raises(CompileError, match="'flatten' broke the graph: 'Relu0' was 2x3x4"):
        pipeline.compile_model(session.snapshot.analysis)


def test_a_faulty_graph_fails_as_it_does_unoptimised():
    b = Builder()
    workspace = Workspace(session_of(b.model({"x": (1, "c", 5, 5)}, [b.conv("x", 4, 4)])))
    with pytest.raises(OpscopeError, match="node 'Conv0': expected 4 input channels.*found 3"):
        workspace.run({"x": b.normal(1, 3, 5, 5)}, optimize=True)


def test_state_and_the_batch_limit():
    b = Builder()
    settings = {"domain": "opscope", "buffer": "total", "shape": [3, 80], "filler": "one"}
    held = b("MutableData", **settings)
    b("MutableData", b("Add", b.dense("x", 80, 80), held), **settings)
    late = b("MutableData", **settings)
    y = b("Power", b.dense(late, 80, 80), domain="opscope", scale=2.0)
    model = b.model({"x": (3, 80)}, [y])
    ordinary, optimized = Workspace(session_of(model)), Workspace(session_of(model))
    for limit in (3, 3, 2, 1, 0, 0):
        feeds = {"x": b.normal(3, 80)}
        got = optimized.run(feeds, optimize=True, batch_limit=limit)
        assert_same_values(got, ordinary.run(feeds, batch_limit=limit))


def test_edits_sizes_and_optional_inputs_are_followed():
    b = Builder()
    y = b("Relu", b.conv("x", 8, 8))
    session = session_of(b.model({"x": (1, 8, "h", 6), "c1": (8,)}, [y]))
    workspace, kept = Workspace(session), []
    for height in (4, 9, 4, 5, 6, 7, 8, 4):
        feeds = {"x": b.normal(1, 8, height, 6), **({"c1": b.normal(8)} if height % 2 else {})}
        kept.append((workspace.run(feeds, optimize=True), workspace.run(feeds)))
        if height == 6:
            workspace.set_tensor("c0", b.normal(8, 8, 3, 3))
    for got, want in kept:
        assert_same_values(got, want)


def test_declared_memory_dependencies_are_honoured():
    b = Builder()
    y = b("Exp", b("Neg", b("Abs", b("Sin", "x"))))
    session, feeds = session_of(b.model({"x": (100,)}, [y])), {"x": b.normal(100)}

    def shares():
        plan = compiled(session, feeds).plan
        return plan.buffer_of["Neg2"] in plan.shares_with(plan.buffer_of["Sin0"])

    assert shares()
    graph, node = session.model.locate("Neg2")
    apart = graph.with_nodes([replace(node, memory_dependencies=frozenset(["Sin0"]))])
    session = type(session)(replace(session.model, graph=apart))
    assert not shares()
