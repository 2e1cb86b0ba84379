"""An operation gives the same for a blocked tensor as for a plain one, and keeps it blocked."""

import numpy as np
import pytest

from opscope.engine.graph.layout import Layout, Padding
from opscope.engine.graph.memory_format import BLOCKED_BY_LANES
from opscope.engine.graph.stored import Stored
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import run_op
from opscope.engine.ops.core.values import BLOCKED
from opscope.engine.ops.elementwise.activations import Activation, Clip, PRelu
from opscope.engine.ops.elementwise.binary import Binary, Variadic
from opscope.engine.ops.elementwise.cast import Cast
from opscope.engine.ops.elementwise.unary import Unary
from opscope.engine.ops.norm.normalize import BatchNorm, GroupNorm
from opscope.engine.ops.reduction.reduce import Reduce
from opscope.engine.ops.shape.padding import Pad
from opscope.engine.ops.shape.shaping import Transpose
from opscope.engine.ops.shape.slicing import Concat, Slice, Split
from opscope.engine.ops.vision.resize import Resize
from tests.support.single_nodes import reals

F = np.float32
STORED = object()  # marks the operand after it as one to lay out


def cases(x, rng):
    """Each operation with its operands, and whether its results stay blocked."""
    channels, rank = x.shape[1], x.ndim
    vector = rng.random(channels, F) + F(0.5)
    column = vector.reshape(-1, *[1] * (rank - 2))
    spatial = np.arange(2, rank)
    pads = np.array([0, 0, 1, 2][:rank] + [1, 0, 3, -1][:rank])
    for op, *operands in [
        (Activation("sigmoid"),),
        (Activation("softplus"),),
        (Unary("reciprocal"),),
        (Clip(), np.array(0.5, F), np.array(1, F)),
        (PRelu(), column),
        (Binary("add"), np.array([3], F)),
        (Binary("div"), STORED, x + 9),
        (Binary("mul"), STORED, x.mean(tuple(spatial), keepdims=True)),
        (Binary("sub"), STORED, x[:, :1]),
        (Binary("max"), reals(rng, *x.shape)),
        (Binary("mul"), reals(rng, x.shape[-1])),
        (Variadic("mean"), column, STORED, x * 2),
        (Cast(np.dtype(np.float16)),),
        (BatchNorm(), vector, -vector, vector / 2, vector),
        (GroupNorm(), vector, -vector),
        (GroupNorm(2), vector, -vector),
        (Concat(1), STORED, x[:, :5] + 1, STORED, x + 2),
        (Concat(-1), STORED, x + 1),
        (Split(1, 2), np.array([3, channels - 3])),
        (Slice(), np.array([1, 1]), np.array([99, 4]), np.array([1, 2])),
        (Pad(), pads, np.array(5, F)),
        (Pad("reflect"), pads),
        (Resize(), None, F([1, 1, 2, 1.5][:rank])),
        (Resize("cubic"), None, F([1, 1, 2, 1.5][:rank])),
        (Reduce("mean"), spatial),
        (Reduce("log_sum_exp"), spatial[:1]),
    ]:
        yield op, operands, True
    for op, *operands in [
        (Binary("less"), column),
        (Binary("add"), reals(rng, 2, *[1] * rank)),
        (Reduce("sum", keep_dims=False), spatial),
        (Reduce("max"), np.array([1])),
        (Transpose((0, *range(2, rank), 1)),),
        (Slice(), np.array([0]), np.array([99]), np.array([1]), np.array([2])),
        (Pad("edge"), np.ones(2 * rank, int)),
        (Resize(), None, F([1, 2, 1, 1][:rank])),
    ]:
        yield op, operands, False


def dirty(shape, dtype):
    return np.full(shape, 77, dtype)


@pytest.mark.parametrize("shape", [(2, 22, 5, 7), (1, 32, 6, 3), (2, 6, 19)])
@pytest.mark.parametrize(
    "layout",
    [
        *(Layout(None, None, name) for name in (*BLOCKED_BY_LANES.values(), "byxf")),
        Layout(None, None, BLOCKED, Padding((0, 0, 1), (0, 0, 2))),
    ],
    ids=str,
)
def test_blocked_equals_plain(shape, layout):
    rng = np.random.default_rng(0)
    x = reals(rng, *shape)
    for op, operands, keeps in cases(x, rng):
        marked = zip([STORED, x, *operands], [x, *operands], strict=False)
        given = [(value, before is STORED) for before, value in marked if value is not STORED]
        laid_out = [Stored.from_logical(value, layout) if lay else value for value, lay in given]
        with np.errstate(all="ignore"):
            wanted = run_op(op, Context(), [value for value, _ in given])
            found = run_op(op, Context(dirty), laid_out)
        for got, want in zip(found, wanted, strict=True):
            if keeps and layout == Layout(None, None, BLOCKED):
                assert isinstance(got, Stored), op
            if isinstance(got, Stored):
                clean = Stored.from_logical(got.logical(), got.layout)
                assert np.array_equal(got.buffer, clean.buffer), f"{op} left its spare lanes dirty"
                got = got.logical()
            np.testing.assert_allclose(got, want, 1e-5, 1e-5, err_msg=str(op), strict=True)
