import numpy as np
import pytest

from opscope.engine import Workspace
from opscope.engine.errors import RunError
from tests.support.tflite_files import File, T, constant, draw, fed, schema, single

pytestmark = pytest.mark.parametrize("optimize", [False, True])
HANDLE = {"type": schema.TensorType.RESOURCE}


def vector():
    return T(shape=(3,))


def calling(op_type, inputs, outputs, **indices):
    fields = {f"{name}SubgraphIndex": index for name, index in indices.items()}
    return single(op_type, inputs, outputs, **fields)


def add_step(file, op_type):
    a, b, y = vector(), vector(), vector()
    file.subgraph([(op_type, [a, b], [y], {})], [y], [a, b])


@pytest.mark.parametrize("taken", [False, True])
def test_if(tmp_path, rng, optimize, taken):
    inputs = [fed([taken], bool), draw(rng, "f4", (3,)), draw(rng, "f4", (3,))]
    file = calling("IF", inputs, vector(), then=1, **{"else": 2})
    add_step(file, "ADD")
    add_step(file, "MUL")
    file.check(tmp_path, optimize=optimize)


@pytest.mark.parametrize("start", [constant(0), constant(4), constant(-2000), fed(1, "i4")])
def test_while(tmp_path, rng, optimize, start):
    file = calling("WHILE", [start, draw(rng, "f4", (3,))], [T("i4"), vector()], cond=1, body=2)
    count, x, going = T("i4"), vector(), T(bool)
    file.subgraph([("LESS", [count, constant(4)], [going], {})], [going], [count, x])
    later, y = T("i4"), vector()
    steps = [("ADD", [count, constant(1)], [later], {}), ("COS", [x], [y], {})]
    file.subgraph(steps, [later, y], [count, x])
    file.check(tmp_path, optimize=optimize)


def test_a_composite_runs_its_decomposition(tmp_path, rng, optimize):
    a, b = draw(rng, "f4", (3,)), draw(rng, "f4", (3,))
    file = calling("STABLEHLO_COMPOSITE", [a, b], vector(), decomposition=1)
    add_step(file, "SUB")
    (y,) = Workspace.open(file.save(tmp_path)).run(file.feeds, optimize=optimize).values()
    np.testing.assert_array_equal(y, a.values - b.values)


def test_a_composite_on_codes(tmp_path, rng, optimize):
    x, y = draw(rng, "i1", (90,)), T("i1", scale=0.05)
    file = calling("STABLEHLO_COMPOSITE", [x], y, decomposition=1)
    file.subgraph([("RELU", [x], [y], {})], [y], [x])
    (want,) = next(single("RELU", [x], y).reference()).values()
    (got,) = Workspace.open(file.save(tmp_path)).run(file.feeds, optimize=optimize).values()
    np.testing.assert_array_equal(got, want)


def accumulator(dtype, **scaling):
    def value():
        return T(dtype, shape=(3,), **scaling)

    file, handle, before, total, after = File(), T(fields=HANDLE), value(), value(), value()
    named = ("VAR_HANDLE", [], [handle], {"shared_name": "total"})
    steps = [
        ("CALL_ONCE", [], [], {"initSubgraphIndex": 1}),
        named,
        ("READ_VARIABLE", [handle], [before], {}),
        ("ADD", [before, fed([1, 2, 3], dtype, **scaling)], [total], {}),
        ("ASSIGN_VARIABLE", [handle, total], [], {}),
        ("READ_VARIABLE", [handle], [after], {}),
    ]
    file.subgraph(steps, [before, after])
    first = constant([10, 20, 30], dtype, **scaling)
    file.subgraph([named, ("ASSIGN_VARIABLE", [handle, first], [], {})], [])
    return file


def test_variables_last_from_run_to_run(tmp_path, optimize):
    accumulator("i1", scale=0.5, zero=-3).check(tmp_path, runs=3, optimize=optimize)
    file = accumulator("f4")
    workspace = file.check(tmp_path, runs=3, optimize=optimize)
    workspace.reset_state()
    before, after = workspace.run(file.feeds, optimize=optimize).values()
    assert (before.tolist(), after.tolist()) == ([10, 20, 30], [11, 22, 33])


def test_an_edit_of_a_first_value_counts(tmp_path, optimize):
    file = accumulator("f4")
    workspace = Workspace.open(file.save(tmp_path))
    workspace.run(file.feeds, optimize=optimize)
    workspace.set_tensor("t1_1", np.zeros(3, np.float32))
    workspace.reset_state()
    before, _ = workspace.run(file.feeds, optimize=optimize).values()
    assert not before.any()


def test_an_unknown_operator_stops_a_run_by_name(tmp_path, optimize):
    file = single("Mystery", [fed([1, 2, 3])], vector(), custom=b"\xff\xff\xff")
    workspace = Workspace.open(file.save(tmp_path))
    assert workspace.layout("t0_1").shape == (3,)
    with pytest.raises(RunError, match="'Mystery' is unknown"):
        workspace.run(file.feeds, optimize=optimize)
