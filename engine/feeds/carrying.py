"""Finds the outputs that evidently feed an input in the next run."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from opscope.engine.analysis.infer import Analysis
from opscope.engine.dialects.registry import Binder
from opscope.engine.errors import FeedError
from opscope.engine.feeds.conform import input_layout
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model

# Words that say which of two runs a value belongs to, and words that only give a direction.
_IN_TIME = {"past", "present", "presents", "new", "next", "prev", "previous", "updated", "n"}
_IN_TIME |= {"old", "init", "initial", "final"}
_DIRECTIONS = {"in", "out", "input", "output", "i", "o", "r"}
_STATE = re.compile(r"state|cache|memory|hidden|buffer|lstm|gru|rnn|^(h|c|kv|mem|cell)$")


def carried_pairs(
    model: Model, chosen: Mapping[str, str], streamed: Collection[str], fixed: Collection[str] = ()
) -> dict[str, str]:
    """Output to input: the chosen pairs, and those that names or else shapes make evident.

    The `streamed` inputs get new data in each run. The `fixed` ones were given a value of their
    own, so a like shape alone does not make them a state.
    """
    graph = model.graph
    check_pairs(model, chosen)
    if clash := next((name for name in chosen.values() if name in streamed), None):
        raise FeedError(f"the input '{clash}' gets new data in each run, so nothing can be carried")
    pairs = dict(chosen)
    inputs = [n for n in graph.required_inputs if n not in streamed and n not in pairs.values()]
    by_stem = defaultdict(list)
    for name in graph.outputs:
        if name not in pairs and name not in graph.inputs:
            by_stem[_stem(name)].append(name)
    for name in inputs:
        twins = by_stem[_stem(name)]
        if len(twins) == 1 and twins[0] not in pairs and _named_as_state(model, twins[0], name):
            pairs[twins[0]] = name
    data = list(streamed) or list(graph.required_inputs)[:1]
    left = [name for name in inputs if name not in (*pairs.values(), *fixed, *data)]
    return pairs | _by_shape(model, left, [n for n in graph.outputs if n not in pairs], data)


def check_pairs(model: Model, pairs: Mapping[str, str]) -> None:
    for output, name in pairs.items():
        if output not in model.graph.outputs:
            known = ", ".join(f"'{each}'" for each in model.graph.outputs[:12])
            raise FeedError(f"the model has no output '{output}' to carry; it has {known}")
        input_layout(model.graph, name)
    if len(set(pairs.values())) < len(pairs):
        raise FeedError("two outputs are carried to the same input")


def has_mutable_buffers(model: Model) -> bool:
    bindings = map(Binder(model).try_bind, (node for _, node in model.walk()))
    return any(each and each.op.writes_state is not None for each in bindings)


def _words(name: str) -> list[str]:
    name = re.sub(r":\d+$", "", name).replace("key_values", "")
    name = re.sub(r"^([hc])[n0]$", r"\1_n", re.sub(r"^([hc])_0$", r"\1_n", name))
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def _stem(name: str) -> tuple[str, ...]:
    """`past_key_values.0.key` and `present.0.key` have the same one."""
    return tuple(sorted(word for word in _words(name) if word not in _IN_TIME | _DIRECTIONS))


def _named_as_state(model: Model, output: str, name: str) -> bool:
    given, taken = model.graph.declared.get(output), model.graph.inputs[name]
    if given and given.shape and taken.shape and len(given.shape) != len(taken.shape):
        return False
    if _IN_TIME.intersection(_words(output) + _words(name)):
        return bool(_stem(name)) or "past" in _words(name)
    is_only_input = len(model.graph.required_inputs) == 1
    is_recurrent = bool(re.fullmatch(r"r\d+i", name))
    return not is_only_input and (is_recurrent or any(map(_STATE.search, _stem(name))))


def _by_shape(
    model: Model, inputs: list[str], outputs: list[str], data: list[str]
) -> dict[str, str]:
    """Inputs and outputs of one shape pair up in order, if they are as many and a result stays."""
    if not inputs or len(outputs) < 2:
        return {}
    analysis, layouts = Analysis(model), model.graph.inputs
    analysis.settle_in_place()
    groups: dict[Any, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for name in inputs:
        groups[_signature(layouts[name])][0].append(name)
    for name in outputs:
        known = map(_signature, (analysis.layout(name), model.graph.declared.get(name)))
        groups[next((each for each in known if each and each in groups), None)][1].append(name)
    unclear = {None, *(_signature(layouts[name]) for name in data)}
    pairs = {
        output: name
        for signature, (taken, given) in groups.items()
        if signature not in unclear and len(taken) == len(given)
        for name, output in zip(taken, given, strict=True)
    }
    return pairs if len(pairs) < len(outputs) else {}


def _signature(layout: Layout | None) -> Any:
    """None if the layout says too little. An open size counts as a batch of one."""
    if layout is None or layout.shape is None:
        return None
    sizes = tuple(dim if isinstance(dim, int) else 1 for dim in layout.shape)
    return (layout.dtype, sizes) if any(size > 1 for size in sizes) else None
