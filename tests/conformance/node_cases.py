"""ONNX's node tests, and the checks that each one gets.

`python -m tests.conformance.node_cases [REGEX]` prints the failures among the cases whose name or
operator matches; with `--trace`, it prints tracebacks.
"""

import re
import sys
import traceback
import warnings
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from opscope.engine import backend
from opscope.engine.graph.dims import Unknown, substitute
from tests.support.models import session_of, workspace_of


@cache
def _every_case():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases overflow on purpose
        return load_model_tests(kind="node")


@cache
def node_cases(expanded=False):
    """An expanded case has the nodes that define an operator in place of that operator."""
    return {case.name: case for case in _every_case() if ("_expanded" in case.name) == expanded}


def _values(items):
    return [
        numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item
        for item in items
    ]


def check_results(case, fallback):
    prepared = backend.prepare(case.model, fallback=fallback)
    for inputs, expected in case.data_sets:
        _compare(case, prepared.run(_values(inputs)), expected)


def check_compiled(case):
    """With constant operands the outputs' sizes are known, so their memory is planned."""
    inputs, expected = case.data_sets[0]
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    feeds = dict(zip((info.name for info in model.graph.input), _values(inputs), strict=True))
    for info in model.graph.input[1:]:
        if info.type.HasField("tensor_type"):
            value = np.asarray(feeds.pop(info.name))
            model.graph.initializer.append(numpy_helper.from_array(value, info.name))
            model.graph.input.remove(info)
    outputs = workspace_of(model).run(feeds, optimize=True, fallback=False)
    _compare(case, outputs.values(), expected)


def _compare(case, outputs, expected):
    """Tensor by tensor: the runner lets a sequence end early, and trips on a scalar in one."""
    for got, want in zip(outputs, _values(expected), strict=True):
        assert isinstance(got, list) == isinstance(want, list)
        tensors = (_values(want), got) if isinstance(want, list) else ([want], [got])
        Runner.assert_similar_outputs(*tensors, case.rtol, case.atol)


def check_layouts(case):
    """The rule must be right with the inputs as declared, as constants and with symbolic sizes."""
    inputs, expected = map(_values, case.data_sets[0])
    for variant in (_as_declared, _as_constants, _as_symbols):
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        sizes = variant(model.graph, inputs)
        snapshot = session_of(model).snapshot
        errors = [problem.message for problem in snapshot.problems if problem.severity == "error"]
        assert not errors, f"{variant.__name__}: {errors[0]}"
        for output, value in zip(model.graph.output, expected, strict=True):
            layout = snapshot.analysis.layout(output.name)
            assert fits(layout, value, sizes), (
                f"{variant.__name__}: inferred {layout} for '{output.name}', "
                f"which is {getattr(value, 'dtype', 'a list')} {getattr(value, 'shape', '')}"
            )
            if variant is _as_constants and not layout.container:
                assert layout.dtype is not None, f"no type inferred for '{output.name}'"


def fits(layout, value, sizes):
    """Whether all that the layout claims is true of the value."""
    if value is None:
        return "optional" in layout.container
    if isinstance(value, dict):
        return layout.container == "map"
    if isinstance(value, list):
        element = layout._replace(container=layout.container.partition("sequence")[2].strip())
        return "sequence" in layout.container and all(fits(element, x, sizes) for x in value)
    value = np.asarray(value)
    dtype = np.dtype(object) if value.dtype.kind == "U" else value.dtype
    if "sequence" in layout.container or (layout.dtype is not None and layout.dtype != dtype):
        return False
    if layout.shape is None:
        return True
    dims = [substitute(dim, sizes) for dim in layout.shape]
    return len(dims) == value.ndim and all(
        isinstance(dim, Unknown) or dim == size for dim, size in zip(dims, value.shape, strict=True)
    )


def _as_declared(graph, inputs):
    return {
        dim.dim_param: Unknown("each element has its own") if isinstance(value, list) else size
        for info, value in zip(graph.input, inputs, strict=True)
        for tensor in (value[:1] if isinstance(value, list) else [value])
        for dim, size in zip(_dims(info), np.shape(tensor), strict=False)
        if dim.dim_param
    }


def _dims(info):
    kind = info.type.sequence_type.elem_type if info.type.HasField("sequence_type") else info.type
    return kind.tensor_type.shape.dim


def _as_constants(graph, inputs):
    for info, value in zip(graph.input, inputs, strict=True):
        if info.type.HasField("tensor_type"):
            graph.initializer.append(numpy_helper.from_array(np.asarray(value), info.name))
    return _as_declared(graph, inputs)


def _as_symbols(graph, inputs):
    """Only the first input gets symbols; the others become constants, as weights would be."""
    sizes = _as_constants(graph, inputs)
    if graph.input and graph.input[0].type.HasField("tensor_type"):
        del graph.initializer[[x.name for x in graph.initializer].index(graph.input[0].name)]
        for axis, dim in enumerate(_dims(graph.input[0])):
            dim.dim_param = f"n{axis}"
            sizes[dim.dim_param] = np.shape(inputs[0])[axis]
    return sizes


def main(arguments):
    pattern = re.compile(next((x for x in arguments if x != "--trace"), ""), re.IGNORECASE)
    chosen = [
        case
        for name, case in node_cases().items()
        if pattern.search(name) or pattern.search(case.model.graph.node[0].op_type)
    ]
    failed = 0
    for case in chosen:
        try:
            check_results(case, fallback=False)
            check_layouts(case)
            check_compiled(case)
        except Exception as error:
            failed += 1
            print(f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:230]}")
            if "--trace" in arguments:
                traceback.print_exc()
    print(f"{len(chosen) - failed} of {len(chosen)} pass without the fallback")


if __name__ == "__main__":
    main(sys.argv[1:])
