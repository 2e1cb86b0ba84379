"""An ensemble of decision trees, as the flat tables that its kernel walks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim
from opscope.engine.graph.stored import Array
from opscope.engine.kernels import trees
from opscope.engine.ops.core.context import Context


@dataclass(frozen=True, eq=False)
class Forest:
    """`branches` has the columns that `kernels.trees` names.

    Leaf `k` casts the votes from `first_vote[k]` to `first_vote[k + 1]`, each adding its weight to
    one of `width` targets. `base` is added to every row's scores.
    """

    roots: Array
    branches: Array
    splits: Array
    members: Array
    first_vote: Array
    targets: Array
    weights: Array
    width: int
    aggregate: int = trees.SUM
    base: Array | float = 0.0

    def __post_init__(self) -> None:
        table = self.branches
        links = np.concatenate([self.roots, table[:, trees.IF_TRUE], table[:, trees.IF_FALSE]])
        for what, values, low, high in (
            ("link", links, 1 - len(self.first_vote), len(table)),
            ("test", table[:, trees.TEST], 0, trees.MEMBER + 1),
            ("feature", table[:, trees.FEATURE], 0, np.inf),
            ("set of members", table[:, trees.FIRST_MEMBER :], 0, len(self.members) + 1),
            ("vote", self.first_vote, 0, len(self.targets) + 1),
            ("target", self.targets, 0, self.width),
            ("aggregate function", np.array([self.aggregate]), 0, trees.MAX + 1),
        ):
            if ((values < low) | (values >= high)).any():
                raise GraphError(f"its trees name a {what} that does not exist")
        if len(self.splits) != len(table) or len(self.weights) != len(self.targets):
            raise GraphError("the lists that describe its trees differ in length")
        if np.size(self.base) not in (1, self.width):
            raise GraphError(f"expected {self.width} base values, found {np.size(self.base)}")

    def check_features(self, count: Dim) -> None:
        needed = self.branches[:, trees.FEATURE].max(initial=-1) + 1
        if isinstance(count, int) and count < needed:
            raise GraphError(f"expected at least {needed} features, found {count}", [(0, 1)])

    def scores(self, ctx: Context, rows: Array) -> Array:
        out = np.zeros((len(rows), self.width))
        tables = self.roots, self.branches, self.splits, self.members
        votes = self.first_vote, self.targets, self.weights
        if not trees.score_trees(rows, *tables, *votes, self.aggregate, out):
            raise GraphError("one of its trees has a cycle")
        ctx.kernel = "score_trees"
        return out / (len(self.roots) if self.aggregate == trees.AVERAGE else 1) + self.base
