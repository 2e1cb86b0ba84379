"""Who is blamed for an error, and in what order."""

import numpy as np

from opscope.engine import Workspace
from tests.support.cli import opscope
from tests.support.ir_models import noise
from tests.support.text_models import write_text_model

BLOCK = """block (float[1,2,16,16] x) => (float[1,2,4,4] y) {
    stem = Conv<strides=[2,2]>(x, w)
    pool = MaxPool<kernel_shape=[2,2], strides=[2,2]>(stem)
    branch = Conv(pool, w)
    active = Relu(branch)
    shortcut = Conv(pool, w)
    y = Add(active, shortcut)
}"""


def block(folder):
    return Workspace.open(write_text_model(folder / "m.onnx", BLOCK, w=noise(2, 2, 1, 1)))


def test_the_edited_node_comes_first_and_what_both_sides_share_is_left_out(tmp_path):
    ws = block(tmp_path)
    ws.set_attribute("branch", "strides", [2, 2])
    problem = ws.problems[0]
    assert problem.marked_causes[0] == "branch (edited)"
    assert not {"stem", "pool"} & set(problem.causes)


def test_an_added_node_is_listed(tmp_path):
    ws = block(tmp_path)
    ws.insert_node("Transpose", "active", attributes={"perm": [0, 2, 1, 3]}, name="added")
    assert ws.problems[0].marked_causes[0] == "added (edited)"


def test_a_failed_run_gives_the_causes(tmp_path):
    text = """g (float[1,2,H,H] x) => (float[1,2,?,?] y) {
        pool = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
        up = Resize(pool, , scales)
        y = Add(x, up)
    }"""
    path = write_text_model(tmp_path / "m.onnx", text, scales=np.float32([1, 1, 2, 2]))
    np.savez(tmp_path / "odd.npz", x=noise(1, 2, 7, 7))
    causes = opscope("inspect", path, "--shape", "x=1,2,7,7", "--json").json["problems"][0][
        "causes"
    ]
    result = opscope("run", path, "--inputs", tmp_path / "odd.npz")
    assert result.status == 1
    assert "pool" in causes
    assert all(cause in result.out.split("caused by:")[1] for cause in causes)


def test_a_fault_in_one_branch_is_a_problem(tmp_path):
    text = """g (float[2,3] x, bool c) => (float[?,?] y) { y = If<
        then_branch = a () => (float[?,?] p) { p = MatMul(x, x) },
        else_branch = b () => (float[?,?] q) { q = Neg(x) }>(c)
    }"""
    (problem,) = Workspace.open(write_text_model(tmp_path / "m.onnx", text)).problems
    assert "a branch of 'y' fails if it is taken: MatMul" in problem.message
