import os
import zlib

import numpy as np
import pytest

from tests.support.tflite_files import single


@pytest.fixture
def rng(request):
    """OPSCOPE_TEST_SEED gives a longer campaign other numbers."""
    seed = int(os.environ.get("OPSCOPE_TEST_SEED", 0))
    return np.random.default_rng([seed, zlib.crc32(request.node.name.encode())])


@pytest.fixture
def check(tmp_path):
    """Holds one operator against the reference kernels."""

    def check(op_type, inputs, outputs, runs=1, tolerance=1e-5, optimize=False, **attributes):
        file = single(op_type, inputs, outputs, **attributes)
        try:
            return file.check(tmp_path, runs, tolerance, optimize)
        except Exception as error:
            shapes = [x and (x.shape if x.values is None else x.values.shape) for x in inputs]
            error.add_note(f"{op_type} {shapes} {attributes}")
            raise

    return check
