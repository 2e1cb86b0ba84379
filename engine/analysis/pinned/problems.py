"""Words pinned sizes as problems, and offers the repair."""

from __future__ import annotations

from dataclasses import replace

from opscope.engine.analysis.blame import is_constant, trace_blame
from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.invalidate import invalidate
from opscope.engine.analysis.pinned.batch import (
    Batch,
    find_batch,
    symbolic,
    with_batch,
    with_values,
)
from opscope.engine.analysis.pinned.conditions import Finding
from opscope.engine.analysis.pinned.unpinning import Unpinned, survey, unpin
from opscope.engine.analysis.problem import Claim, Problem, Repair
from opscope.engine.graph.dims import Expr, Unknown, substitute
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node

BATCH_REPAIR = "Let the batch through"
_MOST_LISTED = 50
_MOST_REPAIRED = 20_000  # nodes; a repair goes over the whole graph several times
_TRIAL_BATCH = 3


def with_pinned_sizes(analysis: Analysis, problems: list[Problem]) -> list[Problem]:
    """Adds warnings, and gives the errors that a pinned batch explains its causes and repair."""
    if analysis.invalid or analysis.graph.topology.unordered:
        return problems
    has_errors = any(state.error for state in analysis.states.values())
    batch = find_batch(analysis.model, analysis.opened)
    if (
        batch
        and isinstance(batch.written, int)
        and not _is_of_interest(analysis, batch, has_errors)
    ):
        batch = None
    twin = symbolic(analysis, batch)
    findings, _ = survey(twin, batch, bool(batch and batch.is_asked_for))
    offers = _Offers(analysis, twin, batch)
    explained: set[str] = set()
    if batch and has_errors and any(batch.size.text in x.symbols for x in findings):
        problems = [offers.explain(problem, explained) for problem in problems]
    if batch and isinstance(batch.written, int):
        # A condition on a number is met, or else it is nearly always an error already.
        if has_errors or not batch.is_asked_for:
            findings = [x for x in findings if not x.condition or batch.size.text not in x.symbols]
        findings = [x for x in findings if batch.written != 1 or x.condition]
    listed = [x for x in findings if x.node.label not in explained][:_MOST_LISTED]
    warnings = [offers.warning(finding) for finding in listed]
    if batch and batch.is_asked_for and not warnings and not has_errors:
        warnings = _hidden_faults(twin, batch)
    return problems + warnings


def batch_repair(analysis: Analysis) -> Repair | None:
    """For a recorded call, whose model may have been saved since its batch was set."""
    batch = find_batch(analysis.model, analysis.opened)
    if batch is None:
        return None
    return _Offers(analysis, symbolic(analysis, batch), batch).repair(frozenset([batch.size.text]))


def batch_claim(analysis: Analysis) -> Claim | None:
    """That the model as it is gives each item its own result, if it has been given a batch."""
    batch = find_batch(analysis.model, analysis.opened)
    if batch is None or not batch.is_asked_for:
        return None
    one, two = (with_batch(analysis.model, batch, size) for size in (1, 2))
    return Claim(one, one, two, batch.axes)


def _is_of_interest(analysis: Analysis, batch: Batch, has_errors: bool) -> bool:
    """A fixed first axis need not be a batch, unless it was set or the inputs are images."""
    inputs = analysis.graph.inputs
    if has_errors:
        was = find_batch(analysis.opened, analysis.opened)
        return batch.written != 1 or (was is not None and was.written != 1)
    are_images = all(len(inputs[name].shape or ()) == 4 for name in batch.axes)
    return batch.is_asked_for or (are_images and batch.written != 1)


def _hidden_faults(twin: Analysis, batch: Batch) -> list[Problem]:
    """Where a rank or a loop depends on the batch, symbols see no further, and a number has to."""
    shapes = (fact.layout.shape for scope in twin.nested() for fact in scope.facts.values())
    is_blind = any(x is None or any(isinstance(size, Unknown) for size in x) for x in shapes)
    if not is_blind or isinstance(batch.written, int):
        return []
    trial, _ = invalidate(twin, with_batch(twin.model, batch, _TRIAL_BATCH))
    failed = [(trial.graph.nodes[i], s.error) for i, s in trial.states.items() if s.error]
    return [
        Problem(
            "warning",
            node.label,
            f"{node.type} '{node.label}' fails if {batch.size} is {_TRIAL_BATCH}: {error}",
            tuple(trace_blame(trial, node, error).causes),
            pins_a_size=True,
        )
        for node, error in failed[:_MOST_LISTED]
    ]


class _Offers:
    def __init__(self, analysis: Analysis, twin: Analysis, batch: Batch | None) -> None:
        self._analysis, self._twin, self._batch = analysis, twin, batch
        self._results: dict[frozenset[str], Unpinned] = {}
        self._after: Analysis | None = None

    def _group(self, symbols: frozenset[str]) -> frozenset[str]:
        """The batch is freed alone, and all other symbols of the inputs together."""
        batch = frozenset([self._batch.size.text] if self._batch else [])
        if symbols & batch:
            return batch
        shapes = (layout.shape or () for layout in self._twin.graph.required_inputs.values())
        return frozenset(x.text for shape in shapes for x in shape if isinstance(x, Expr)) - batch

    def _unpinned(self, symbols: frozenset[str]) -> Unpinned:
        group = self._group(symbols)
        if len(self._twin.graph.nodes) > _MOST_REPAIRED:
            return Unpinned(None, obstacle=f"the graph has more than {_MOST_REPAIRED:,} nodes")
        if group not in self._results:
            self._results[group] = unpin(self._twin, self._batch, group)
        return self._results[group]

    def _restored(self, model: Model) -> Model:
        """With the batch as the inputs give it."""
        batch = self._batch
        if batch is None or batch.written == batch.size:
            return model
        values = {batch.size.text: batch.written}
        declared = {
            name: x._replace(shape=x.shape and tuple(substitute(size, values) for size in x.shape))
            for name, x in model.graph.declared.items()
        }
        model = replace(model, graph=model.graph.with_fields(declared=declared))
        return with_batch(model, batch, batch.written)

    def repair(self, symbols: frozenset[str]) -> Repair | None:
        result, group, batch = self._unpinned(symbols), self._group(symbols), self._batch
        if (freed := result.model) is None:
            return None
        is_batch = batch is not None and batch.size.text in group
        title = BATCH_REPAIR if is_batch else f"Let {' and '.join(sorted(group))} vary"
        offered_for, repaired = self._analysis, self._restored(freed)

        def change(model: Model) -> Model:
            if model is offered_for.model:
                return repaired
            later, _ = invalidate(offered_for, model)
            offers = (problem.repair for problem in with_pinned_sizes(later, []))
            again = batch_repair(later) if is_batch else next(filter(None, offers), None)
            return again.change(model) if again else model

        larger = {name: x * 2 if name in group else x for name, x in result.values.items()}
        claim = Claim(
            with_values(self._twin.model, result.values),
            with_values(freed, result.values),
            with_values(freed, larger),
            batch.axes if batch and is_batch else {},
        )
        return Repair(title, change, claim)

    def explain(self, problem: Problem, explained: set[str]) -> Problem:
        """If the repair is seen to clear an error, the first node that it changes is to blame."""
        assert self._batch is not None
        symbols, graph = frozenset([self._batch.size.text]), self._analysis.graph
        result = self._unpinned(symbols)
        if problem.severity != "error" or result.model is None or not problem.path:
            return problem
        self._after = self._after or invalidate(self._analysis, self._restored(result.model))[0]
        failed = next((n for n in graph.nodes.values() if n.label == problem.path[-1]), None)
        state = failed and self._after.states.get(failed.id)
        if not failed or not state or state.error or state.blocked_by is not None:
            return problem
        before = graph.topology.ancestors([failed.id])
        blamed = [n for n in result.changed if n.id in before or n.label == problem.node]
        repair = self.repair(symbols)
        if not blamed:
            return replace(problem, repair=repair, pins_a_size=True)
        explained.update(node.label for node in blamed)
        first = min(blamed, key=lambda node: graph.topology.rank.get(node.id, len(graph.nodes)))
        behind = graph.topology.descendants([first.id] if first.id in graph.nodes else [])
        labels = {graph.nodes[node_id].label for node_id in behind} | {problem.node}
        causes = [first.label] * (first.label != problem.node) + _constants(self._analysis, first)
        return replace(
            problem,
            causes=tuple(causes) or problem.causes,
            path=tuple(label for label in problem.path if label in labels),
            repair=repair,
            pins_a_size=True,
        )

    def warning(self, finding: Finding) -> Problem:
        node, scope = finding.node, finding.scope
        message = f"{node.type} '{node.label}' {finding.text}"
        obstacle = self._unpinned(finding.symbols).obstacle
        if obstacle and obstacle != message:
            message += f". No repair is offered, because {obstacle}"
        causes = [*finding.causes, *_constants(scope, node)]
        if finding.error:
            causes += trace_blame(scope, node, finding.error).causes
        unique, repair = tuple(dict.fromkeys(causes)), self.repair(finding.symbols)
        return Problem(
            "warning", node.label, message, unique, (node.label,), repair, pins_a_size=True
        )


def _constants(scope: Analysis, node: Node) -> list[str]:
    """Those of its constants that are not weights, and not empty."""
    binding = scope.binder.try_bind(node)
    return [
        name
        for slot, name in enumerate(binding.operands if binding else ())
        if binding and isinstance(name, str) and name and is_constant(scope, name)
        if binding.op.role(slot) not in ("weights", "bias")
        if (layout := scope.layout(name)) and 0 not in (layout.shape or ())
    ]
