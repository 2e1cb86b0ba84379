"""The planner against a plain search, and what it leaves for later."""

import random

import numpy as np
import pytest
from onnx.helper import make_node

from opscope.engine.compiler.memory import Buffer, MemoryPlan, _place
from opscope.engine.kernels.arrays import CACHE_LINE
from tests.support.models import make_model, session_of


@pytest.mark.parametrize("seed", range(30))
def test_each_buffer_gets_the_lowest_place_that_is_free(seed):
    rng, buffers = random.Random(seed), []
    for index in range(40):
        first, size = rng.randrange(20), rng.randrange(1, 500)
        last = first + rng.randrange(seed + 1)
        buffers.append(Buffer({f"t{index}": 0}, (f"n{index}",), size, first, last))
    apart = {f"n{index}": {f"n{rng.randrange(200)}"} for index in range(40)}

    def clash(a, b):
        (one,), (other,) = a.writers, b.writers
        return (
            (a.first <= b.last and b.first <= a.last) or one in apart[other] or other in apart[one]
        )

    placed = sorted(_place(buffers, apart), key=lambda buffer: -buffer.size)
    for count, buffer in enumerate(placed):
        taken = [(b.offset, b.offset + b.size) for b in placed[:count] if clash(b, buffer)]
        places = range(0, 30_000, CACHE_LINE)
        free = (at for at in places if all(at + buffer.size <= a or b <= at for a, b in taken))
        assert buffer.offset == next(free)


def test_who_lives_alongside_is_listed_only_when_asked(monkeypatch):
    names = [f"t{i}" for i in range(30)]
    nodes = [make_node("Relu", ["x"], [name], name) for name in names]
    session = session_of(make_model([*nodes, make_node("Sum", names, ["y"])], {"x": [4]}, ["y"]))
    with monkeypatch.context() as patch:
        patch.delattr(MemoryPlan, "conflicts")
        program = session.optimizer.program(session.snapshot.analysis, {"x": np.ones(4, "f")})
    _, node = program.compilation.last.model.locate("t0")
    assert node.memory_dependencies == set(names[1:])
