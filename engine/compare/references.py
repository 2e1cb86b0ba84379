"""What a run can be compared with."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compare.by_values import twins_by_values
from opscope.engine.compare.coded_ends import notes_on_feeds, recoded, share_scales
from opscope.engine.compare.dump_matching import DumpMatch
from opscope.engine.compare.graph_index import GraphIndex
from opscope.engine.compare.interface import interface_changes
from opscope.engine.compare.metrics import channel_orders
from opscope.engine.compare.node_matching import NodeMatch, pair_names
from opscope.engine.compare.sides import Dump, Run, Side, real_values
from opscope.engine.compare.structure import Change, structural_diff
from opscope.engine.compare.tensor_matching import Neighbours, Twin, comparable, match_tensors
from opscope.engine.compare.tolerance import EXACT
from opscope.engine.compare.verdict import Finding
from opscope.engine.errors import FeedError
from opscope.engine.feeds.conform import conform, fits
from opscope.engine.feeds.samples import accepts, complete_feeds
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.runtime.store import Store


@dataclass(frozen=True)
class Reference:
    """`names` are its own tensors. `graph_index` tells what its codes stand for.

    `inputs` pairs the model's inputs with its own, if it has such. `deployed` holds, under a title
    for each, the outputs of further runs that count too. `findings` are faults that it has found
    by itself; the nodes of the first that has any become the cause. `notes` end the verdict.
    """

    title: str
    side: Side
    names: Sequence[str]
    twins: Mapping[str, Twin]
    graph_index: GraphIndex
    changes: Sequence[Change] = ()
    inputs: Mapping[str, str] = field(default_factory=dict)
    interface: Sequence[str] = ()
    deployed: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    neighbours: Neighbours | None = None  # where the pairs are guesses, which values may refute
    deployed_precision: str = EXACT  # the narrowest type that those runs compute in
    arrays: Mapping[str, Any] | None = None  # with the feeds, if it consists of arrays by name
    covered: Collection[str] = ()  # of its names, those that need no twin of their own
    unrecorded: Collection[str] = ()  # inputs of which it does not say what they were
    # The outputs of `deployed` that rounding has been shown to move, each with the words for it.
    rounded: Mapping[str, str] = field(default_factory=dict)

    def real(self, name: str) -> Any:
        return real_values(self.graph_index, self.side, name, self.side.stored(name))

    def precision(self, name: str) -> str:
        return self.graph_index.precision.get(name, EXACT)


def feeds_for(
    model: Model, title: str, first: Model, feeds: Mapping[str, Any], own: Mapping[str, Any]
) -> tuple[Model, dict[str, Any], dict[str, str]]:
    """The first model's feeds, in the order of axes and the types that this one's inputs have.

    It gets its `own` in their place. Also returns the model, and the pairs of inputs.
    """
    given = dict(own)
    inputs = pair_names(list(feeds), list(model.graph.inputs))
    inputs |= pair_names(list(first.graph.required_inputs), list(model.graph.required_inputs))
    for ours, theirs in inputs.items():
        if theirs not in own:
            value = recoded(feeds[ours], first.graph, ours, model.graph, theirs)
            model, given[theirs] = _fed(model, title, theirs, value)
    return model, complete_feeds(model, given)[0], inputs


def another_model(
    run: Run,
    title: str,
    analysis: Analysis,
    store: Store,
    wait: Callable[[], None] = lambda: None,
    own: Mapping[str, Any] | None = None,
) -> Reference:
    """It gets the run's feeds, except where it has its `own`."""
    model, feeds, inputs = feeds_for(
        analysis.model, title, run.analysis.model, run.feeds, own or {}
    )
    other = Run(Analysis(model, analysis.binder), feeds, store)
    match = NodeMatch(run.outer_index, other.outer_index)
    changes, interface = structural_diff(match), interface_changes(run.analysis, analysis)
    for side in (run, other):
        side.on_step = wait
        side.look_inside()
    if (run.graph_index, other.graph_index) != (match.first, match.second):
        match = NodeMatch(run.graph_index, other.graph_index)
    names, twins = comparable(other.graph_index), match_tensors(match)
    share_scales(run.graph_index, other.graph_index)
    twins |= twins_by_values(run, other, twins)
    passed = {ours: theirs for ours, theirs in inputs.items() if theirs not in (own or {})}
    return Reference(
        title, other, names, twins, other.graph_index, changes, match.inputs | inputs, interface,
        notes=list(notes_on_feeds(run, other, passed, title)), neighbours=Neighbours(match),
    )  # fmt: skip


def another_input(run: Run, title: str, feeds: Mapping[str, Any], store: Store) -> Reference:
    """The same model, with these feeds in place of the run's."""
    other, names = Run(run.analysis, {**run.feeds, **feeds}, store), comparable(run.graph_index)
    inputs = {name: name for name in run.feeds}
    return Reference(title, other, names, _themselves(names), other.graph_index, inputs=inputs)


def saved_tensors(
    run: Run, title: str, arrays: Mapping[str, Any], wait: Callable[[], None]
) -> Reference:
    results = {name: x for name, x in arrays.items() if name not in run.analysis.graph.inputs}
    run.on_step = wait
    match = DumpMatch(run, results, wait)
    return Reference(
        title, Dump(arrays, run), list(results), match.twins, run.graph_index, notes=match.notes,
        arrays={**arrays, **run.feeds}, covered=match.covered,
        unrecorded=run.analysis.graph.required_inputs.keys() - arrays.keys(),
    )  # fmt: skip


def _themselves(names: Sequence[str]) -> dict[str, Twin]:
    return {name: Twin(name, "name") for name in names}


def _fed(model: Model, title: str, name: str, value: Any) -> tuple[Model, Any]:
    """The value as this input takes it. If only its sizes are in the way, the input adopts them."""
    layout: Layout = model.graph.inputs[name]
    if not isinstance(value, np.ndarray):
        return model, value
    try:
        value = conform(name, value, layout._replace(shape=None))
        declared = layout.shape or ()
        turned = [value.transpose(order) for order in channel_orders(value.ndim)]
        if fitting := [array for array in turned if fits(array, layout)]:
            return model, fitting[0]
        for array in turned:
            if array.ndim == len(declared) and accepts(model, {name: array.shape}):
                inputs = {**model.graph.inputs, name: layout._replace(shape=array.shape)}
                return replace(model, graph=model.graph.with_fields(inputs=inputs)), array
        return model, conform(name, value, layout)
    except FeedError as error:
        raise FeedError(f"in {title}, {error}") from error
