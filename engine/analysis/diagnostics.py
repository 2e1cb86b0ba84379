"""Collects the problems of one analysis."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from opscope.engine.analysis import repairs
from opscope.engine.analysis.causes import find_causes
from opscope.engine.analysis.infer import Analysis, InnerGraphError
from opscope.engine.analysis.invalidate import invalidate
from opscope.engine.analysis.pinned.batch import with_shapes
from opscope.engine.analysis.pinned.problems import BATCH_REPAIR, batch_repair, with_pinned_sizes
from opscope.engine.analysis.pinned.released import released_repair
from opscope.engine.analysis.problem import Problem, Repair
from opscope.engine.analysis.violations import find_violations
from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import differ
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.primitives import MutableData, Power

_MOST_TRACED = 50  # errors whose causes are traced; nobody reads further before fixing these
_MOST_NAMED = 3
_OWN_DOMAIN = "opscope"
_REFUSED = "so runtimes will refuse the file"


def find_problems(analysis: Analysis) -> list[Problem]:
    """Errors first, in execution order. What an invalid node last said is not reported."""
    checks = (
        _node_errors, _cycles, _missing_outputs, _buffer_clashes, _failures, _unsupported,
        _missing_weights, _failing_branches, _unsorted, _repeated_names, _unused_powers,
    )  # fmt: skip
    problems = [problem for check in checks for problem in check(analysis)]
    failed = {problem.node for problem in problems if problem.severity == "error"}
    problems[:0] = [  # these block nothing, so they may be the cause of the others
        Problem("error", node.label, f"{_subject(node)}: {fault}")
        for node, fault in find_violations(analysis).items()
        if node.label not in failed
    ]
    problems = with_pinned_sizes(analysis, problems)
    stale = list(_stale_layouts(analysis))
    if any(problem.pins_a_size for problem in problems):  # the stored shapes are a clue to it
        stale = [replace(problem, repair=None) for problem in stale]
    problems += stale
    if not failed:  # otherwise no runtime takes the file anyway
        problems += _primitives(analysis)
    problems += [Problem("warning", None, note) for note in analysis.model.notes]
    return sorted(problems, key=lambda problem: problem.severity != "error")


def errors_with(analysis: Analysis, feeds: Mapping[str, Any]) -> list[Problem]:
    """The errors that show once the inputs have the sizes of these feeds."""
    shapes = {name: x.shape for name, x in feeds.items() if hasattr(x, "shape")}
    sized, _ = invalidate(analysis, with_shapes(analysis.model, shapes))
    return [problem for problem in find_problems(sized) if problem.severity == "error"]


def recorded_repair(analysis: Analysis, title: str) -> Repair | None:
    """A repair that a script or a recovery record may name though no problem offers it now."""
    if title == BATCH_REPAIR:
        return batch_repair(analysis)
    stale = (problem.repair for problem in _stale_layouts(analysis))
    return next((x for x in stale if x and x.title == title), released_repair(analysis, title))


def _node_errors(analysis: Analysis) -> Iterator[Problem]:
    topology = analysis.graph.topology
    failed = {i: state.error for i, state in analysis.states.items() if state.error}
    ids = failed.keys() - analysis.invalid - topology.unordered
    for count, node_id in enumerate(sorted(ids, key=topology.rank.__getitem__)):
        yield _error(analysis, analysis.graph.nodes[node_id], failed[node_id], count < _MOST_TRACED)


def _error(analysis: Analysis, node: Node, error: GraphError, traced: bool) -> Problem:
    callers, opened = [], analysis.opened
    while isinstance(error, InnerGraphError):
        callers.append(node.label)
        analysis, node = error.analysis, error.node
        error = analysis.states[node.id].error or GraphError(str(error))
    message = f"{_subject(node)}: {error}"
    if not traced:
        return Problem("error", node.label, message)
    causes, edited, between = find_causes(analysis, node, error, opened)
    path = (*between, node.label, *callers)
    return Problem("error", node.label, message, causes, path, edited=edited)


def _cycles(analysis: Analysis) -> Iterator[Problem]:
    graph = analysis.graph
    if graph.topology.unordered:
        looped = graph.topology.on_cycles()
        labels = tuple(node.label for node in graph.nodes.values() if node.id in looped)
        message = f"the graph has a cycle through {_some(labels)}"
        yield Problem("error", labels[0], message, labels, labels)


def _missing_outputs(analysis: Analysis) -> Iterator[Problem]:
    for name in analysis.graph.outputs:
        if not analysis.graph.defines(name):
            yield Problem("error", None, f"nothing produces the output '{name}'")


def _buffer_clashes(analysis: Analysis) -> Iterator[Problem]:
    first: dict[str, tuple[Node, Layout]] = {}
    for node in analysis.graph.nodes.values():
        if node.id in analysis.invalid or not node.outputs:
            continue
        binding, layout = analysis.binder.try_bind(node), analysis.layout(node.outputs[0])
        if binding and layout and isinstance(binding.op, MutableData):
            other, held = first.setdefault(binding.op.buffer, (node, layout))
            if contradict(held, layout):
                message = (
                    f"{_subject(node)}: the buffer '{binding.op.buffer}' holds {held} at "
                    f"'{other.label}', but {layout} here"
                )
                yield Problem("error", node.label, message, (other.label,))


def _failures(analysis: Analysis) -> Iterator[Problem]:
    for failure in analysis.failures.values():
        yield Problem("warning", failure.node, str(failure), failure=failure)


def _unsupported(analysis: Analysis) -> Iterator[Problem]:
    seen = set()  # a function's nodes are analysed once for each call
    for scope in analysis.nested():
        for node_id, state in scope.states.items():
            if state.unsupported and (node := scope.graph.nodes[node_id]).label not in seen:
                seen.add(node.label)
                yield Problem("warning", node.label, f"{_subject(node)}: {state.unsupported}")


def _failing_branches(analysis: Analysis) -> Iterator[Problem]:
    """Exports guard code that suits only some inputs, so a fault in one branch is no error."""
    scopes = [analysis]
    for scope in scopes:
        for node_id, state in scope.states.items():
            if not state.inner or state.error or node_id in scope.invalid:
                continue
            holder = scope.graph.nodes[node_id]
            condition = scope.fact(holder.inputs[0]) if holder.inputs else None
            for inner in state.inner:
                failed = ((i, s.error) for i, s in inner.states.items() if s.error)
                if (first := next(failed, None)) is None:
                    scopes.append(inner)
                    continue
                inner.opened = analysis.opened
                fault = _error(inner, inner.graph.nodes[first[0]], first[1], traced=True)
                if fault.edited or (condition and not condition.is_numeric):
                    message = f"a branch of '{holder.label}' fails if it is taken: {fault.message}"
                    path = (*fault.path, holder.label)
                    yield replace(fault, severity="warning", message=message, path=path)


def _missing_weights(analysis: Analysis) -> Iterator[Problem]:
    missing: dict[str, list[str]] = {}
    for scope in analysis.nested():
        for name, tensor in scope.graph.constants.items():
            if tensor.missing:
                missing.setdefault(tensor.missing, []).append(name)
        for node in scope.graph.nodes.values():
            if isinstance(value := node.attributes.get("value"), Tensor) and value.missing:
                missing.setdefault(value.missing, []).extend(node.outputs)
    for reason, names in missing.items():
        yield Problem("warning", None, f"{reason}, so {_some(names)} cannot be read", tuple(names))


def _types_clash(a: Layout, b: Layout) -> bool:
    return a.dtype is not None and b.dtype is not None and a.dtype != b.dtype


def contradict(a: Layout, b: Layout) -> bool:
    """Whether no tensor could have both layouts' type and size."""
    if _types_clash(a, b):
        return True
    if a.shape is None or b.shape is None or a.shape == b.shape or a.container or b.container:
        return False
    return len(a.shape) != len(b.shape) or any(map(differ, a.shape, b.shape))


def _stale_layouts(analysis: Analysis) -> Iterator[Problem]:
    graph, stale = analysis.graph, {}
    for name, stored in graph.declared.items():
        found = analysis.layout(name)
        is_valid = graph.topology.producer.get(name) not in analysis.invalid
        if found and is_valid and contradict(stored, found):
            stale[name] = found
    if not stale:
        return
    name = min(stale, key=lambda n: graph.topology.rank.get(graph.topology.producer.get(n, 0), -1))
    node, more = graph.producer(name), len(stale) - 1
    message = f"the stored shape of '{name}' is stale: it says {graph.declared[name]}"
    message += f", but the tensor is {stale[name]}"
    if retyped := [n for n, x in stale.items() if _types_clash(graph.declared[n], x)]:
        name = name if name in retyped else retyped[0]
        node, types = graph.producer(name), (graph.declared[name].type_name, stale[name].type_name)
        message = f"the stored type of '{name}' is {types[0]}, but the tensor is {types[1]}"
        message += f", {_REFUSED}"
    message += f" ({more} more {'is' if more == 1 else 'are'} stale too)" if more else ""
    label = node.label if node else None
    yield Problem("warning", label, message, repair=repairs.update_stored_layouts(stale))


def _unsorted(analysis: Analysis) -> Iterator[Problem]:
    topology = analysis.graph.topology
    if not topology.is_sorted and not topology.unordered:
        message = "the nodes are not sorted: some come before the nodes that they read"
        message += ", so ONNX's checker and some runtimes will refuse the file"
        yield Problem("warning", None, message, repair=repairs.SORT_NODES)


def _repeated_names(analysis: Analysis) -> Iterator[Problem]:
    nodes = analysis.graph.nodes.values()
    sharing: dict[str, list[str]] = {}
    for node in nodes:
        if node.name and node.name != node.label:
            sharing.setdefault(node.name, []).append(node.label)
    for name, labels in sharing.items():
        if len(labels) > 1:
            message = f"the node name '{name}' is repeated: {_some(labels)} share it"
            yield Problem("warning", labels[0], message, tuple(labels), repair=repairs.RENAME_NODES)
    if len(analysis.graph.topology.producer) != sum(len(node.outputs) for node in nodes):
        for name, count in Counter(name for node in nodes for name in node.outputs).items():
            if name and count > 1:
                labels = [node.label for node in nodes if name in node.outputs]
                message = f"the tensor name '{name}' is repeated: {_some(labels)} produce it"
                message += f", {_REFUSED}"
                yield Problem("warning", labels[-1], message, tuple(labels))


def _unused_powers(analysis: Analysis) -> Iterator[Problem]:
    graph, outputs = analysis.graph, set(analysis.graph.outputs)
    for node_id, users in graph.topology.users.items():
        if not users and outputs.isdisjoint((node := graph.nodes[node_id]).outputs):
            binding = analysis.binder.try_bind(node)
            if binding and isinstance(binding.op, Power):
                yield Problem("warning", node.label, f"{_subject(node)}: nothing reads its output")


def _primitives(analysis: Analysis) -> Iterator[Problem]:
    if labels := primitives_in(analysis.model):
        message = (
            f"only Opscope has the operator of {_some(labels)}, so other runtimes will refuse the "
            "file. Export it as standard ONNX for them"
        )
        yield Problem("warning", labels[0], message, tuple(labels))


def primitives_in(model: Model) -> list[str]:
    """The nodes of an ONNX model that are engine primitives."""
    if _OWN_DOMAIN not in model.opsets:
        return []
    return [node.label for _, node in model.walk() if node.op.domain == _OWN_DOMAIN]


def _subject(node: Node) -> str:
    return f"{node.type} '{node.label}'"


def _some(names: tuple[str, ...] | list[str]) -> str:
    quoted = [f"'{name}'" for name in names[:_MOST_NAMED]]
    if len(names) > _MOST_NAMED:
        quoted.append(f"{len(names) - _MOST_NAMED} more")
    return " and ".join(filter(None, (", ".join(quoted[:-1]), quoted[-1])))
