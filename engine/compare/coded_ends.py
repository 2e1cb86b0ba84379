"""The inputs and outputs of two models, where a file gives scales to those of one or both."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from opscope.engine.compare.graph_index import GraphIndex
from opscope.engine.compare.metrics import line_up, measure
from opscope.engine.compare.node_matching import pair_names
from opscope.engine.compare.sides import Run
from opscope.engine.compare.tolerance import QUANTISED, is_above_rounding
from opscope.engine.feeds.samples import complete_feeds
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.scaling import Scaling
from opscope.engine.ops.core.values import is_float


def input_scaling(graph: Graph, name: str) -> Scaling | None:
    scaling = graph.quantisation.get(name)
    is_usable = scaling and scaling.is_per_tensor and scaling.dtype == graph.inputs[name].dtype
    return scaling if is_usable else None


def is_recoded(first: Graph, name: str, second: Graph, other: str) -> bool:
    """Whether one input's feed can be given to the other by what it stands for."""
    ends = (first, name), (second, other)
    coded = [input_scaling(*end) is not None for end in ends]
    types = [graph.inputs[each].dtype for graph, each in ends]
    floats = [dtype is not None and is_float(dtype) for dtype in types]
    return any(coded) and all(map(max, coded, floats))


def recoded(value: Any, first: Graph, name: str, second: Graph, other: str) -> Any:
    """The feed of the first graph's input, as the same real values for the second's."""
    if not is_recoded(first, name, second, other):
        return value
    ours, theirs = input_scaling(first, name), input_scaling(second, other)
    real = ours.real_values(np.asarray(value)) if ours else np.asarray(value)
    return theirs.codes(real) if theirs else real


def samples_within_codes(model: Model, other: Model) -> dict[str, Any]:
    """For the float inputs whose twins are codes, sample data that those hold exactly."""
    ours, theirs = model.graph, other.graph
    inputs = pair_names(list(ours.required_inputs), list(theirs.required_inputs))
    wanted = {
        name: twin
        for name, twin in inputs.items()
        if is_recoded(ours, name, theirs, twin) and not input_scaling(ours, name)
    }
    if not wanted:
        return {}
    own, coded = complete_feeds(model, {})[0], complete_feeds(other, {})[0]
    real = {n: line_up(own[n], recoded(coded[x], theirs, x, ours, n)) for n, x in wanted.items()}
    return {
        name: np.ascontiguousarray(x, own[name].dtype)
        for name, x in real.items()
        if x.shape == own[name].shape
    }


def notes_on_feeds(run: Run, other: Run, inputs: Mapping[str, str], title: str) -> Iterator[str]:
    """Tells of feeds that the reference's codes cannot hold, which would mislead the ranking."""
    ours, theirs = run.analysis.graph, other.analysis.graph
    for name, twin in inputs.items():
        if (scaling := input_scaling(theirs, twin)) and is_recoded(ours, name, theirs, twin):
            real = run.real(name, run.feeds[name])
            errors = measure(scaling.real_values(scaling.codes(real)), real)
            if is_above_rounding(errors, QUANTISED):
                low, high = scaling.real_values(np.array(scaling.limits))
                yield (
                    f"'{name}' is off by {errors.overall:.0%} before any node runs: the codes of "
                    f"{title} span {low:.3g} to {high:.3g} in steps of {scaling.scale:.3g}. "
                    "Compare on data of that range."
                )


def share_scales(first: GraphIndex, second: GraphIndex) -> None:
    """Other formats leave codes bare at a model's ends. They stand for what their twins do."""
    for lender, borrower in ((first, second), (second, first)):
        here, there = lender.graph, borrower.graph
        ends = pair_names(list(here.required_inputs), list(there.required_inputs))
        for name, other in (ends | pair_names(here.outputs, there.outputs)).items():
            scaling, layout = here.quantisation.get(name), borrower.analysis.layout(other)
            if scaling and scaling.is_per_tensor and layout and layout.dtype == scaling.dtype:
                borrower.borrowed_scales[other] = scaling
