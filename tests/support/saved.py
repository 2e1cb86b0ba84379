"""Judges a saved model by ONNX's checker and by ONNX Runtime."""

import numpy as np
import onnx

from opscope.engine import Workspace
from tests.support import awkward_models
from tests.support.models import run_onnxruntime


def errors_of(ws):
    return [problem.message for problem in ws.problems if problem.severity == "error"]


def assert_same_outputs(got, expected):
    assert list(got) == list(expected)
    for name, want in expected.items():
        assert (got[name].shape, got[name].dtype) == (want.shape, want.dtype), name
        np.testing.assert_allclose(got[name], want, rtol=1e-4, atol=1e-4, err_msg=name)


def saved_and_run(ws, path, feeds):
    """The outputs, once the saved file has passed the checker and both runtimes agree on it."""
    assert not errors_of(ws)
    ws.save(path)
    onnx.checker.check_model(str(path), full_check=True)
    outputs = ws.run(feeds)
    assert_same_outputs(outputs, run_onnxruntime(path, feeds))
    return outputs


def write_awkward(name, folder):
    """The path of one of the awkward models, and its inputs."""
    case, path = getattr(awkward_models, name)(), folder / f"{name}.onnx"
    path.write_bytes(case.model.SerializeToString())
    for file_name, data in case.side_files.items():
        (folder / file_name).write_bytes(data)
    return path, case.inputs and dict(case.inputs)


def open_awkward(name, folder):
    path, feeds = write_awkward(name, folder)
    return Workspace.open(path), feeds
