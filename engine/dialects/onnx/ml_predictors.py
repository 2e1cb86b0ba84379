"""The linear models, support vector machines and tree ensembles of ai.onnx.ml."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.dialects.onnx.ml_features import ML, typed_list
from opscope.engine.dialects.onnx.specs import setting
from opscope.engine.dialects.onnx.table import binds, required
from opscope.engine.errors import GraphError
from opscope.engine.graph.node import Node
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor
from opscope.engine.kernels import trees
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.checks import one_of
from opscope.engine.ops.rare import predictors
from opscope.engine.ops.rare.forest import Forest
from opscope.engine.ops.rare.lookup import positions

# Each is in the order of the numbers that TreeEnsemble has for them.
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TESTS = tuple(f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))
_TREE_COLUMNS = "featureids modes truenodeids falsenodeids"


def _numbers(node: Node, name: str, dtype: Any = np.float64) -> Array:
    """A list that may also be given as a tensor. It is empty if it is not set."""
    values = node.attributes.get(f"{name}_as_tensor", node.attributes.get(name, ()))
    return np.array(values.array if isinstance(values, Tensor) else values, dtype).ravel()


def _integers(node: Node, *names: str) -> list[Array]:
    return [_numbers(node, name, np.int64) for name in names]


def _check_columns(node: Node, stem: str, columns: str) -> None:
    """The attributes `STEM_COLUMN` make one table."""
    lengths = {}
    for name in (f"{stem}_{column}" for column in columns.split()):
        values = node.attributes.get(f"{name}_as_tensor", node.attributes.get(name, ()))
        lengths[name] = values.size if isinstance(values, Tensor) else len(values)
    longest = max(lengths, key=lengths.__getitem__)
    for name, length in lengths.items():
        if length != lengths[longest]:
            raise GraphError(f"'{name}' has {length} items, but '{longest}' has {lengths[longest]}")


def _linear(weights: Array, intercepts: Array, width: int) -> predictors.Linear:
    if width < 1 or weights.size % width or len(intercepts) not in (0, 1, width):
        raise GraphError(
            f"{weights.size} coefficients and {len(intercepts)} intercepts "
            f"do not make {width} scores"
        )
    return predictors.Linear(weights.reshape(width, -1), np.resize(intercepts, width))


def _classifier(node: Node, scorer: predictors.Scorer, total: float = 0.0) -> Op:
    labels = typed_list(node, "classlabels")
    if scorer.width != len(labels) and (scorer.width, len(labels)) != (1, 2):
        raise GraphError(f"it has {scorer.width} scores for {len(labels)} labels")
    return predictors.Classifier(scorer, labels, setting(node, "post_transform"), total)


@binds("LinearRegressor", domain=ML)
def linear_regressor(node: Node) -> Op:
    weights, intercepts = _numbers(node, "coefficients"), _numbers(node, "intercepts")
    scorer = _linear(weights, intercepts, setting(node, "targets"))
    return predictors.Regressor(scorer, setting(node, "post_transform"))


@binds("LinearClassifier", domain=ML)
def linear_classifier(node: Node) -> Op:
    intercepts = _numbers(node, "intercepts")
    width = len(intercepts) or len(typed_list(node, "classlabels"))
    return _classifier(node, _linear(_numbers(node, "coefficients"), intercepts, width))


def _support_vectors(node: Node, mixing: predictors.Linear) -> predictors.Scorer:
    numbers, count = _numbers(node, "support_vectors"), mixing.weights.shape[1]
    if not count or numbers.size % count:
        raise GraphError(f"{numbers.size} numbers do not make {count} support vectors")
    if len(parameters := setting(node, "kernel_params") or (0, 0, 0)) != 3:
        raise GraphError(f"expected 3 kernel_params, found {len(parameters)}")
    vectors, (gamma, offset, degree) = numbers.reshape(count, -1), parameters
    kernel = setting(node, "kernel_type")
    return predictors.SupportVectors(vectors, kernel, gamma, offset, degree, mixing)


@binds("SVMRegressor", domain=ML)
def svm_regressor(node: Node) -> Op:
    mixing = _linear(_numbers(node, "coefficients"), _numbers(node, "rho"), 1)
    scorer = _support_vectors(node, mixing) if setting(node, "n_supports") else mixing
    transform = "SIGN" if setting(node, "one_class") else setting(node, "post_transform")
    return predictors.Regressor(scorer, transform)


@binds("SVMClassifier", domain=ML)
def svm_classifier(node: Node) -> Op:
    labels, (counts,) = typed_list(node, "classlabels"), _integers(node, "vectors_per_class")
    coefficients, intercepts = _numbers(node, "coefficients"), _numbers(node, "rho")
    if not counts.any():
        return _classifier(node, _linear(coefficients, intercepts, len(labels)))
    if len(counts) != len(labels) or coefficients.size != (len(labels) - 1) * counts.sum():
        raise GraphError("its labels, coefficients and vectors_per_class do not fit together")
    weights = predictors.pairwise_weights(coefficients, counts)
    scorer = _support_vectors(node, _linear(weights, intercepts, len(weights)))
    _check_columns(node, "prob", "a b")
    calibration = np.array([_numbers(node, "prob_a"), _numbers(node, "prob_b")])
    return predictors.PairwiseClassifier(
        scorer,
        labels,
        setting(node, "post_transform"),
        calibration=calibration if calibration.size else None,
    )


def _branches(node: Node, tests: Array, links: list[Array], member_ends: Array | int = 0) -> Array:
    features, nan_is_true = _integers(node, "nodes_featureids", "nodes_missing_value_tracks_true")
    members = np.zeros((2, len(tests)), np.int64)
    members[1, tests == trees.MEMBER] = member_ends
    members[0, tests == trees.MEMBER] = np.append(0, np.add(member_ends, 1))[:-1]
    columns = [features, tests, *links, np.resize(nan_is_true, len(tests)), *members]
    if any(len(column) != len(tests) for column in columns):
        raise GraphError("its 'nodes' attributes differ in length")
    return np.stack(columns, 1)


@binds("TreeEnsemble", domain=ML)
def tree_ensemble(node: Node) -> Op:
    _check_columns(node, "nodes", f"{_TREE_COLUMNS} splits trueleafs falseleafs")
    one_of(setting(node, "post_transform"), range(len(_TRANSFORMS)), "a post_transform")
    tests, roots, targets = _integers(node, "nodes_modes", "tree_roots", "leaf_targetids")
    links = [
        np.where(is_leaf, ~ids, ids)
        for side in ("true", "false")
        for is_leaf, ids in [_integers(node, f"nodes_{side}leafs", f"nodes_{side}nodeids")]
    ]
    members = _numbers(node, "membership_values")
    ends = np.flatnonzero(np.isnan(np.append(members, np.nan)))[: (tests == trees.MEMBER).sum()]
    if len(ends) < (tests == trees.MEMBER).sum():
        raise GraphError("its membership_values have too few sets")
    forest = Forest(
        roots,
        _branches(node, tests, links, ends),
        _numbers(node, "nodes_splits"),
        members,
        np.arange(len(targets) + 1),
        targets,
        _numbers(node, "leaf_weights"),
        required(node, "n_targets"),
        setting(node, "aggregate_function"),
    )
    return predictors.Regressor(forest, _TRANSFORMS[setting(node, "post_transform")], True)


def _listed_forest(node: Node, stem: str, targets: Array, width: int, base: Array) -> Forest:
    """From the older form, in which leaves are nodes too and each goes by (tree, id)."""
    _check_columns(node, "nodes", f"{_TREE_COLUMNS} treeids nodeids values")
    _check_columns(node, stem, "treeids nodeids ids weights")
    tree_ids, node_ids = _integers(node, "nodes_treeids", "nodes_nodeids")
    keys, modes = (tree_ids << 32) + node_ids, np.array(required(node, "nodes_modes"), object)
    is_leaf = modes == "LEAF"
    numbers = np.where(is_leaf, ~np.arange(len(keys)), np.arange(len(keys)))

    def find(tree: Array, ids: Array, needed: Array | bool = True) -> Array:
        found = positions(keys, (tree << 32) + ids)
        if ((found < 0) & needed).any():
            raise GraphError("its trees name a node that does not exist")
        return found

    children = _integers(node, "nodes_truenodeids", "nodes_falsenodeids")
    links = [numbers[find(tree_ids, ids, ~is_leaf)] for ids in children]
    branches = _branches(node, positions(np.array(_TESTS, object), modes), links)
    branches[is_leaf] = 0
    leaves = find(*_integers(node, f"{stem}_treeids", f"{stem}_nodeids"))
    order = np.argsort(leaves, kind="stable")
    return Forest(
        numbers[np.unique(tree_ids, return_index=True)[1]],
        branches,
        _numbers(node, "nodes_values"),
        np.empty(0),
        np.searchsorted(leaves[order], np.arange(len(keys) + 1)),
        targets[order],
        _numbers(node, f"{stem}_weights")[order],
        width,
        _AGGREGATES.index(setting(node, "aggregate_function") or "SUM"),
        base if base.size else 0.0,
    )


@binds("TreeEnsembleRegressor", domain=ML)
def tree_ensemble_regressor(node: Node) -> Op:
    (targets,), width = _integers(node, "target_ids"), required(node, "n_targets")
    forest = _listed_forest(node, "target", targets, width, _numbers(node, "base_values"))
    return predictors.Regressor(forest, setting(node, "post_transform"))


@binds("TreeEnsembleClassifier", domain=ML)
def tree_ensemble_classifier(node: Node) -> Op:
    (targets,), base = _integers(node, "class_ids"), _numbers(node, "base_values")
    width, total = len(typed_list(node, "classlabels")), 0.0
    if width == 2 and len(np.unique(targets)) == 1:
        # Exporters list one class for both: its probability, or else a margin about zero.
        targets, width, base = np.zeros_like(targets), 1, base[-1:]
        is_margin = setting(node, "post_transform") == "LOGISTIC"
        total = float(not is_margin and (_numbers(node, "class_weights") >= 0).all())
    return _classifier(node, _listed_forest(node, "class", targets, width, base), total)
