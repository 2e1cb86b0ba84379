"""Operations on text. Strings are Python objects, so each one goes through a method of `str`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Unknown, differ, format_shape
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.checks import broadcast, checked_shape, expect_rank
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.rare.lookup import positions

_FROM_TEXT = Unknown("it depends on the text")


@dataclass(frozen=True)
class StringConcat(Op):
    def infer(self, a: Fact, b: Fact) -> Fact:
        _expect_strings(a, b)
        return Fact.of(object, broadcast(a.shape, b.shape))

    def run(self, ctx: Context, a: Array, b: Array) -> Array:
        return np.add(a, b, out=np.empty(checked_shape(self, a, b), object))


@dataclass(frozen=True)
class RegexFullMatch(Op):
    pattern: re.Pattern[str]

    def infer(self, x: Fact) -> Fact:
        _expect_strings(x)
        return Fact.of(bool, x.shape)

    def run(self, ctx: Context, x: Array) -> Array:
        matches = map(bool, map(self.pattern.fullmatch, x.flat))
        return np.fromiter(matches, bool, x.size).reshape(x.shape)

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (np.dtype(bool),)


@dataclass(frozen=True)
class StringSplit(Op):
    """Gives the parts, padded with empty strings, and their number. No delimiter means spaces."""

    delimiter: str | None
    most_splits: int

    def infer(self, x: Fact) -> tuple[Fact, Fact]:
        _expect_strings(x)
        return Fact.of(object, (*x.shape, _FROM_TEXT)), Fact.of(np.int64, x.shape)

    def run(self, ctx: Context, x: Array) -> tuple[Array, Array]:
        rows = [text.split(self.delimiter, self.most_splits) for text in x.flat]
        counts = np.array([len(row) for row in rows], np.int64).reshape(x.shape)
        parts = np.full((*x.shape, counts.max(initial=0)), "", object)
        parts[np.arange(parts.shape[-1]) < counts[..., None]] = [p for row in rows for p in row]
        return parts, counts

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return np.dtype(object), np.dtype(np.int64)


@dataclass(frozen=True)
class StringNormalizer(Op):
    """Drops stop words, then changes the case: `case` is NONE, LOWER or UPPER."""

    stop_words: tuple[str, ...]
    case_sensitive: bool
    case: str

    def infer(self, x: Fact) -> Fact:
        _expect_strings(x)
        expect_rank(x, 0, "text", 1, 2)
        if x.ndim == 2 and differ(x.shape[0], 1):
            raise GraphError(f"expected one row of text, found {format_shape(x.shape)}", [(0, 0)])
        count = x.shape[-1]
        all_kept = not self.stop_words and isinstance(count, int)
        return Fact.of(object, (*x.shape[:-1], (count or 1) if all_kept else _FROM_TEXT))

    def run(self, ctx: Context, x: Array) -> Array:
        checked_shape(self, x)
        fold = str if self.case_sensitive else str.lower
        change = {"LOWER": str.lower, "UPPER": str.upper}.get(self.case, str)
        stop_words = set(map(fold, self.stop_words))
        words = [change(word) for word in x.flat if fold(word) not in stop_words]
        return np.array(words or [""], object).reshape(*x.shape[:-1], -1)


@dataclass(frozen=True)
class Tokenize(Op):
    """Cuts each text into a row of tokens, filled up with `pad`.

    Tokens are the matches of `token`, or else what remains when each of the `separators` has cut
    the text in turn. Those below `shortest` are dropped. `marks` adds one for the start and end.
    """

    token: re.Pattern[str] | None
    separators: tuple[re.Pattern[str], ...]
    shortest: int
    marks: bool
    pad: str

    def infer(self, x: Fact) -> Fact:
        _expect_strings(x)
        expect_rank(x, 0, "text", 1, 2)
        return Fact.of(object, (*x.shape, _FROM_TEXT))

    def run(self, ctx: Context, x: Array) -> Array:
        checked_shape(self, x)
        rows = [self._tokens(text) for text in x.flat]
        if self.marks and any(rows):
            rows = [["\x02", *row, "\x03"] for row in rows]
        width = max(map(len, rows), default=0)
        padded = [row + [self.pad] * (width - len(row)) for row in rows]
        return np.array(padded, object).reshape(*x.shape, width)

    def _tokens(self, text: str) -> list[str]:
        if self.token:
            return [text[start:end] for start, end in _spans(self.token, text, self.shortest)]
        parts = [text]
        for separator in self.separators:
            cut = (piece for part in parts for piece in _between(separator, part))
            parts = [piece for piece in cut if len(piece) >= self.shortest]
        return parts


def _spans(pattern: re.Pattern[str], text: str, shortest: int) -> Iterator[tuple[int, int]]:
    """Where the longest matches are. By itself, `re` takes the first alternative that matches."""
    position = 0
    while position <= len(text) and (match := pattern.search(text, position)):
        start, end = match.span()
        if "|" in pattern.pattern:
            longer = range(len(text), end, -1)
            end = next((stop for stop in longer if pattern.fullmatch(text, start, stop)), end)
        is_kept = end - start >= shortest
        if is_kept:
            yield start, end
        position = max(end if is_kept else 0, start + 1)


def _between(separator: re.Pattern[str], text: str) -> Iterator[str]:
    position = 0
    for start, end in _spans(separator, text, 0):
        yield text[position:start]
        position = max(end, start + 1)
    yield text[position:]


@dataclass(frozen=True, eq=False)
class CountNgrams(Op):
    """Counts each row's n-grams, with every gap between their tokens from 0 to `most_skipped`.

    `pools` pairs a table of n-grams, one to a row, with the output column of each.
    """

    pools: tuple[tuple[Array, Array], ...]
    most_skipped: int
    presence_only: bool
    columns: Array
    weights: Array  # of each of `columns`

    @property
    def width(self) -> int:
        return int(self.columns.max()) + 1

    def infer(self, x: Fact) -> Fact:
        expect_rank(x, 0, "tokens", 1, 2)
        return Fact.of(np.float32, (*x.shape[:-1], self.width))

    def run(self, ctx: Context, x: Array) -> Array:
        shape, rows = checked_shape(self, x), np.atleast_2d(x)
        counts = np.zeros((len(rows), self.width), np.float32)
        for grams, columns in self.pools:
            length, vocabulary = grams.shape[1], grams.ravel()
            tokens, keys = positions(vocabulary, rows), _as_keys(positions(vocabulary, grams))
            for step in range(1, self.most_skipped + 2 if length > 1 else 2):
                span = (length - 1) * step + 1
                if span > rows.shape[1]:
                    break
                windows = np.lib.stride_tricks.sliding_window_view(tokens, span, 1)[..., ::step]
                found = positions(keys, _as_keys(windows))
                np.add.at(counts, (np.nonzero(found >= 0)[0], columns[found[found >= 0]]), 1)
        if self.presence_only:
            counts = np.minimum(counts, 1)
        counts[:, self.columns] *= self.weights
        return counts.reshape(shape)

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (np.dtype(np.float32),)


def _as_keys(tokens: Array) -> Array:
    """Each run of tokens along the last axis as one value that can be sorted."""
    return np.ascontiguousarray(tokens).view(f"V{tokens.itemsize * tokens.shape[-1]}")[..., 0]


def _expect_strings(*facts: Fact) -> None:
    for operand, fact in enumerate(facts):
        if fact.dtype is not None and fact.dtype != object:
            raise GraphError(f"expected strings, found {type_name(fact.dtype)}", [(operand, None)])
