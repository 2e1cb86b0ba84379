"""What is known about a tensor without running the model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from opscope.engine.errors import GraphError, OpscopeError
from opscope.engine.graph.dims import Dim, Expr, Shape, Unknown
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.graph.tensor import Tensor

SMALL = 64  # the most elements whose values a fact carries


class Undecidable(Exception):
    """A shape rule needs something that is not known. Its outputs keep this as their reason."""


class Fact:
    """A layout and, for a small tensor, its contents.

    `content` is an array of the layout's type or, when it holds symbolic sizes, of `Dim` objects.
    `reason` says why the rank is unknown.
    """

    __slots__ = ("content", "layout", "reason")

    def __init__(self, layout: Layout, content: Array | None = None, reason: str = "") -> None:
        self.layout, self.content, self.reason = layout, content, reason

    @classmethod
    def of(cls, dtype: Any, shape: Iterable[Dim]) -> Fact:
        """A plain tensor."""
        return cls(Layout(None if dtype is None else np.dtype(dtype), tuple(shape)))

    @classmethod
    def unknown(cls, reason: str, dtype: Any = None) -> Fact:
        return cls(Layout(None if dtype is None else np.dtype(dtype), None), None, reason)

    @classmethod
    def holding(cls, dtype: Any, content: Array) -> Fact:
        """A small tensor with these contents, which are kept symbolic only if some must be."""
        dtype = np.dtype(dtype)
        if content.dtype == object and not any(isinstance(x, Expr | Unknown) for x in content.flat):
            content = content.astype(dtype)
        return cls(Layout(dtype, content.shape), content)

    @classmethod
    def of_tensor(cls, tensor: Tensor) -> Fact:
        if tensor.size > SMALL or tensor.missing or tensor.dtype == object:
            return cls(tensor.layout)
        try:
            return cls(tensor.layout, tensor.array)
        except OpscopeError:  # a run reports it, at the node that needs the contents
            return cls(tensor.layout)

    @classmethod
    def of_value(cls, value: Any) -> Fact:
        if isinstance(value, Stored):
            return cls(value.layout)
        if not isinstance(value, np.ndarray):
            return cls(Layout(None, None, container="sequence"), reason="it is a sequence")
        small = value.size <= SMALL and value.dtype != object
        return cls(Layout(value.dtype, value.shape), value if small else None)

    @property
    def dtype(self) -> Any:
        return self.layout.dtype

    @property
    def shape(self) -> Shape:
        """Raises `Undecidable` if the rank is unknown, so that rules need not check."""
        shape = self.layout.shape
        if shape is None:
            raise Undecidable(self.reason or "the rank of an input is unknown")
        return shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_numeric(self) -> bool:
        """Whether every element is a known number."""
        return self.content is not None and self.content.dtype != object

    def sizes(self) -> list[Dim]:
        """The elements, read as sizes. Those known only in a run are `Unknown`."""
        if self.content is not None:
            if self.content.dtype.kind == "f" and not np.isfinite(self.content).all():
                raise GraphError(f"expected whole numbers, found {self.content.tolist()}")
            return [x if isinstance(x, Expr | Unknown) else int(x) for x in self.content.flat]
        count = self.layout.element_count
        reason = "it depends on values known only in a run"
        if not isinstance(count, int) or count > SMALL:
            raise Undecidable(reason)
        return [Unknown(reason)] * count

    def numbers(self) -> list[Any]:
        """The elements as Python numbers. Raises `Undecidable` unless all are known."""
        if self.content is None or self.content.dtype == object:
            raise Undecidable("it depends on values known only in a run")
        return self.content.ravel().tolist()

    def same_as(self, other: Fact) -> bool:
        """Whether every shape rule would give the same answer for both."""
        if self is other:
            return True
        if self.layout != other.layout or self.reason != other.reason:
            return False
        a, b = self.content, other.content
        if a is None or b is None or a.dtype != b.dtype:
            return a is b
        return a.tolist() == b.tolist() if a.dtype == object else a.tobytes() == b.tobytes()

    def __repr__(self) -> str:
        return f"Fact({self.layout}{'' if self.content is None else f' = {self.content.tolist()}'})"
