"""Tells whether a node that has run is to blame for NaN, Inf, a large value or all zeros."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from opscope.engine.errors import OpscopeError, RunError
from opscope.engine.graph.node import Node
from opscope.engine.graph.stored import Stored
from opscope.engine.ops.core.base import Constant, ControlOp
from opscope.engine.ops.core.values import real_numbers
from opscope.engine.runtime.breakpoints import Breakpoints, Reason, Stop
from opscope.engine.runtime.frame import Frame
from opscope.engine.runtime.machine import Machine
from opscope.engine.runtime.result import Slot
from opscope.engine.runtime.statistics import Statistics


def check_after(points: Breakpoints, machine: Machine, frame: Frame, node: Node) -> Stop | None:
    """A condition stops where it begins to hold, not at each node that passes it on."""
    result = frame.results[node.id]
    if node.label in points.ignored:
        return None
    if points.check:
        outputs = {name: frame.slots[name] for name in node.outputs if name}
        if why := points.check(node, {n: machine.own_copy(s) for n, s in outputs.items()}):
            return Stop("check", node.label, why, next(iter(outputs), None), outputs)
    if not result.binding or isinstance(result.binding.op, Constant | ControlOp):
        return None
    for name, output in zip(node.outputs, result.statistics, strict=False):
        if not name or frame.slots[name][0] is not result or not _suspect(points, output):
            continue
        inputs = {read: machine.slot(read, frame) for read in node.inputs if read}
        if found := _judge(points, output, inputs):
            message = f"'{node.label}' ({node.type}) {found[1]}"
            return Stop(found[0], node.label, message, name, {name: frame.slots[name], **inputs})
    return None


def _suspect(points: Breakpoints, output: Statistics) -> bool:
    return (points.nonfinite and output.nonfinite > 0) or any(_measures(points, output))


def _measures(points: Breakpoints, x: Statistics) -> tuple[bool, bool]:
    """Whether it is too large, and whether it is all zeros. Sizes and indices are neither."""
    if "float" not in x.dtype and x.count <= 64:
        return False, False
    too_large = points.magnitude is not None and (x.magnitude > points.magnitude or x.inf > 0)
    return too_large, points.zeros and 0 < x.count == x.zeros


def _judge(
    points: Breakpoints, output: Statistics, inputs: Mapping[str, Slot]
) -> tuple[Reason, str] | None:
    computed = [r.statistics[port] for r, port in inputs.values() if not _is_given((r, port))]
    if points.nonfinite and (how := _nonfinite_origin(output, inputs, computed)):
        return "nonfinite", f"produced {output.nonfinite_text} {how}"
    too_large, all_zeros = _measures(points, output)
    if too_large and not any(_measures(points, x)[0] for x in computed):
        largest = np.inf if output.inf else output.magnitude
        return "magnitude", f"reached {largest:.6g}, above the limit of {points.magnitude:g}"
    if all_zeros and not any(_measures(points, x)[1] for x in computed):
        return "zeros", "produced nothing but zeros"
    return None


def stop_for(machine: Machine, error: RunError) -> Stop:
    """The stop at a node that has just failed, with those of its inputs that exist."""
    slots = {}
    for name in machine.node.inputs if machine.node else ():
        with suppress(OpscopeError):
            slots[name] = machine.slot(name)
    return Stop("error", error.node, str(error), None, slots)


def _is_given(slot: Slot) -> bool:
    """Whether it is a weight, a feed or a patch, at whose making no run could have stopped."""
    result = slot[0]
    if result.binding is None:
        return result.kernel != "argument"
    return isinstance(result.binding.op, Constant)


def _nonfinite_origin(
    output: Statistics, inputs: Mapping[str, Slot], computed: list[Statistics]
) -> str:
    if not output.nonfinite or any(x.nan for x in computed):
        return ""
    given = {n: slot[0].statistics[slot[1]] for n, slot in inputs.items() if _is_given(slot)}
    for name, x in given.items():
        # -Inf in a weight or a feed is how masks are written; NaN and +Inf are never meant.
        if (x.nan and output.nan) or (x.positive_inf and (output.nan or output.positive_inf)):
            return f"from '{name}', which holds {x.nonfinite_text}"
    if not any(x.inf for x in (*computed, *given.values())):
        return "from finite inputs"
    if output.nan:
        return "from inputs that hold Inf but no NaN"
    return ""


def offending_elements(machine: Machine, stop: Stop, most: int = 5) -> list[dict[str, Any]]:
    """The first non-finite elements, each with the input elements at the same place.

    An input is listed if it broadcasts to the output, as those of elementwise operators do.
    """
    if stop.reason != "nonfinite" or stop.tensor is None:
        return []
    values = {name: machine.value(slot) for name, slot in stop.slots.items()}
    arrays = {n: v.logical() if isinstance(v, Stored) else v for n, v in values.items()}
    output = arrays.pop(stop.tensor)
    if not isinstance(output, np.ndarray):
        return []
    aligned = {
        name: np.broadcast_to(array, output.shape)
        for name, array in arrays.items()
        if isinstance(array, np.ndarray)
        and array.ndim <= output.ndim
        and all(a in (1, b) for a, b in zip(array.shape[::-1], output.shape[::-1], strict=False))
    }
    numbers = real_numbers(output)
    places = np.flatnonzero(np.isnan(numbers))[:most]
    places = places if places.size else np.flatnonzero(np.isinf(numbers))[:most]
    indices = [tuple(map(int, np.unravel_index(place, output.shape))) for place in places]
    return [
        {
            "index": list(index),
            "value": str(output[index]),
            "inputs": {name: str(array[index]) for name, array in aligned.items()},
        }
        for index in indices
    ]
