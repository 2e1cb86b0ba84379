"""Walks decision trees."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.kernels.jit import kernel

LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)
AVERAGE, SUM, MIN, MAX = range(4)
# The columns of the table of branches. A link below zero is the complement of a leaf's number.
FEATURE, TEST, IF_TRUE, IF_FALSE, NAN_IS_TRUE, FIRST_MEMBER, END_OF_MEMBERS = range(7)


@kernel
def _passes(value: float, test: int, split: float) -> bool:
    if test == LEQ:
        return value <= split
    if test == LT:
        return value < split
    if test == GTE:
        return value >= split
    if test == GT:
        return value > split
    return (value == split) == (test == EQ)


@kernel
def score_trees(
    x: Any,
    roots: Any,
    branches: Any,
    splits: Any,
    members: Any,
    first_vote: Any,
    targets: Any,
    weights: Any,
    aggregate: int,
    out: Any,
) -> bool:
    """Gathers into `out`, which starts at zero, the votes of the leaves that each row reaches.

    Returns False if a walk goes round in a circle.
    """
    voted = np.zeros(out.shape, np.bool_)
    for root in roots:  # a tree at a time, so that it stays in the cache
        for row in range(len(x)):
            at, steps = root, 0
            while at >= 0:
                value = x[row, branches[at, FEATURE]]
                if branches[at, TEST] == MEMBER:
                    passes = False
                    for k in range(branches[at, FIRST_MEMBER], branches[at, END_OF_MEMBERS]):
                        passes |= value == members[k]
                else:
                    passes = _passes(value, branches[at, TEST], splits[at])
                passes |= np.isnan(value) and branches[at, NAN_IS_TRUE] != 0
                at = branches[at, IF_TRUE if passes else IF_FALSE]
                steps += 1
                if steps > len(branches):
                    return False
            for vote in range(first_vote[~at], first_vote[~at + 1]):
                target, weight = targets[vote], weights[vote]
                if aggregate <= SUM or not voted[row, target]:
                    out[row, target] += weight
                elif aggregate == MIN:
                    out[row, target] = np.minimum(out[row, target], weight)
                else:
                    out[row, target] = np.maximum(out[row, target], weight)
                voted[row, target] = True
    return True
