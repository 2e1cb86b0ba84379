"""Seeded damage to ONNX's node tests, which reach the operators that real models lack.

`python -m tests.support.damaged_nodes FIRST_SEED COUNT [REGEX]` damages each operator that matches
COUNT times, and prints where Opscope failed, once for each place.
"""

import random
import re
import sys
from collections import Counter
from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opscope.engine.errors import InternalError, OpscopeError
from opscope.engine.runtime.deadline import time_limit
from tests.conformance.node_cases import node_cases
from tests.support.models import workspace_of

_NUMBERS = (0, 1, -1, 2, 3, -2, 5, 7, -100, 64)
_TYPES = (np.float32, np.float32, np.float64, np.float16, np.int64, np.int32, np.uint8, bool, str)
_VALUES = (1, 0.5, "x", [0], [0.5], ["x"], numpy_helper.from_array(np.ones(1)))


@cache
def cases_by_operator():
    found = {}
    for case in node_cases().values():
        if len(case.model.graph.node) == 1:
            found.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return dict(sorted(found.items()))


def failure_of(operator, seed):
    """The `InternalError` that opening and running one damaged case ends in, or None."""
    model, feeds, _ = damaged(operator, seed)
    try:
        with time_limit(5):
            workspace = workspace_of(model)
            for problem in workspace.problems:
                if problem.failure:
                    return problem.failure
            workspace.run(feeds, optimize=seed % 4 == 3)
    except OpscopeError as error:
        return error if isinstance(error, InternalError) else None
    return None


def damaged(operator, seed):
    """A model, its feeds and the name of the damage. Operands are declared, constant or unsized."""
    rng = random.Random(f"{operator}{seed}")
    case = rng.choice(cases_by_operator()[operator])
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph = model.graph
    feeds = {
        info.name: numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        for info, value in zip(graph.input, case.data_sets[0][0], strict=True)
    }
    tensors = [info.name for info in graph.input if info.type.HasField("tensor_type")]
    feeds |= {name: np.asarray(feeds[name]) for name in tensors}
    damage = rng.choice((*_OF_THE_NODE, *(_OF_A_TENSOR if tensors else ())))
    if damage in _OF_THE_NODE:
        damage(graph.node[0], model, rng)
    else:
        name = rng.choice(tensors)
        with np.errstate(all="ignore"):
            feeds[name] = damage(feeds[name], rng)
    form = rng.choice(("declared", "constant", "unsized"))
    for info in [info for info in graph.input if info.name in tensors]:
        value = feeds[info.name]
        first = value[0] if isinstance(value, list) else value
        kind = helper.np_dtype_to_tensor_dtype(first.dtype)
        if isinstance(value, list):
            info.CopyFrom(helper.make_tensor_sequence_value_info(info.name, kind, first.shape))
        elif form == "constant":
            graph.initializer.append(numpy_helper.from_array(feeds.pop(info.name), info.name))
            graph.input.remove(info)
        else:
            shape = value.shape if form == "declared" else None
            info.CopyFrom(helper.make_tensor_value_info(info.name, kind, shape))
    return model, feeds, damage.__name__


def _ports(node, model, rng):
    ports = rng.choice((node.input, node.input, node.input, node.output))
    at = rng.randrange(len(ports) + 1)
    others = ["extra"] if ports is node.output else list(node.input[:1])
    ports[at : at + 1] = rng.choice(([], [""], others, [*ports[at : at + 1], *others]))


def _attribute(node, model, rng):
    version = next(x.version for x in model.opset_import if x.domain == node.domain)
    known = onnx.defs.get_schema(node.op_type, version, node.domain).attributes
    name = rng.choice([*sorted(known), *(x.name for x in node.attribute)] or ["axis"])
    old = next((x for x in node.attribute if x.name == name), None)
    value = old and helper.get_attribute_value(old)
    if old:
        node.attribute.remove(old)
    kind, chance = known[name].type.name if name in known else "", rng.random()
    if chance < 0.15:
        return
    if chance < 0.3 or kind not in ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS"):
        node.attribute.append(helper.make_attribute(name, rng.choice(_VALUES)))
        return
    new = {"I": int, "F": float, "S": str}[kind[0]](rng.choice(_NUMBERS))
    if kind.endswith("S"):
        items = list(value or ())
        at = rng.randrange(len(items) + 1)
        items[at : at + 1] = [new] * rng.choice((1, 1, 0, 2))
        new = items
    node.attribute.append(helper.make_attribute(name, new, attr_type=known[name].type.value))


def _rank(x, rng):
    flat = x.reshape(-1)
    return rng.choice((x[None], x[..., None], flat, _resized(x, ()), _resized(x, x.shape[1:])))


def _size(x, rng):
    shape = list(x.shape or (1,))
    axis = rng.randrange(len(shape))
    shape[axis] = rng.choice((0, 1, shape[axis] + 1, max(shape[axis] - 1, 0)))
    return _resized(x, shape)


def _resized(x, shape):
    return (
        np.resize(x, shape) if x.size else np.full(shape, "" if x.dtype == object else 0, x.dtype)
    )


def _type(x, rng):
    wanted = rng.choice(_TYPES)
    if wanted is str:
        return np.full(x.shape, "x", object)
    return np.ones(x.shape, wanted) if x.dtype.kind in "OU" else x.astype(float).astype(wanted)


def _contents(x, rng):
    x = x.copy()
    if x.size and x.dtype.kind in "iuf":
        choices = _NUMBERS if x.dtype.kind != "f" else (0, -1, np.nan, np.inf)
        x.flat[rng.randrange(x.size)] = np.array(rng.choice(choices)).astype(x.dtype)
    return x


def _sequence(x, rng):
    return [x, x]


_OF_THE_NODE = (_ports, _attribute, _attribute, _attribute)
_OF_A_TENSOR = (_rank, _rank, _size, _size, _type, _type, _contents, _sequence)


def main(first, count, pattern=""):
    places, tried = Counter(), 0
    for operator in filter(re.compile(pattern).search, cases_by_operator()):
        for seed in range(int(first), int(first) + int(count)):
            tried += 1
            if failure := failure_of(operator, seed):
                lines = re.findall(r'File ".*?(engine/.*?)", line (\d+)', failure.report)
                place = ":".join(lines[-1])
                places[place] += 1
                if places[place] == 1:
                    damage = damaged(operator, seed)[2]
                    print(
                        operator,
                        seed,
                        damage,
                        place,
                        failure.cause.partition("while")[2],
                        flush=True,
                    )
    print(f"Opscope failed on {places.total()} of {tried}, in {len(places)} places")
    return int(bool(places))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
