"""The workspace's runs that go beyond one set of outputs."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opscope.engine.editing.scopes import find_tensor
from opscope.engine.errors import FeedError
from opscope.engine.feeds.carrying import has_mutable_buffers
from opscope.engine.feeds.conform import conform, input_layout
from opscope.engine.feeds.files import kind_of
from opscope.engine.feeds.generation import Generation
from opscope.engine.feeds.loading import completed, load_given
from opscope.engine.feeds.picture_options import ImageOptions, options_beside
from opscope.engine.feeds.sources import FeedPlan, Source
from opscope.engine.outputs.readout import Reader, Readout
from opscope.engine.session import Session

_PICTURE_OPTIONS = ("resize", "channels", "normalise", "mean", "std")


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
    feeds: Mapping[str, Any],
    text: str | None,
    tokenizer: Path | None,
    options: Mapping[str, Any],
    reader: Callable[[FeedPlan], Reader],
) -> Readout:
    """A feed may be the path of a file, unless its input takes text."""
    if not isinstance(feeds, Mapping):
        raise FeedError(f"give files or arrays by their input's name, not {type(feeds).__name__}")
    model, path = session.model, session.opened_from or session.path
    pictures = {name: value for name, value in options.items() if name != "rate"}
    files, arrays = {}, {}
    for name, value in feeds.items():
        layout = input_layout(model.graph, name)
        takes_text = layout.dtype is not None and layout.dtype.hasobject
        if isinstance(value, os.PathLike) or (isinstance(value, str) and not takes_text):
            files[name] = Path(value).expanduser()
        else:
            arrays[name] = conform(name, value, layout)
    images = options_beside(path if "image" in map(kind_of, files.values()) else None)
    images = _changed(images, pictures)
    sources = {name: Source(file, images) for name, file in files.items()}
    if (rate := operator.index(options.get("rate", 0))) < 0:
        raise FeedError(f"a rate is a number of samples a second, not {rate}")
    plan = FeedPlan(sources, text=text, tokenizer=tokenizer, rate=rate, model_path=path)
    feeding = completed(model, load_given(model, plan).overridden(arrays, "the script"))
    outputs = session.run(feeding.feeds, False, True, 0)

    def value_of(name: str) -> Any:  # the scale of a quantised output is no output
        found = outputs if name in outputs else run_for(session, feeding.feeds, [name], True, 0)
        return found[name]

    readout = reader(plan).read(feeding, value_of)
    return replace(readout, notes=[*filter(None, [feeding.note]), *feeding.notes, *readout.notes])


def _changed(images: ImageOptions, given: Mapping[str, Any]) -> ImageOptions:
    changes: dict[str, Any] = {"mean": (), "std": ()} if "normalise" in given else {}
    for name, value in given.items():
        if name not in _PICTURE_OPTIONS:
            raise FeedError(
                f"the option '{name}' is not one of {', '.join(_PICTURE_OPTIONS)}, rate"
            )
        changes[name] = tuple(map(float, np.ravel(value))) if name in ("mean", "std") else value
    return replace(images, **changes)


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
