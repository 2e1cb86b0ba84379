"""Applies the passes to each graph of a model, over and over until none finds anything."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.trace import Rewrite
from opscope.engine.compiler.passes.absorb_pads import absorb_pads
from opscope.engine.compiler.passes.drop_identities import drop_identities
from opscope.engine.compiler.passes.fold_constants import fold_constants
from opscope.engine.compiler.passes.fuse_activations import fuse_activations
from opscope.engine.compiler.passes.fuse_layer_norm import fuse_layer_norm
from opscope.engine.compiler.passes.trim import trim
from opscope.engine.compiler.stages import CompileError
from opscope.engine.compiler.verifier import first_fault
from opscope.engine.dialects.registry import Binder
from opscope.engine.editing.rewiring import omit
from opscope.engine.errors import EditError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Function, Model
from opscope.engine.graph.node import AttributeReference, Node
from opscope.engine.graph.signatures import other_signatures
from opscope.engine.graph.tensor import Tensor
from opscope.engine.simplify import branches, duplicates, idle, movements, scales, sizes
from opscope.engine.simplify.rewriter import Budget, SourceRewriter

_MOST_ROUNDS = 50
# The first of these relies on the order of the nodes, which the others may disturb.
_TIDYING: tuple[Callable[[SourceRewriter], None], ...] = (
    sizes.share_sizes,
    trim,
    fold_constants,
    drop_identities,
    idle.drop_idle,
    sizes.fix_targets,
    trim,
    duplicates.merge_duplicates,
    branches.take_known_branches,
)
# These wait until the graph is tidy, since they ask who else reads a tensor.
_MERGING: tuple[Callable[[SourceRewriter], None], ...] = (
    fuse_activations,
    fuse_layer_norm,
    absorb_pads,
    *movements.PASSES,
    *scales.PASSES,
)


def simplified(model: Model) -> tuple[Model, list[Rewrite]]:
    """Raises `EditError` if the model has an error."""
    simplifier = _Simplifier(model)
    if fault := simplifier.fault(model):
        raise EditError(f"the model cannot be simplified while it has an error: {fault}")
    graph = simplifier.main(model.graph)
    result = replace(model, graph=graph, functions=simplifier.functions(graph))
    if fault := simplifier.fault(result):
        raise CompileError(f"simplifying would have broken the graph: {fault}")
    is_same = graph is model.graph and result.functions is model.functions
    return model if is_same else result, [*simplifier.rewrites, *simplifier.declined(result)]


class _Simplifier:
    def __init__(self, model: Model) -> None:
        self.rewrites: list[Rewrite] = []
        self._declined: dict[tuple[str, ...], Rewrite] = {}
        self._model, self._binder, self._budget = model, Binder(model), Budget(model)

    def fault(self, model: Model) -> str:
        analysis = Analysis(model, self._binder)
        analysis.settle_in_place()
        for failure in analysis.failures.values():
            raise failure
        return first_fault(analysis) if model.graph.outputs else "it has no outputs"

    def declined(self, result: Model) -> list[Rewrite]:
        left = {node.label for _, node in result.walk()}
        return [each for each in self._declined.values() if left.issuperset(each.removed)]

    def main(self, graph: Graph) -> Graph:
        listed = graph.inputs.keys() & graph.constants.keys()
        if listed and self._lists_its_weights(graph):
            reason = f"{len(listed)} constants were also listed as inputs, as old exporters do"
            self.rewrites.append(Rewrite("weights", reason))
            graph = graph.with_fields(inputs=omit(graph.inputs, listed))
        return self.graph(graph, {}, {}, set())

    def _lists_its_weights(self, graph: Graph) -> bool:
        """If not, an input with a default is one that users may feed."""
        if self._model.source.proto.ir_version < 4:
            return True
        listed = graph.inputs.keys() & graph.constants.keys()
        has_weights = any(
            name in listed and binding.op.role(slot) == "weights"
            for _, node in graph.walk()
            if (binding := self._binder.try_bind(node))
            for slot, name in enumerate(binding.operands)
        )
        return has_weights and 2 * len(listed) > len(graph.constants)

    def functions(self, graph: Graph) -> Mapping[tuple[str, str], Function]:
        functions, bodies, callers = self._model.functions, {}, [graph]
        for caller in callers:
            for key in dict.fromkeys((node.op.domain, node.type) for _, node in caller.walk()):
                if key in functions and key not in bodies:
                    body = functions[key].body
                    bodies[key] = self.graph(body, {}, {}, set()) if self._is_fixed(body) else body
                    callers.append(bodies[key])
        bodies |= {key: entry.body for key, entry in other_signatures(self._model).items()}
        for key in functions.keys() - bodies.keys():
            self.rewrites.append(Rewrite("unused", f"nothing calls the function '{key[1]}'"))
        kept = {key: f._replace(body=bodies[key]) for key, f in functions.items() if key in bodies}
        return functions if kept == functions else kept

    def _is_fixed(self, body: Graph) -> bool:
        """Whether its nodes mean the same in every call, and what they would in the main graph."""
        return all(
            node.op.version == self._model.opsets.get(node.op.domain)
            and not any(isinstance(x, AttributeReference) for x in node.attributes.values())
            for _, node in body.walk()
        )

    def graph(
        self,
        graph: Graph,
        given: Mapping[str, Fact],
        borrowed: Mapping[str, Tensor],
        shared: Set[str],
    ) -> Graph:
        """`given` has the facts of what it captures and, for a subgraph, of its inputs."""
        defaults = {name: x for name, x in graph.constants.items() if name in graph.inputs}
        for _ in range(_MOST_ROUNDS):
            closed = graph.with_fields(
                constants={**borrowed, **omit(graph.constants, defaults.keys())}
            )
            analysis = sizes.analysed(replace(self._model, graph=closed), self._binder, given)
            if any(state.error or state.failure for state in analysis.states.values()):
                break  # a branch that is never taken may hold anything
            rewriter = SourceRewriter(analysis, self._budget, borrowed.keys(), shared)
            for passes in (_TIDYING, _MERGING, (self._subgraphs,)):
                for each in passes if not rewriter.changed else ():
                    each(rewriter)
            self._record(rewriter.rewrites)
            done = rewriter.finished()
            constants = {**omit(done.constants, borrowed.keys()), **defaults}
            if not rewriter.changed and constants.keys() == graph.constants.keys():
                break
            if not rewriter.changed:
                unread = len(graph.constants) - len(constants)
                self.rewrites.append(Rewrite("unused", f"nothing reads {unread} of the constants"))
            declared = {
                name: layout
                for name, layout in graph.declared.items()
                if name in graph.outputs or name in done.topology.producer
            }
            graph = done.with_fields(constants=constants, declared=declared)
        return graph

    def _record(self, rewrites: Sequence[Rewrite]) -> None:
        self.rewrites += [each for each in rewrites if not each.declined]
        self._declined.update((each.removed, each) for each in rewrites if each.declined)

    def _subgraphs(self, rewriter: SourceRewriter) -> None:
        for node, op in rewriter.nodes():
            if op is not None and node.subgraphs:
                inner = {key: self._subgraph(rewriter, node, key) for key in node.subgraphs}
                if inner != node.subgraphs:
                    rewriter.update(node, subgraphs=inner)
                    rewriter.changed = True

    def _subgraph(self, rewriter: SourceRewriter, node: Node, key: str) -> Graph:
        graph = node.subgraphs[key]
        given = {name: rewriter.known(name) for name in graph.free_names}
        given |= {name: Fact.unknown("", layout.dtype) for name, layout in graph.inputs.items()}
        for seen in rewriter.analysis.states[node.id].inner:
            if seen.graph is graph:
                given |= {name: Fact(seen.facts[name].layout) for name in graph.inputs}
        borrowed = {name: x for name in graph.free_names if (x := rewriter.tensor(name))}
        siblings = (each for other, each in node.subgraphs.items() if other != key)
        beside = {name for each in siblings for name in each.free_names}
        shared = {name for name in borrowed if name in beside or not rewriter.is_private(name)}
        return self.graph(graph, given, borrowed, shared)
