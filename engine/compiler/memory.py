"""When each tensor is alive, and where in one pool it lies."""

from __future__ import annotations

import math
from collections.abc import Mapping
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
    buffers = []
    for owner, tensors in groups.items():
        writers = [node for node in map(rewriter.producer, tensors) if node is not None]
        readers = [node for name in tensors for node in rewriter.readers(name)]
        steps = [step[node.id] for node in (*writers, *readers)]
        reason = "" if pooled else "memory is not shared"
        if any(name in rewriter.graph.outputs for name in tensors):
            reason, steps = "it holds an output", [*steps, len(nodes) - 1]
        if owner in rewriter.graph.inputs:
            reason, steps = "it holds an input", [*steps, 0]
        labels = tuple(dict.fromkeys(node.label for node in writers))
        size = bytes_of(rewriter.layout(owner))
        buffers.append(Buffer(tensors, labels, size, max(min(steps), 0), max(steps), None, reason))
    apart = {node.label: node.memory_dependencies for node in nodes}
    order = tuple(node.label for node in nodes)
    return MemoryPlan(order, _place(buffers, apart), idle, unplanned)


def _place(buffers: list[Buffer], apart: Mapping[str, frozenset[str]]) -> tuple[Buffer, ...]:
    """Largest first, each in the lowest gap that no buffer in conflict with it touches."""
    first, last = np.array([(b.first, b.last) for b in buffers], np.int64).reshape(-1, 2).T
    start, end = np.zeros((2, len(buffers)), np.int64)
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
    for index in sorted(range(len(buffers)), key=lambda i: -buffers[i].size):
        buffer, offset = buffers[index], 0
        if buffer.reason:
            continue
        clashes = (first <= buffer.last) & (last >= buffer.first)
        clashes[forbidden[index]] = True
        clashes &= end > 0
        for begins, ends in sorted(
            zip(start[clashes].tolist(), end[clashes].tolist(), strict=True)
        ):
            if offset + buffer.size <= begins:
                break
            offset = max(offset, ends + -ends % CACHE_LINE)
        start[index], end[index] = offset, offset + buffer.size
        placed[index] = replace(buffer, offset=offset)
    return tuple(placed)
