"""A limit on how long the runs of one thread may take."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from opscope.engine.errors import CancelledError, OpscopeError
from opscope.engine.graph.node import Node

# When the time is up, and how many seconds were allowed.
_DEADLINE: ContextVar[tuple[float, float] | None] = ContextVar("deadline", default=None)


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    if seconds is not None and not seconds > 0:
        raise OpscopeError(f"the time limit must be more than 0 seconds, not {seconds:g}")
    token = _DEADLINE.set(None if seconds is None else (time.monotonic() + seconds, seconds))
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def check_deadline(node: Node) -> None:
    """Call it before each node: a kernel cannot be interrupted."""
    if (deadline := _DEADLINE.get()) and time.monotonic() > deadline[0]:
        raise CancelledError(f"the time limit of {deadline[1]:g} s ran out at '{node.label}'")
