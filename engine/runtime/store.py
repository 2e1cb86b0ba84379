"""Keeps results between runs, so that a run after an edit is mostly look-ups."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opscope.engine.errors import OpscopeError
from opscope.engine.graph.stored import Stored
from opscope.engine.graph.tensor import Tensor
from opscope.engine.limits import PHYSICAL_BYTES
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.values import plain
from opscope.engine.runtime.buffers import BufferPool, Lease
from opscope.engine.runtime.execute import compute, mark_constants
from opscope.engine.runtime.result import Result

DEFAULT_BUDGET = (PHYSICAL_BYTES or 8 << 30) // 3
_REFILL = 0.8  # evicting down to this share of the budget keeps evictions rare

Needed = Callable[[], Iterable[Result]]


class Store:
    """One thread at a time uses a store and its debuggers: its only owner, or who holds `lock`.

    `nbytes` counts a buffer once however many results view it, and leaves out the model's own
    weights. Past the budget, the results used longest ago lose their values and keep their recipe.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.pool = BufferPool()
        self.context = Context(self.pool.allocate)
        self.results: dict[Hashable, Result] = {}
        self.nbytes = 0
        self.uses = 0  # grows whenever results may change hands, or go
        self.fresh = 0  # the roots of the feeds that last changed
        self.budget = self.ceiling = DEFAULT_BUDGET  # `shrink` is due above the ceiling
        self._resident: dict[Result, list[Any]] = {}  # with their buffers, least recent first
        self._views: dict[int, int] = {}  # how many resident values lie in each buffer, by its id
        self._root_bits: dict[Hashable, int] = {}
        self._versions: dict[Hashable, Hashable] = {}
        self._feeds: dict[str, Result] = {}
        self._sized: dict[Result, bool] = {}  # those that follow sizes: used on these feeds?

    def set_budget(self, nbytes: int, needed: Needed = tuple) -> None:
        if nbytes <= 0:
            raise OpscopeError(f"a memory budget must be above 0 bytes, not {nbytes}")
        self.budget = self.ceiling = nbytes
        if self.nbytes > nbytes:
            self.shrink(needed())
        self.pool.trim(nbytes - self.nbytes)

    def root_bit(self, root: Hashable) -> int:
        return self._root_bits.setdefault(root, 1 << len(self._root_bits))

    def renew(self, root: Hashable, version: Hashable) -> int:
        """The root's bit. If this is another version of it, what depended on the last retires."""
        if self._versions.setdefault(root, version) != version:
            self._versions[root] = version
            self.retire(self.root_bit(root))
        return self.root_bit(root)

    def constant(self, tensor: Tensor) -> Result:
        """Raises `FileError` if the contents cannot be read."""
        array = tensor.array
        self.context.mark_constant(array)
        return Result((array,), token=tensor.token)

    def feed(self, feeds: Mapping[str, Any]) -> dict[str, Result]:
        """Take copies of the feeds, and retire what depended on those that have changed."""
        changed = {
            name: value
            for name, value in feeds.items()
            if name not in self._feeds or not identical(self._feeds[name].values, (value,))
        }
        self.uses += 1
        self.fresh = sum(self.root_bit(("feed", name)) for name in changed)
        if changed:
            self.pool.age()
            self.retire(self.fresh)
            self._forget_old_sizes()
        for name, value in changed.items():
            self._feeds[name] = Result((self.copy(value),), self.root_bit(("feed", name)))
            self.keep(self._feeds[name])
        return {name: self._feeds[name] for name in feeds}

    def find(self, key: Hashable) -> Result | None:
        self.uses += 1
        result = self.results.get(key)
        if result is not None and result in self._resident:
            self._resident[result] = self._resident.pop(result)
            if result.follows_sizes:
                self._sized[result] = True
        return result

    def keep(self, result: Result) -> None:
        if (known := self.results.setdefault(result.key, result)) is not result:
            self._release(known)
            self.results[result.key] = result
        if result.values is None or result in self._resident:
            return
        if result.follows_sizes:
            self._sized[result] = True
        buffers = self._resident[result] = []
        _find_buffers(result.values, not result.roots, buffers)
        views = self._views
        for buffer in buffers:
            count = views[id(buffer)] = views.get(id(buffer), 0) + 1
            if count == 1:
                self.nbytes += buffer.nbytes

    def forget(self, result: Result) -> None:
        """Whoever still holds the result keeps its values."""
        if self.results.get(result.key) is result:
            del self.results[result.key]
        self._release(result)

    def retire(self, roots: int) -> None:
        """Forget what depends on these roots. Buffers that nobody holds return to the pool."""
        for result in [result for result in self.results.values() if result.roots & roots]:
            del self.results[result.key]
            self._release(result)
        self.ceiling = self.budget

    def forget_runs(self) -> None:
        """Make the next run compute everything that is not constant."""
        self.retire(-1)
        for feed in self._feeds.values():  # what a machine computes from them is found again
            self.keep(feed)

    def forget_feeds(self) -> None:
        """Forget them and all runs, when their copies no longer hold what was fed."""
        self.retire(-1)
        self._feeds.clear()

    def shrink(self, needed: Iterable[Result]) -> None:
        spared = set(needed)
        for result, buffers in list(self._resident.items()):
            if self.nbytes <= _REFILL * self.budget:
                break
            if result.redoable and buffers and result not in spared:
                result.statistics  # noqa: B018 (taken now, to outlive the values)
                result.values = None
                self._release(result)
        # If what is needed is itself too much, trying again after every node would be wasted.
        self.ceiling = self.budget if self.nbytes <= self.budget else int(self.nbytes * 1.05)
        self.pool.trim(self.budget - self.nbytes)

    def restore(self, wanted: Result, needed: Needed) -> Sequence[Any]:
        """Compute an evicted result again, and those of its ancestors that this takes."""
        order, ctx = _evicted_ancestry(wanted), self.context
        waiting = Counter(slot[0] for result in order for slot in result.ingredients if slot)
        waiting[wanted] += 1
        for result in order:
            operands = [slot and _values(slot[0])[slot[1]] for slot in result.ingredients]
            if result.forwards is None:
                ctx.batch_limit = 0
                with np.errstate(all="ignore"):
                    compute(ctx, result, operands)
            else:
                result.values = [plain(ctx, value) for value in operands]
                if not result.roots:
                    mark_constants(ctx, result)
            del operands
            self.keep(result)
            waiting.subtract(slot[0] for slot in result.ingredients if slot)
            if self.nbytes > self.ceiling:
                self.shrink([*+waiting, *needed()])
        return _values(wanted)

    def copy(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.copy(item) for item in value]
        if not isinstance(value, np.ndarray):
            return dict(value) if isinstance(value, dict) else value
        copy = self.pool.allocate(value.shape, value.dtype)
        copy[...] = value
        return copy

    def _forget_old_sizes(self) -> None:
        """Or a cache that grows with each token would leave its shape arithmetic behind."""
        for result in [result for result, is_used in self._sized.items() if not is_used]:
            self.forget(result)
        self._sized = {result: False for result, is_used in self._sized.items() if is_used}

    def _release(self, result: Result) -> None:
        self.uses += 1
        views = self._views
        for buffer in self._resident.pop(result, ()):
            views[id(buffer)] -= 1
            if not views[id(buffer)]:
                del views[id(buffer)]
                self.nbytes -= buffer.nbytes


def _values(result: Result) -> Sequence[Any]:
    assert result.values is not None
    return result.values


def _find_buffers(values: Iterable[Any], constant: bool, found: list[Any]) -> None:
    for value in values:
        if type(value) is Stored:
            value = value.buffer
        if isinstance(value, np.ndarray):
            if not constant or value.flags.writeable:  # or else it views a weight
                while isinstance(value.base, np.ndarray):
                    value = value.base
                found.append(value.base if type(value.base) is Lease else value)
        elif type(value) is list:
            _find_buffers(value, constant, found)


def _evicted_ancestry(wanted: Result) -> list[Result]:
    """Producers first, and without recursion: the chain may be as long as the graph."""
    order: dict[Result, None] = {}
    stack = [wanted]
    while stack:
        sources = (slot[0] for slot in stack[-1].ingredients if slot)
        missing = next((r for r in sources if r.values is None and r not in order), None)
        if missing is None:
            order[stack.pop()] = None
        else:
            stack.append(missing)
    return list(order)


def identical(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(identical, a, b))
    if not isinstance(a, np.ndarray) or not isinstance(b, np.ndarray):
        return a is None and b is None
    if a.dtype != b.dtype or a.shape != b.shape:
        return False
    if a.dtype.hasobject:
        return bool(np.array_equal(a, b))
    # By bytes, so that NaN equals itself and -0 differs from 0. New data shows in the first few.
    left, right = (np.ascontiguousarray(x).reshape(-1).view(np.uint8) for x in (a, b))
    return bool(np.array_equal(left[:256], right[:256]) and np.array_equal(left, right))
