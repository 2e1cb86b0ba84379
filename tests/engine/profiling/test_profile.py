import numpy as np
import pytest

from opscope.engine import Workspace
from opscope.engine.compare.graph_index import GraphIndex
from opscope.engine.compare.runtimes.record import Kernel
from opscope.engine.profiling.attribution import Attribution, marked
from opscope.engine.session import Session
from opscope.resources import sample_path
from tests.support.cli import opscope
from tests.support.deployed_models import noise, written
from tests.support.models import doubling_loop, workspace_of

_BLOCKS = """g (float[1,16,64,64] x) => (float[1,16,62,62] y) {
    ["/small/conv"] a = Conv(x, narrow)
    ["/small/relu"] b = Relu(a)
    ["/large/conv"] c = Conv<pads=[3,3,3,3]>(b, wide)
    ["/large/relu"] d = Relu(c)
    ["</td><b>"] y = MaxPool<kernel_shape=[1,1]>(d)
}"""


@pytest.fixture
def blocks(tmp_path):
    return written(
        tmp_path / "m.onnx", _BLOCKS, narrow=noise(16, 16, 1, 1), wide=noise(16, 16, 9, 9)
    )


@pytest.mark.parametrize("runtime", [None, "onnxruntime", "openvino"])
def test_every_node_has_a_time_and_the_totals_add_up(blocks, runtime):
    report = opscope("profile", blocks, *(["--against", runtime] if runtime else []), "--json").json
    nodes, total = report["nodes"], report["total_seconds"]
    assert list(nodes) == Workspace.open(blocks).nodes and report["runs"] == 11
    assert nodes["/large/conv"]["seconds"] > 0 < nodes["/small/conv"]["seconds"]
    assert sum(node["seconds"] for node in nodes.values()) == pytest.approx(total)
    assert sum(x["seconds"] for x in report["operators"].values()) == pytest.approx(total)
    large = nodes["/large/conv"]["seconds"] + nodes["/large/relu"]["seconds"]
    assert report["groups"]["large"] == {"seconds": pytest.approx(large), "nodes": 2}
    for scope in ("small", "large"):
        assert nodes[f"/{scope}/relu"]["fused_into"] == (runtime and f"/{scope}/conv")


def test_a_kernels_median_goes_to_the_nodes_that_it_stands_for(blocks):
    analysis = Session.open(blocks).snapshot.analysis
    first, *_, last = (node.name for node in marked(analysis.model).graph.nodes.values())
    kernels = [
        Kernel("in", "Reorder", [5], reads=["x"], writes=["r"]),
        Kernel("one", "Conv", [2, 900, 1], [f"fused {first}_7"], reads=["r"], writes=["s"]),
        Kernel("two", "Conv", [30], computes=["d"], reads=["s"], writes=["t"]),
        Kernel("out", "Reorder", [7], reads=["t"], writes=["d"]),
        Kernel("pool", "MaxPool", [4], [last], reads=["d"], writes=["y"]),
        Kernel("stray", "Other", [1]),
    ]
    found = Attribution(GraphIndex(analysis, {}), kernels)
    times = [(each.seconds, each.added_seconds) for each in found.times.values()]
    assert times == [(7, 5), (0, 0), (30, 0), (0, 0), (11, 7)]
    assert found.unassigned_seconds == 1


@pytest.mark.parametrize("runtime", [None, "onnxruntime"])
def test_a_loops_time_goes_to_the_nodes_inside(runtime):
    ws, feeds = workspace_of(doubling_loop(50)), {"x": np.ones(1, np.float32)}
    profile = ws.profile(feeds, against=runtime, repeats=3)
    assert profile.nodes["twice"].seconds > 0
    assert "twice (Add)" in repr(profile)


def test_a_model_with_primitives_is_timed_as_its_export():
    ws = Workspace.open(sample_path("digits"))
    ws.insert_node("Power", "image", attributes={"scale": 2.0, "power": 2.0}, name="square")
    profile = ws.profile(against="onnxruntime", repeats=1)
    assert profile.nodes["square"].seconds > 0 and "export" in profile.notes[0]


def test_the_report_keeps_names_as_text(blocks, tmp_path, qapp):
    assert opscope("profile", blocks, "--report", tmp_path / "p.html").status == 0
    page = (tmp_path / "p.html").read_text("utf-8")
    assert "<svg" in page and "/large/conv" in page and "<b>" not in page
