"""ONNX's node tests, moved to other opsets and judged by ONNX's checker and ONNX Runtime.

`python -m tests.conformance.opset_cases [REGEX]` prints the failures among the cases that match.
"""

import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from opscope.engine.errors import EditError
from tests.conformance.node_cases import _values, node_cases
from tests.support.models import run_onnxruntime, workspace_of

# Down in steps and then up again, so that each rule is met in both directions.
JOURNEY = (24, 21, 19, 17, 14, 12, 10, 9, 7)
_RANDOM = ("bernoulli", "training_dropout", "random")


def usable(case):
    inputs, expected = map(_values, case.data_sets[0])
    arrays = [np.asarray(x) if isinstance(x, np.generic) else x for x in (*inputs, *expected)]
    is_plain = all(isinstance(x, np.ndarray) and x.dtype.kind in "biuf" for x in arrays)
    is_standard = all(not node.domain for node in case.model.graph.node)
    return is_plain and is_standard and not any(word in case.name for word in _RANDOM)


def travel(case, path):
    """The opsets at which it was checked. All operands but the first are constants."""
    inputs, expected = map(_values, case.data_sets[0])
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    feeds = {info.name: np.asarray(x) for info, x in zip(model.graph.input, inputs, strict=True)}
    model.ir_version = max(model.ir_version, 4)
    for info in model.graph.input[1:]:
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop(info.name), info.name))
        model.graph.input.remove(info)
    ws, checked, seen = workspace_of(model), [], set()

    def check(opset):
        ws.save(path, overwrite=True)
        saved = onnx.load(path)
        onnx.checker.check_model(saved, full_check=True)
        form = b"".join(node.SerializeToString() for node in saved.graph.node)
        if form in seen:
            return
        try:
            outputs = run_onnxruntime(path, feeds)
        except NoKernel:
            outputs = ws.run(feeds)
        seen.add(form)
        for got, want in zip(outputs.values(), expected, strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype), f"at opset {opset}"
            slack = 2e-2 if want.dtype == np.float16 else 1e-3
            np.testing.assert_allclose(got, want, slack, slack / 10, err_msg=f"at opset {opset}")
        checked.append(opset)

    for opset in JOURNEY:
        try:
            ws.set_opset(opset)
        except EditError:
            break
        check(opset)
    if checked:
        seen.clear()
        ws.set_opset(JOURNEY[0])
        check(JOURNEY[0])
    return checked


def main(pattern=""):
    reached = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for name, case in node_cases().items():
            if re.search(pattern, name) and usable(case):
                try:
                    reached.update(travel(case, Path(folder, "model.onnx")))
                except Exception as error:
                    print(name, type(error).__name__, " ".join(str(error).split())[:230])
    print("checked at each opset:", dict(sorted(reached.items())))


if __name__ == "__main__":
    main(*sys.argv[1:])
