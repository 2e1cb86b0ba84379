"""When each tensor is alive, and where in one pool it lies."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opscope.engine import limits
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.views import view_offsets
from opscope.engine.graph.layout import Layout
from opscope.engine.kernels.arrays import CACHE_LINE
from opscope.engine.ops.core.image_grids import FLOAT32, buffer_shape, layout_grid


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory that is alive from step `first` to step `last`, both included.

    `tensors` gives the byte at which each tensor in it starts: the first owns it, and the rest are
    views or parts of a concatenation. `writers` names their nodes. `offset` is None for memory
    outside the pool, and `reason` then says why.
    """

    tensors: Mapping[str, int]
    writers: tuple[str, ...]
    size: int
    first: int
    last: int
    offset: int | None = None
    reason: str = ""

    @property
    def name(self) -> str:
        return next(iter(self.tensors))


@dataclass(frozen=True, eq=False)
class MemoryPlan:
    """`order` names the node of each step. What depends only on constants has no step.

    `views` names the nodes that have nothing to do, as their results are in place already.
    `unplanned` says why a tensor gets its memory only as the model runs.
    """

    order: tuple[str, ...]
    buffers: tuple[Buffer, ...]
    views: frozenset[str]
    unplanned: Mapping[str, str]

    @cached_property
    def pooled(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.offset is not None]

    @cached_property
    def size(self) -> int:
        """The bytes of the pool."""
        return int(self._spans[3].max(initial=0))

    @cached_property
    def live_bytes(self) -> list[int]:
        """For each step, the bytes of the buffers alive then. Inputs and outputs do not count."""
        changes = np.zeros(len(self.order) + 2, np.int64)  # with no steps, an input still has one
        for buffer in self.pooled or self.buffers:
            changes[buffer.first] += buffer.size
            changes[buffer.last + 1] -= buffer.size
        return np.cumsum(changes)[:-2].tolist()

    @property
    def peak(self) -> int:
        """The largest set of tensors alive at once, which no pool can be smaller than."""
        return max(self.live_bytes, default=0)

    @cached_property
    def buffer_of(self) -> dict[str, Buffer]:
        return {name: buffer for buffer in self.buffers for name in buffer.tensors}

    def conflicts(self, buffer: Buffer) -> list[Buffer]:
        """The pool's other buffers that are alive at some time that this one is."""
        first, last, _, _ = self._spans
        return self._others(buffer, (first <= buffer.last) & (last >= buffer.first))

    def shares_with(self, buffer: Buffer) -> list[Buffer]:
        """The other buffers that use some of the same bytes, at other times."""
        if buffer.offset is None:
            return []
        _, _, start, end = self._spans
        return self._others(buffer, (start < buffer.offset + buffer.size) & (end > buffer.offset))

    @cached_property
    def _spans(self) -> Any:
        rows = [(b.first, b.last, b.offset, (b.offset or 0) + b.size) for b in self.pooled]
        return np.array(rows, np.int64).reshape(-1, 4).T

    def _others(self, buffer: Buffer, chosen: Any) -> list[Buffer]:
        return [self.pooled[i] for i in np.flatnonzero(chosen) if self.pooled[i] is not buffer]


class KeptApart(Set[str]):
    """A node's `declared` memory dependencies, and the nodes whose results live alongside its own.

    Listing those for every node would take the square of the tensors alive at once, so it waits
    until somebody looks.
    """

    def __init__(self, declared: Set[str], plan: MemoryPlan, buffers: Sequence[Buffer]) -> None:
        self.declared, self._plan, self._buffers = declared, plan, buffers

    @cached_property
    def _labels(self) -> frozenset[str]:
        others = (other for buffer in self._buffers for other in self._plan.conflicts(buffer))
        return frozenset(self.declared).union(*(other.writers for other in others))

    @classmethod
    def _from_iterable(cls, labels: Any) -> frozenset[Any]:
        return frozenset(labels)

    def __contains__(self, label: object) -> bool:
        return label in self._labels

    def __iter__(self) -> Iterator[str]:
        return iter(self._labels)

    def __len__(self) -> int:
        return len(self._labels)


def _declared(labels: Set[str]) -> Set[str]:
    return labels.declared if isinstance(labels, KeptApart) else labels


def why_unplanned(layout: Layout) -> str:
    if layout.container or layout.dtype is None or layout.dtype.hasobject:
        return "it is not a tensor of numbers"
    if layout.shape is None or not all(isinstance(size, int) for size in layout.shape):
        return "its size is known only in a run"
    if math.prod(layout.shape) > limits.TENSOR_BYTES.most:  # type: ignore[operator]
        return "it is too large"
    if 0 in layout.shape:
        return "it is empty"
    usual = layout.is_plain or layout_grid(layout._replace(dtype=FLOAT32))
    return "" if usual else "no kernel writes its format"


def bytes_of(layout: Layout) -> int:
    assert layout.dtype is not None
    return math.prod(buffer_shape(layout)) * layout.dtype.itemsize


def plan_memory(rewriter: Rewriter, pooled: bool) -> MemoryPlan:
    nodes = [
        node
        for node, _ in rewriter.nodes()
        if not (any(node.outputs) and all(map(rewriter.is_constant, node.outputs)))
    ]
    step = {node.id: index for index, node in enumerate(nodes)}
    names = [*rewriter.graph.inputs, *(name for node in nodes for name in node.outputs if name)]
    unplanned = {name: why for name in names if (why := why_unplanned(rewriter.layout(name)))}
    planned = dict.fromkeys(name for name in names if name not in unplanned)
    groups: dict[str, dict[str, int]] = {}
    views, idle = view_offsets(rewriter, nodes, planned.keys(), crops=pooled)
    for name in planned:
        owner, offset = views.get(name, (name, 0))
        groups.setdefault(owner, {owner: 0})[name] = offset
    buffers, outputs = [], set(rewriter.graph.outputs)
    for owner, tensors in groups.items():
        writers = [node for node in map(rewriter.producer, tensors) if node is not None]
        readers = [node for name in tensors for node in rewriter.readers(name)]
        steps = [step[node.id] for node in (*writers, *readers)]
        reason = "" if pooled else "memory is not shared"
        if not outputs.isdisjoint(tensors):
            reason, steps = "it holds an output", [*steps, len(nodes) - 1]
        if owner in rewriter.graph.inputs:
            reason, steps = "it holds an input", [*steps, 0]
        labels = tuple(dict.fromkeys(node.label for node in writers))
        size = bytes_of(rewriter.layout(owner))
        buffers.append(Buffer(tensors, labels, size, max(min(steps), 0), max(steps), None, reason))
    apart = {node.label: _declared(node.memory_dependencies) for node in nodes}
    order = tuple(node.label for node in nodes)
    return MemoryPlan(order, _place(buffers, apart), idle, unplanned)


def _place(buffers: list[Buffer], apart: Mapping[str, Set[str]]) -> tuple[Buffer, ...]:
    """Largest first, each in the lowest gap that no buffer in conflict with it touches."""
    holders: dict[str, list[int]] = {}
    for index, buffer in enumerate(buffers):
        for label in buffer.writers:
            holders.setdefault(label, []).append(index)
    forbidden: list[list[int]] = [[] for _ in buffers]
    for label, indices in holders.items():
        for other in (other for name in apart[label] for other in holders.get(name, ())):
            forbidden[other] += indices
            for index in indices:
                forbidden[index].append(other)
    placed = list(buffers)
    pooled = [index for index, buffer in enumerate(buffers) if not buffer.reason]
    pool = _Pool(len(pooled))
    for index in sorted(pooled, key=lambda i: -buffers[i].size):
        offset = pool.add(index, buffers[index], forbidden[index])
        placed[index] = replace(buffers[index], offset=offset)
    return tuple(placed)


class _Pool:
    """The buffers placed so far, by where they start, so that one sweep finds the lowest gap."""

    def __init__(self, most: int) -> None:
        self._table, self._count = np.empty((5, most), np.int64), 0
        # All of them are alive in these steps, and they fill the pool up to `_top` without a gap.
        self._shared, self._top = range(sys.maxsize), 0

    def add(self, index: int, buffer: Buffer, forbidden: list[int]) -> int:
        table, count, shared = self._table, self._count, self._shared
        self._shared = range(max(shared.start, buffer.first), min(shared.stop, buffer.last + 1))
        offset = self._top if self._shared else self._lowest_gap(buffer, forbidden)
        end = offset + buffer.size + -buffer.size % CACHE_LINE
        at = int(table[0, :count].searchsorted(offset, "right"))
        table[:, at + 1 : count + 1] = table[:, at:count]
        table[:, at] = offset, end, buffer.first, buffer.last, index
        self._count, self._top = count + 1, max(self._top, end)
        return offset

    def _lowest_gap(self, buffer: Buffer, forbidden: list[int]) -> int:
        start, end, first, last, indices = self._table[:, : self._count]
        clashes = (first <= buffer.last) & (last >= buffer.first)
        if forbidden:
            clashes |= np.isin(indices, forbidden)
        floors = np.maximum.accumulate(np.concatenate([[0], end[clashes]]))
        fits = np.flatnonzero(start[clashes] - floors[:-1] >= buffer.size)
        return int(floors[fits[0] if len(fits) else -1])
