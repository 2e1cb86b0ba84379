import os
import random

import numpy as np
import onnx
import pytest

from opscope.engine import Workspace
from tests.support.models import run_onnxruntime
from tests.support.random_edits import edit_at_random
from tests.support.saved import assert_same_outputs, errors_of, write_awkward

_SEEDS = range(int(os.environ.get("OPSCOPE_SEEDS", 8)))
_CASES = (
    "initializer_listed_as_input", "unsorted_nodes", "unnamed_nodes", "shared_initializer",
    "branch_reads_outer_scope", "nested_local_functions", "stale_value_info", "scalar_tensors",
    "external_data_in_one_file", "non_ascii_names", "metadata_at_every_level",
)  # fmt: skip


def _files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def _feeds(ws):
    def sample(layout):
        shape = [dim if isinstance(dim, int) else 1 for dim in layout.dims]
        return np.asarray(np.random.default_rng(0).normal(size=shape) * 2).astype(layout.dtype)

    return {name: sample(ws.layout(name)) for name in ws.inputs}


@pytest.mark.parametrize("case", [*_CASES, "sparse_initializers", "custom_domain_operator"])
def test_random_edits_and_as_many_undos_save_the_original_bytes(case, tmp_path):
    path, _ = write_awkward(case, tmp_path)
    original = _files(tmp_path)
    for seed in _SEEDS:
        ws, chance = Workspace.open(path), random.Random(seed)
        for _ in range(12):
            edit_at_random(ws, chance)
        ws.save()
        Workspace.open(path)
        for _ in range(12):
            ws.undo()
        ws.save()
        assert _files(tmp_path) == original, seed


@pytest.mark.parametrize("case", _CASES)
def test_random_edits_that_leave_no_error_agree_with_onnx_runtime(case, tmp_path):
    path, _ = write_awkward(case, tmp_path)
    for seed in _SEEDS:
        ws, chance = Workspace.open(path), random.Random(seed)
        while len(ws.history) < 6:
            edit_at_random(ws, chance)
            if errors_of(ws) or not ws.outputs:
                ws.undo()
        ws.save(out := tmp_path / f"{seed}.onnx")
        try:
            onnx.checker.check_model(out, full_check=True)
            assert_same_outputs(ws.run(_feeds(ws)), run_onnxruntime(out, _feeds(ws)))
        except Exception as error:
            raise AssertionError(f"seed {seed}: {ws.history}") from error
