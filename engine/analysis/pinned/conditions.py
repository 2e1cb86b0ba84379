"""Finds, among the equalities that shape rules assumed, those that fix a symbol."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from opscope.engine.analysis.infer import Analysis
from opscope.engine.errors import GraphError, OpscopeError
from opscope.engine.graph.dims import Dim, Expr, substitute, symbols_of
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.node import Node

_LARGEST = 1 << 24
_GUARD_DEPTH = 64


class Condition(NamedTuple):
    """`size` must be `value`. With one symbol, `roots` are the values of it that do so."""

    size: Expr
    value: int
    symbols: frozenset[str]
    roots: range

    def __str__(self) -> str:
        if not self.roots:
            return f"{self.size} is {self.value}"
        first, last = self.roots[0], self.roots[-1]
        return f"{min(self.symbols)} is {first if first == last else f'from {first} to {last}'}"


class Finding(NamedTuple):
    """A node that keeps `symbols` from varying. `text` continues a sentence about it."""

    scope: Analysis
    node: Node
    symbols: frozenset[str]
    text: str
    condition: Condition | None = None
    error: GraphError | None = None  # what its rule says at another value
    output: str = ""  # an output of the model in which the items are out of order
    causes: tuple[str, ...] = ()


@lru_cache(maxsize=4096)
def condition_of(gap: Expr) -> Condition | None:
    """None if it equates sizes that both vary, as two inputs of one length do."""
    terms = dict(gap.terms)
    for atom in next(iter(terms)):  # batch*seq = seq says nothing of seq
        if all(atom in monomial for monomial in terms):
            terms = {m[: m.index(atom)] + m[m.index(atom) + 1 :]: k for m, k in terms.items()}
    constant = terms.pop((), 0)
    if not terms or any(factor * constant >= 0 for factor in terms.values()):
        return None
    scale = math.gcd(constant, *terms.values())
    size = Expr({monomial: abs(factor) // scale for monomial, factor in terms.items()})
    value, symbols = abs(constant) // scale, frozenset(symbols_of(size))

    def at(number: int) -> int:
        found = substitute(size, dict.fromkeys(symbols, number))
        return found if isinstance(found, int) else 0

    is_extreme = any(atom.kind in ("min", "max") for monomial in terms for atom in monomial)
    if at(_LARGEST) <= value or (is_extreme and len(symbols) > 1):
        return None
    roots = range(0)
    if len(symbols) == 1:
        every = range(1, _LARGEST)
        roots = every[bisect_left(every, value, key=at) : bisect_right(every, value, key=at)]
    return Condition(size, value, symbols, roots)


def live_scopes(analysis: Analysis) -> list[Analysis]:
    """Without the branches that a test of sizes guards, or that are never taken."""
    scopes = [analysis]
    for scope in scopes:
        for node_id, state in scope.states.items():
            if not state.inner or node_id in scope.invalid:
                continue
            holder = scope.graph.nodes[node_id]
            if len(state.inner) < 2 or not holder.inputs:
                scopes += state.inner
            elif (test := scope.fact(holder.inputs[0])) and test.is_numeric:
                scopes.append(state.inner[0 if any(test.numbers()) else 1])
            elif not _tests_sizes(scope, holder.inputs[0]):
                scopes += state.inner
    return scopes


def _tests_sizes(scope: Analysis, name: str) -> bool:
    names = [name]
    for current in names:
        node = scope.graph.producer(current)
        if node and (binding := scope.binder.try_bind(node)) and len(names) < _GUARD_DEPTH:
            if binding.op.reads_sizes_only:
                return True
            names += node.inputs
        elif (fact := scope.fact(current)) and fact.content is not None and not fact.is_numeric:
            return True
    return False


def pinned_nodes(scope: Analysis, batch: Expr | None) -> Iterator[Finding]:
    """Each is confirmed: the node's rule fails for another value."""
    for node_id, state in scope.states.items():
        if not state.assumed or node_id in scope.invalid:
            continue
        node = scope.graph.nodes[node_id]
        for condition in filter(None, map(condition_of, state.assumed)):
            if condition.size != batch and _fits_weights(scope, node, condition):
                continue
            other = 2 * condition.roots[-1] + 1 if condition.roots else 1009
            if error := _error_at(scope, node, dict.fromkeys(condition.symbols, other)):
                text = f"works only if {condition}"
                yield Finding(scope, node, condition.symbols, text, condition, error)
                break


def _fits_weights(scope: Analysis, node: Node, condition: Condition) -> bool:
    """Exports name an input's channels, and nobody expects the weights to take any number."""
    op, atom = scope.binder.bind(node).op, condition.size.atom
    has_weights = op.family in ("convolution", "matrix", "normalisation", "recurrent")
    first = scope.layout(node.inputs[0]) if node.inputs else None
    is_bare = atom is not None and atom.kind == "symbol"
    return has_weights and is_bare and first is not None and condition.size in (first.shape or ())


def _error_at(scope: Analysis, node: Node, values: Mapping[str, Dim]) -> GraphError | None:
    binding = scope.binder.bind(node)
    facts = [fact and substituted(fact, values) for fact in scope.operand_facts(binding)]
    try:
        results = scope.apply_rule(node, binding, facts, [])
    except OpscopeError as error:
        return error.with_traceback(None) if isinstance(error, GraphError) else None
    if binding.op.kind == "squeeze" and results[0].ndim != scope.facts[node.outputs[0]].ndim:
        return GraphError("it keeps an axis that it is meant to drop")  # as OpenVINO's does
    return None


def substituted(fact: Fact, values: Mapping[str, Dim]) -> Fact:
    if fact.content is not None and not fact.is_numeric and fact.dtype.kind in "iu":
        sizes = [substitute(size, values) for size in fact.content.flat]
        return Fact.holding(fact.dtype, np.array(sizes, object).reshape(fact.content.shape))
    shape = fact.layout.shape and tuple(substitute(size, values) for size in fact.shape)
    return Fact(fact.layout._replace(shape=shape), fact.content, fact.reason)
