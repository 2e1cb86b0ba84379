"""The workspace's runs that go beyond one set of outputs."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opscope.engine.editing.scopes import find_tensor
from opscope.engine.errors import FeedError
from opscope.engine.feeds.carrying import has_mutable_buffers
from opscope.engine.feeds.generation import Generation
from opscope.engine.feeds.loading import load_feeds
from opscope.engine.feeds.scripted import plan_of
from opscope.engine.feeds.sources import FeedPlan
from opscope.engine.outputs.readout import Reader, Readout
from opscope.engine.session import Session


def run_for(
    session: Session, feeds: Mapping[str, Any], names: Sequence[str], fallback: bool, limit: int
) -> dict[str, Any]:
    """Any tensors. It stops once it has them, unless the run has mutable buffers to write."""
    model, graph = session.model, session.model.graph
    for name in names:
        if not graph.defines(name):
            find_tensor(model, name)
    debugger = session.debugger(feeds, fallback, limit)
    machine = debugger.machine
    if has_mutable_buffers(model) or not all(map(graph.defines, names)):
        machine.finish()
    for node in filter(None, map(graph.producer, names)):
        while machine.node is not None and node.id not in machine.root.results:
            machine.step()
    return {name: debugger.tensor(name) for name in names}


def read(
    session: Session,
    feeds: Any,
    options: Mapping[str, Any],
    reader: Callable[[FeedPlan], Reader],
) -> Readout:
    inputs = list(session.model.graph.required_inputs)
    if len(inputs) == 1 and not isinstance(feeds, Mapping):
        feeds = {inputs[0]: feeds}
    plan = plan_of(session.model, session.opened_from or session.path, feeds, options)
    if plan.is_many:
        raise FeedError("read takes one run: call it for each file, or use run_each or generate")
    feeding = load_feeds(session.model, plan)
    outputs = session.run(feeding.feeds, False, True, 0)

    def value_of(name: str) -> Any:  # the scale of a quantised output is no output
        found = outputs if name in outputs else run_for(session, feeding.feeds, [name], True, 0)
        return found[name]

    readout = reader(plan).read(feeding, value_of)
    return replace(readout, notes=[*filter(None, [feeding.note]), *feeding.notes, *readout.notes])


def generate(
    session: Session, text: str, steps: int, tokenizer: Path | None, optimize: bool
) -> str:
    if not isinstance(text, str) or operator.index(steps) < 1:
        raise FeedError("give a text, and 1 or more steps to continue it by")
    path = session.opened_from or session.path
    plan = FeedPlan(text=text, tokenizer=tokenizer, steps=steps, model_path=path)
    runs = Generation(session.model, plan)
    session.mutable_buffers.reset(session.model)
    for run in runs:
        run.outputs = session.run(run.feeds, optimize, True, 0)
    if runs.failure:
        warnings.warn(runs.failure, RuntimeWarning, stacklevel=4)
    return runs.text
