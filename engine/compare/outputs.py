"""Whether two sets of outputs agree, in the terms that suit them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opscope.engine.compare.metrics import Errors, line_up, logical, measure
from opscope.engine.compare.tolerance import (
    EXACT,
    RELATIVE,
    Tolerance,
    coarsest,
    precision_of,
)
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.values import is_float, real_numbers

_GAP = 8  # between the scales of two parts
_SPREAD = 32  # within the large part. Scales that merely tail off make no parts
_LEAST_SLICE = 5  # fewer elements can all be small by chance
_NOISE = 2e-5  # of the whole tensor's scale: what float32 rounding adds up to in a deep network
_LEAST_VOCABULARY = 1000
_SCORES = re.compile("logit|prob|score|class|softmax|pred", re.IGNORECASE)
_FEATURES = re.compile("embed|hidden|feat|pool|state|box|audio|wav", re.IGNORECASE)


class Part(NamedTuple):
    """The slices along one axis whose values are far smaller than the others'."""

    axis: int
    indices: tuple[int, ...]
    scale: float
    whole_scale: float
    absolute: float

    def is_over(self, tolerance: Tolerance, precision: str) -> bool:
        # In coarse numbers, what is small beside 1 cannot be told from noise. Scores reach 1.
        is_coarse = RELATIVE[precision] > RELATIVE["float32"]
        scale = max(self.scale, min(1.0, self.whole_scale)) if is_coarse else self.scale
        errors = Errors(self.absolute, self.absolute / scale)
        return self.absolute > _NOISE * self.whole_scale and tolerance.exceeded(errors, precision)

    def __str__(self) -> str:
        first, last, count = self.indices[0], self.indices[-1], len(self.indices)
        which = f"{first} to {last}" if last - first == count - 1 else f"{count} of the slices"
        return f"{first if count == 1 else which} along axis {self.axis}"


class Top(NamedTuple):
    """The highest score of the first row where that differs, or else of the first row."""

    what: str
    ours: int
    theirs: int
    changed: int
    rows: int

    def __str__(self) -> str:
        if not self.changed:
            which = f", {self.ours}" if self.rows == 1 else f" in all {self.rows} rows"
            return f"the {self.what} is the same{which}"
        where = f" in {self.changed} of {self.rows} rows, first" if self.rows > 1 else ""
        return f"the {self.what} has changed{where} from {self.theirs} to {self.ours}"


@dataclass(frozen=True)
class OutputCheck:
    """`run` says which of the reference's runs gave the output, if it made several.

    `rounding` has the words for an error that has been shown to be no more than that.
    """

    name: str
    errors: Errors
    precision: str
    parts: tuple[Part, ...] = ()
    top: Top | None = None
    run: str = ""
    rounding: str = ""

    def agrees(self, tolerance: Tolerance) -> bool:
        if self.rounding and tolerance == Tolerance():
            return True
        return not tolerance.exceeded(self.errors, self.precision) and not self._lost(tolerance)

    def describe(self, tolerance: Tolerance) -> str:
        errors, name = self.errors, f"'{self.name}'" + (f" ({self.run})" if self.run else "")
        if errors.mismatch:
            return f"{name} does not match: {errors.mismatch}"
        if errors.nonfinite:
            return f"{name} differs in NaN or Inf at {errors.nonfinite:,} places"
        if errors.is_zero:
            return f"{name} is identical"
        is_within = not self.rounding and not tolerance.exceeded(errors, self.precision)
        if is_within and (part := self._lost(tolerance)):
            return (
                f"{name} is off by up to {part.absolute:.3g} in {part}, "
                f"where values reach only {part.scale:.3g}"
            )
        if np.isinf(errors.relative):
            return f"{name} reaches {errors.absolute:.3g}, where the reference is all zero"
        share = f"{errors.relative:.1%}" if errors.relative >= 1e-3 else f"{errors.relative:.1e}"
        why = f", which is {self.rounding}" * bool(self.rounding)
        return f"{name} is off by up to {errors.absolute:.3g} ({share} of its largest value){why}"

    def to_json(self, tolerance: Tolerance) -> dict[str, Any]:
        return {
            "name": self.name,
            "run": self.run or None,
            "agrees": self.agrees(tolerance),
            "summary": self.describe(tolerance),
            "top": self.top and self.top._asdict(),
            **self.errors.to_json(),
        }

    def _lost(self, tolerance: Tolerance) -> Part | None:
        return next((p for p in self.parts if p.is_over(tolerance, self.precision)), None)


def outputs_agree(
    ours: Mapping[str, Any],
    theirs: Mapping[str, Any],
    tolerance: Tolerance | None = None,
    precision: str = EXACT,
) -> bool:
    """False, too, if they have other names or there are none. See `check_output`."""
    checks = check_outputs(ours, theirs, precision)
    is_whole = 0 < len(checks) == len(ours) == len(theirs)
    return is_whole and all(check.agrees(tolerance or Tolerance()) for check in checks)


def check_outputs(
    ours: Mapping[str, Any], theirs: Mapping[str, Any], precision: str = EXACT
) -> list[OutputCheck]:
    """Of the outputs that both have."""
    return [check_output(n, ours[n], theirs[n], precision) for n in ours if n in theirs]


def check_output(
    name: str, ours: Any, theirs: Any, precision: str = EXACT, run: str = ""
) -> OutputCheck:
    """`precision` is that of the coarsest numbers on the way, where the types do not show it."""
    ours = logical(ours)
    theirs = logical(line_up(ours, theirs))
    own = coarsest(precision_of(getattr(x, "dtype", None)) for x in (ours, theirs))
    precision = own if own == EXACT else coarsest([own, precision])
    errors = measure(ours, theirs)
    floats = all(isinstance(x, np.ndarray) and is_float(x.dtype) for x in (ours, theirs))
    if not floats or errors.mismatch or errors.nonfinite or not ours.size:
        return OutputCheck(name, errors, precision, run=run)
    got, want = real_numbers(ours), real_numbers(theirs)
    with np.errstate(all="ignore"):
        parts = () if errors.is_zero else tuple(_small_parts(got, want))
        return OutputCheck(name, errors, precision, parts, _top(name, got, want), run)


def _small_parts(got: Array, want: Array) -> Iterator[Part]:
    got, want = (np.nan_to_num(x, posinf=0, neginf=0) for x in (got, want))
    magnitudes, errors = np.maximum(np.abs(got), np.abs(want)), np.abs(got - want)
    for axis, length in enumerate(want.shape):
        if length < 2 or want.size < _LEAST_SLICE * length:
            continue
        others = tuple(i for i in range(want.ndim) if i != axis)
        scales, worst = magnitudes.max(others), errors.max(others)
        ranked = np.sort(scales)[::-1]
        whole = float(ranked[0])
        for larger, scale in zip(ranked, ranked[1:], strict=False):
            if larger * _SPREAD < whole or not scale:
                break
            if scale * _GAP <= larger:
                small = np.flatnonzero(scales <= scale)
                error = float(worst[small].max())
                yield Part(axis, tuple(small.tolist()), float(scale), whole, error)


def _top(name: str, got: Array, want: Array) -> Top | None:
    """Only for what looks like a classifier's scores or a language model's."""
    if _FEATURES.search(name) or want.ndim == 0:
        return None
    if want.ndim == 3 and want.shape[2] >= _LEAST_VOCABULARY and "logit" in name.lower():
        what, got, want = "next token", got[:, -1], want[:, -1]
    elif want.size == np.prod(want.shape[:2]):
        what, rows = "top class", len(want) if want.ndim > 1 else 1
        got, want = got.reshape(rows, -1), want.reshape(rows, -1)
        are_shares = want.min() >= 0 and np.allclose(want.sum(1), 1, atol=0.05)
        if not (are_shares or _SCORES.search(name) or want.shape[1] in (10, 100, 1000, 1001)):
            return None
    else:
        return None
    if want.shape[1] < 2:
        return None
    ours, theirs = got.argmax(1), want.argmax(1)
    changed = np.flatnonzero(ours != theirs)
    row = changed[0] if changed.size else 0
    return Top(what, int(ours[row]), int(theirs[row]), changed.size, len(want))
