"""Edge cases whose inputs have sizes that only a run tells."""

import numpy as np
import pytest

from tests.support.ir_models import noise
from tests.support.models import run_onnxruntime, workspace_of
from tests.support.single_nodes import single_node

CASES = {
    "rotary offset": single_node(
        "ms.RotaryEmbedding", [noise(1, 3, 8), np.int64([2]), noise(9, 4), noise(9, 4)], fed=(1,)
    ),
    "overhang": single_node("MaxPool", [noise(1, 1, 2, 2)], kernel_shape=[3, 3], strides=[2, 2]),
    "mask of one column": single_node(
        "ms.Attention",
        [noise(2, 3, 4), noise(4, 12), noise(12), np.int32([[1], [0]])],
        fed=(0, 3),
        num_heads=1,
    ),
}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_the_runtime(name, optimize):
    model, feeds = CASES[name]
    for info in model.graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            dim.dim_param = f"{info.name}_{axis}"
    got = workspace_of(model).run(feeds, optimize=optimize, fallback=False)["y0"]
    np.testing.assert_allclose(got, run_onnxruntime(model, feeds)["y0"], 1e-4, 1e-5)
