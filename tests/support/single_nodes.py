"""One node, run by Opscope and by ONNX Runtime, with its shape rule checked against the results."""

import numpy as np
from onnx import helper

from opscope.engine import Workspace
from opscope.engine.graph.dims import Unknown, substitute
from tests.support.models import make_model, run_onnxruntime, session_of


def reals(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def codes(rng, *shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def single_node(op_type, operands, outputs=1, fed=(0,), version=21, **attributes):
    """The model and its feeds. Operands are constants but for those in `fed`; None is left out.

    `outputs` is a count or a list of names. An `op_type` of "ms.X" is of the domain com.microsoft.
    """
    names = ["" if x is None else f"x{slot}" for slot, x in enumerate(operands)]
    results = [f"y{port}" for port in range(outputs)] if isinstance(outputs, int) else outputs
    domain = "com.microsoft" if op_type.startswith("ms.") else ""
    node = helper.make_node(
        op_type.removeprefix("ms."), names, results, domain=domain, **attributes
    )
    constants = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
    feeds = {f"x{slot}": constants.pop(f"x{slot}") for slot in fed if names[slot]}
    return make_model([node], feeds, filter(None, results), constants, version), feeds


def run_checking_layouts(model, feeds):
    """Every size of every feed is a symbol, and what is inferred from them must come true."""
    symbolic, sizes = type(model).FromString(model.SerializeToString()), {}
    for info in symbolic.graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            sizes[f"{info.name}_{axis}"], dim.dim_param = dim.dim_value, f"{info.name}_{axis}"
    for variant in (model, symbolic):
        session = session_of(variant)
        assert not [p.message for p in session.snapshot.problems if p.severity == "error"]
        outputs = Workspace(session).run(feeds, fallback=False)
        for name, value in outputs.items():
            layout = session.snapshot.analysis.layout(name)
            assert layout.dtype == value.dtype, name
            assert not any(isinstance(dim, Unknown) for dim in layout.shape), name
            assert tuple(substitute(dim, sizes) for dim in layout.shape) == value.shape, name
    return outputs


def agree(op_type, operands, *args, tolerance=1e-5, steps=0, **settings):
    """Reals may differ by `tolerance` of the largest, and integers by `steps`."""
    model, feeds = single_node(op_type, operands, *args, **settings)
    outputs = run_checking_layouts(model, feeds)
    for name, want in run_onnxruntime(model, feeds).items():
        got = outputs[name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        allowed = tolerance * np.abs(want).max(initial=0) if want.dtype.kind == "f" else steps
        np.testing.assert_allclose(got.astype(float), want.astype(float), 0, allowed, err_msg=name)
    return outputs


def first_error(op_type, operands, *args, **settings):
    problems = session_of(single_node(op_type, operands, *args, **settings)[0]).snapshot.problems
    return next(problem.message for problem in problems if problem.severity == "error")
