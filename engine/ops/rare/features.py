"""Prepares features for classical models, and labels their results. A map is a dict."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, Unknown, best_known, differ
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.checks import axis_index, checked_shape, expect_rank, expect_shape
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.rare.lookup import positions


class _GivesFloats(Op):
    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (np.dtype(np.float32),)


@dataclass(frozen=True, eq=False)
class Scaler(_GivesFloats):
    offset: Array
    scale: Array

    def infer(self, x: Fact) -> Fact:
        _expect_one_for_each(x, self.offset, self.scale)
        return Fact.of(np.float32, x.shape)

    def run(self, ctx: Context, x: Array) -> Array:
        return ((x - self.offset) * self.scale).astype(np.float32, copy=False)


@dataclass(frozen=True)
class Normalizer(_GivesFloats):
    norm: str  # MAX, L1 or L2

    def infer(self, x: Fact) -> Fact:
        expect_rank(x, 0, "features", 1, 2)
        return Fact.of(np.float32, x.shape)

    def run(self, ctx: Context, x: Array) -> Array:
        if self.norm == "MAX":
            norms = x.max(-1, keepdims=True)
        else:
            norms = np.linalg.norm(x, 1 if self.norm == "L1" else 2, -1, keepdims=True)
        return (x / np.where(norms == 0, 1, norms)).astype(np.float32, copy=False)


@dataclass(frozen=True)
class Binarizer(Op):
    threshold: float

    def infer(self, x: Fact) -> Fact:
        return Fact.of(x.dtype, x.shape)

    def run(self, ctx: Context, x: Array) -> Array:
        return (x > self.threshold).astype(x.dtype)


@dataclass(frozen=True, eq=False)
class Imputer(Op):
    missing: float
    replacements: Array

    def infer(self, x: Fact) -> Fact:
        _expect_one_for_each(x, self.replacements)
        return Fact.of(x.dtype, x.shape)

    def run(self, ctx: Context, x: Array) -> Array:
        absent = np.isnan(x) if np.isnan(self.missing) else x == self.missing
        return np.where(absent, self.replacements.astype(x.dtype), x)


@dataclass(frozen=True, eq=False)
class Translate(Op):
    """Each key becomes its value. `values` has one more at its end, for whatever is no key."""

    keys: Array
    values: Array

    def __post_init__(self) -> None:
        if len(self.keys) != len(self.values) - 1:
            raise GraphError(f"it has {len(self.keys)} keys and {len(self.values) - 1} values")

    def infer(self, x: Fact) -> Fact:
        return Fact.of(self.values.dtype, x.shape)

    def run(self, ctx: Context, x: Array) -> Array:
        return self.values[positions(self.keys, x), ...]

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (self.values.dtype,)


@dataclass(frozen=True)
class TranslateEitherWay(Op):
    """Strings to numbers or numbers to strings, whichever the input holds."""

    from_strings: Translate
    from_numbers: Translate

    def infer(self, x: Fact) -> Fact:
        return Fact.of(self.result_types(x)[0], x.shape)

    def run(self, ctx: Context, x: Array) -> Array:
        return self._way(x).run(ctx, x)

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (None,) if facts[0].dtype is None else self._way(facts[0]).result_types()

    def _way(self, x: Fact | Array) -> Translate:
        return self.from_strings if x.dtype == object else self.from_numbers


@dataclass(frozen=True, eq=False)
class OneHotEncoder(_GivesFloats):
    categories: Array
    allows_unknown: bool

    def infer(self, x: Fact) -> Fact:
        return Fact.of(np.float32, (*x.shape, len(self.categories)))

    def run(self, ctx: Context, x: Array) -> Array:
        checked_shape(self, x)
        found = positions(self.categories, np.trunc(x) if x.dtype.kind == "f" else x)
        if not self.allows_unknown and (found < 0).any():
            raise GraphError(f"'{x[found < 0][0]}' is none of its categories", [(0, None)])
        return (found[..., None] == np.arange(len(self.categories))).astype(np.float32)


@dataclass(frozen=True)
class SelectFeatures(Op):
    """Picks from the last axis. A vector counts as one row."""

    widens: ClassVar[bool] = False

    def infer(self, x: Fact, indices: Fact) -> Fact:
        axis_index(-1, x.ndim)
        return Fact.of(x.dtype, (*(x.shape[:-1] or (1,)), indices.layout.element_count))

    def run(self, ctx: Context, x: Array, indices: Array) -> Array:
        for index in indices[(indices < 0) | (indices >= x.shape[-1])][:1]:
            raise GraphError(f"feature {index} does not exist among {x.shape[-1]}", [(1, None)])
        return np.atleast_2d(x).take(indices.ravel(), -1)


@dataclass(frozen=True)
class JoinFeatures(_GivesFloats):
    """Puts the inputs side by side, each cut or padded with zeros to its width."""

    widths: tuple[int, ...]

    def infer(self, *parts: Fact) -> Fact:
        if len(parts) != len(self.widths) or min(self.widths) < 0:
            raise GraphError(f"expected {len(parts)} widths, found {list(self.widths)}")
        rows: Dim = Unknown("it has no input")
        for operand, part in enumerate(parts):
            count = part.shape[0] if part.ndim > 1 else 1
            if differ(rows, count):
                raise GraphError(f"expected {rows} rows, found {count}", [(0, 0), (operand, 0)])
            rows = best_known(rows, count)
        return Fact.of(np.float32, (rows, sum(self.widths)))

    def run(self, ctx: Context, *parts: Array) -> Array:
        out = np.zeros(checked_shape(self, *parts), np.float32)
        sections = np.split(out, np.cumsum(self.widths[:-1], dtype=np.int64), 1)
        for part, section in zip(parts, sections if len(out) else (), strict=False):
            values = part.reshape(len(out), -1)[:, : section.shape[1]]
            section[:, : values.shape[1]] = values
        return out


@dataclass(frozen=True)
class ZipMap(Op):
    """A map from labels to scores for each row."""

    labels: tuple[int | str, ...]

    def infer(self, x: Fact) -> Fact:
        if x.layout.shape is not None:
            expect_rank(x, 0, "scores", 1, 2)
            expect_shape(x, 0, "the scores", [*x.shape[:-1], len(self.labels)])
        return Fact(Layout(None, None, container="sequence map"), reason="it is a list of maps")

    def run(self, ctx: Context, x: Array) -> list[dict[int | str, float]]:
        return [dict(zip(self.labels, row, strict=True)) for row in np.atleast_2d(x).tolist()]


@dataclass(frozen=True)
class MapToRow(Op):
    """A map's values at `keys`, zero where it has none; without keys, all in their keys' order.

    Without a `dtype` they keep theirs, Python's floats counting as float32.
    """

    keys: tuple[int | str, ...] | range | None
    dtype: np.dtype[Any] | None = None

    def infer(self, mapping: Fact) -> Fact:
        width = Unknown("it depends on the map") if self.keys is None else len(self.keys)
        return Fact.of(self.dtype, (1, width))

    def run(self, ctx: Context, mapping: dict[Any, Any]) -> Array:
        order = sorted(mapping)
        values = np.array([mapping[key] for key in order])
        if self.dtype is not None:
            values = values.astype(str if self.dtype == object else self.dtype)
        elif all(type(value) is float for value in mapping.values()):
            values = values.astype(np.float32)
        is_text = values.dtype.kind == "U"
        values = np.append(values, np.zeros(1, values.dtype))
        where = {key: position for position, key in enumerate(order)}
        row = values[[where.get(key, -1) for key in (order if self.keys is None else self.keys)]]
        return (row.astype(object) if is_text else row)[None]


def _expect_one_for_each(x: Fact, *settings: Array) -> None:
    """Each setting has one value for all features, or one for each."""
    for values in settings:
        if values.size != 1:
            expect_shape(x, 0, "the features", [*x.shape[:-1], values.size])
