"""What a running operation may ask of the runtime."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from opscope.engine.graph.fact import SMALL
from opscope.engine.graph.stored import Array, Value

T = TypeVar("T")


class Context:
    """One is reused for a whole run; the runtime sets the per-node fields before each node.

    A bare `Context()` serves tests and constant folding.
    """

    # Tensors up to this size stay on numpy, so that the analysis never waits for a compile.
    small = SMALL

    def __init__(self, allocate: Callable[[tuple[int, ...], Any], Array] = np.empty) -> None:
        self._allocate = allocate
        self._constants: dict[int, dict[Hashable, Any]] = {}
        self.kernel = ""  # the operation writes here what it ran, if not plain numpy
        self.seed: tuple[int, ...] = (0,)  # differs between nodes and between loop iterations
        self.batch_limit = 0
        self.previous: Value = None  # for `limits_batch` and `reads_state` operations

    def empty(self, shape: Sequence[int], dtype: npt.DTypeLike = np.float32) -> Array:
        """Recycled memory with arbitrary contents. Fresh pages would cost as much as the work."""
        return self._allocate(tuple(shape), dtype)

    def writing_to(self, memory: Array) -> Context:
        """A context with the same constants, whose first request for memory gets this."""
        waiting = [memory]
        twin = Context(lambda *wanted: waiting.pop() if waiting else np.empty(*wanted))
        twin.derived = self.derived  # type: ignore[method-assign]
        return twin

    def launch(self, call: Callable[[], Any]) -> None:
        """Run a kernel. Where the operation `replays`, the call may be kept for the next run."""
        call()

    def random(self, seed: int | None = None) -> np.random.Generator:
        """A node's own seed stands in for its position; each loop iteration still differs."""
        return np.random.default_rng(self.seed if seed is None else (seed % 2**64, *self.seed[1:]))

    def mark_constant(self, value: object) -> None:
        """Promise that this very object stays the same from run to run."""
        key = id(value)
        if key not in self._constants and not isinstance(value, list | None):
            self._constants[key] = {}
            weakref.finalize(value, _forget, weakref.ref(self), key).atexit = False

    def is_constant(self, value: object) -> bool:
        return id(value) in self._constants

    def all_constant(self, *values: object) -> bool:
        """An operand that is left out counts as one."""
        return all(value is None or self.is_constant(value) for value in values)

    def derived(self, source: object, key: Hashable, build: Callable[[], T]) -> T:
        """`build()`, remembered for as long as `source` lives if that is a constant.

        This is how weights are packed once. `key` must cover all else that `build` reads, and the
        result must not be a view of `source`, which would keep both alive for ever.
        """
        memo = self._constants.get(id(source))
        if memo is None:
            return build()
        if key not in memo:
            memo[key] = built = build()
            if isinstance(built, np.ndarray):
                self.mark_constant(built)
        return memo[key]

    def forget_derived(self) -> None:
        """Frees the packed weights. They are built again when they are next asked for."""
        for memo in list(self._constants.values()):
            memo.clear()


def _forget(context: weakref.ref[Context], key: int) -> None:
    if (alive := context()) is not None:
        del alive._constants[key]
