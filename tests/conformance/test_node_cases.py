"""ONNX's own tests, at their own tolerances."""

import ast
from pathlib import Path

import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnx.reference.op_run import OpRun

from opscope import engine
from opscope.engine import backend
from tests.conformance.node_cases import check_compiled, check_layouts, check_results, node_cases

_UNSEEDED = "it expects the numbers that numpy's global generator happened to draw"
# Every other case must pass without the fallback, and so passes with it.
FAILURES = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts what hangs over the pads in the divisor; Opscope, like ONNX Runtime, does not"
    ),
    "test_bernoulli": _UNSEEDED,
    "test_bernoulli_double": _UNSEEDED,
    "test_bernoulli_seed": _UNSEEDED,
}
EXPANDED_FAILURES = {
    **{f"{name}_expanded": why for name, why in FAILURES.items() if why is _UNSEEDED},
    "test_attention_4d_causal_fp16_expanded": (
        "it expects each step inside Softmax to be rounded to float16; Opscope rounds once"
    ),
}


@pytest.fixture(autouse=True)
def _without_the_reference(monkeypatch):
    def called(*args, **kwargs):
        pytest.fail("an operation called onnx.reference")

    monkeypatch.setattr(OpRun, "__init__", called)


def test_enough_cases_are_required_to_pass():
    assert FAILURES.keys() <= node_cases().keys()
    assert len(node_cases()) - len(FAILURES) >= 1560


@pytest.mark.parametrize("name", node_cases())
def test_node_case(name):
    case = node_cases()[name]
    check_layouts(case)
    if name in FAILURES:
        with pytest.raises(AssertionError, match="Not equal to tolerance"):
            check_results(case, fallback=False)
        pytest.xfail(FAILURES[name])
    check_results(case, fallback=False)
    check_compiled(case)


@pytest.mark.parametrize("name", node_cases(expanded=True))
def test_expanded_case(name):
    case = node_cases(expanded=True)[name]
    if name in EXPANDED_FAILURES:
        with pytest.raises(AssertionError, match="Not equal to tolerance"):
            check_results(case, fallback=False)
        pytest.xfail(EXPANDED_FAILURES[name])
    if "small_log_probability" in name:  # node by node, the type cannot hold 1 plus so little
        check_compiled(case)
    else:
        check_results(case, fallback=False)


@pytest.mark.parametrize(
    "case",
    [case for case in load_model_tests(kind="simple") if "gradient" not in case.name],
    ids=lambda case: case.name,
)
def test_simple_model(case):
    def tensors(pattern):
        files = sorted(Path(case.model_dir).glob(f"test_data_set_0/{pattern}"))
        return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]

    model = onnx.load(Path(case.model_dir) / "model.onnx")
    outputs = backend.run_model(model, tensors("input_*"), fallback=False)
    Runner.assert_similar_outputs(tensors("output_*"), outputs, case.rtol, case.atol)


def test_only_the_fallback_imports_the_reference():
    def imports(file):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from (f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names)

    files = Path(engine.__file__).parent.rglob("*.py")
    importers = [file.name for file in files if any("onnx.reference" in x for x in imports(file))]
    assert importers == ["fallback.py"]
