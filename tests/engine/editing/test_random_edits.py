import os
import random

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from opscope.engine import Workspace
from opscope.engine.errors import RunError
from tests.support.models import run_onnxruntime
from tests.support.random_edits import edit_at_random
from tests.support.saved import assert_same_outputs, errors_of, write_awkward

_SEEDS = range(int(os.environ.get("OPSCOPE_SEEDS", 25)))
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


def _reference(path, feeds):
    """ONNX Runtime lacks kernels for some valid types, such as a Relu of int64."""
    try:
        return run_onnxruntime(path, feeds)
    except NoKernel:
        evaluator = ReferenceEvaluator(onnx.load(path))
        return dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))


def _check(ws, path):
    if any("fails if it is taken" in problem.message for problem in ws.problems):
        onnx.checker.check_model(path)
        return
    onnx.checker.check_model(path, full_check=True)
    try:
        outputs = ws.run(_feeds(ws))
    except RunError:  # the size that was chosen for a symbol does not fit
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            run_onnxruntime(path, _feeds(ws))
    else:
        assert_same_outputs(outputs, _reference(path, _feeds(ws)))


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
            _check(ws, out)
        except Exception as error:
            raise AssertionError(f"seed {seed}: {ws.history}") from error
