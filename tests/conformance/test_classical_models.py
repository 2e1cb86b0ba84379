import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.conformance.peer import ML, assert_agrees, assert_refused, noise, one_node, run
from tests.support.corpus import corpus_file

ROWS = noise(40, 4)
GAPS = np.where(noise(40, 4, seed=1) > 1, np.nan, ROWS.round(1))
WORDS = np.array([["b", "z"], ["ä", "b"]], object)
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]


def ml_node(op_type, *inputs, opset=1, **attributes):
    outputs = 2 if op_type.endswith("Classifier") else 1
    return one_node(op_type, inputs, outputs, opset, ML, **attributes)


def floats(*shape, seed=0):
    return noise(*shape, seed=seed).ravel().tolist()


def forest(stem, targets, positive=False, trees=5):
    """Full trees of 7 branches and 8 leaves, with every kind of test."""
    rng, ids = np.random.default_rng(0), np.tile(np.arange(15), trees)
    tests = rng.choice(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"], len(ids))
    votes = np.array([(t, n, k) for t in range(trees) for n in range(7, 15) for k in targets])
    weights = rng.random(len(votes)) / trees if positive else rng.normal(size=len(votes))
    lists = {
        "nodes_treeids": np.repeat(np.arange(trees), 15),
        "nodes_nodeids": ids,
        "nodes_modes": np.where(ids < 7, np.char.add("BRANCH_", tests), "LEAF"),
        "nodes_featureids": rng.integers(4, size=len(ids)),
        "nodes_values": rng.normal(size=len(ids)).round(1),
        "nodes_truenodeids": np.where(ids < 7, 2 * ids + 1, 0),
        "nodes_falsenodeids": np.where(ids < 7, 2 * ids + 2, 0),
        "nodes_missing_value_tracks_true": rng.integers(2, size=len(ids)),
        f"{stem}_treeids": votes[:, 0],
        f"{stem}_nodeids": votes[:, 1],
        f"{stem}_ids": votes[:, 2],
        f"{stem}_weights": weights,
    }
    return {name: values.tolist() for name, values in lists.items()}


def test_the_random_forest_that_sklearn_exported():
    model = onnx.load(corpus_file("onnx/sklearn_randomforest.onnx"))
    assert_agrees(model, {"X": 2 * noise(200, 4) + 4})


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_tree_regressor(aggregate):
    settings = {"n_targets": 2, "aggregate_function": aggregate, "base_values": [0.5, -1.0]}
    assert_agrees(*ml_node("TreeEnsembleRegressor", GAPS, **forest("target", [0, 1]), **settings))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_tree_classifier(transform):
    settings = {"classlabels_strings": ["a", "b", "c"], "base_values": [0.5, -1.0, 0.0]}
    trees = forest("class", [0, 1, 2])
    assert_agrees(
        *ml_node("TreeEnsembleClassifier", GAPS, post_transform=transform, **trees, **settings)
    )


@pytest.mark.parametrize(
    ("positive", "settings"),
    [
        (True, {}),  # a random forest
        (False, {"post_transform": "LOGISTIC", "base_values": [0.3]}),  # gradient boosting
        (False, {"post_transform": "LOGISTIC"}),
        (False, {}),
    ],
)
def test_tree_classifier_that_lists_one_of_two_classes(positive, settings):
    trees = forest("class", [0], positive)
    assert_agrees(
        *ml_node("TreeEnsembleClassifier", GAPS, classlabels_int64s=[0, 1], **trees, **settings)
    )


def test_probit():
    trees = forest("target", [0], positive=True)
    node = ml_node("TreeEnsembleRegressor", GAPS, n_targets=1, post_transform="PROBIT", **trees)
    assert_agrees(*node, 1e-3)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_featureids", 4, "at least 5 features"),
        ("nodes_featureids", -1, "feature that does not exist"),
        ("nodes_truenodeids", 99, "node that does not exist"),
        ("nodes_truenodeids", 0, "has a cycle"),
        ("nodes_modes", "BRANCH", "test that does not exist"),
        ("target_ids", 1, "target that does not exist"),
    ],
)
def test_broken_trees_are_refused(name, value, message):
    trees = forest("target", [0])
    trees[name] = [value] * len(trees[name])
    assert_refused(*ml_node("TreeEnsembleRegressor", ROWS, n_targets=1, **trees), message)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_classifier(transform):
    model = {"coefficients": floats(3, 4), "intercepts": floats(3), "classlabels_ints": [5, 3, 9]}
    assert_agrees(*ml_node("LinearClassifier", ROWS, post_transform=transform, **model))


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("classes", [2, 4])
def test_svm_classifier(kernel, calibrated, classes):
    pairs = classes * (classes - 1) // 2
    model = {
        "classlabels_ints": list(range(classes)),
        "vectors_per_class": [3] * classes,
        "support_vectors": floats(3 * classes, 4),
        "coefficients": floats(classes - 1, 3 * classes),
        "rho": floats(pairs),
        "kernel_params": [0.2, 0.5, 3.0],
    }
    if calibrated:
        model |= {"prob_a": floats(pairs, seed=1), "prob_b": floats(pairs, seed=2)}
    assert_agrees(*ml_node("SVMClassifier", ROWS, kernel_type=kernel, **model), 1e-4)


SVM = {"support_vectors": floats(5, 4), "coefficients": floats(5), "rho": [0.1], "n_supports": 5}
SVM |= {"kernel_type": "RBF", "kernel_params": [0.2, 0.0, 3.0]}
CATEGORIES = {"cats_strings": ["ä", "b"], "cats_int64s": [7, 2]}


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("SVMRegressor", [ROWS], SVM),
        ("SVMRegressor", [ROWS], {**SVM, "one_class": 1}),
        (
            "LinearRegressor",
            [ROWS],
            {"coefficients": floats(8), "intercepts": floats(2), "targets": 2},
        ),
        ("Scaler", [ROWS], {"offset": floats(4), "scale": floats(4, seed=1)}),
        ("Scaler", [np.arange(6).reshape(2, 3)], {"offset": [0.5], "scale": [2.0]}),
        ("Normalizer", [np.vstack([ROWS, 0 * ROWS])], {"norm": "L1"}),
        ("Normalizer", [ROWS.astype(np.float64)], {"norm": "L2"}),
        ("Normalizer", [ROWS], {}),
        ("Imputer", [GAPS], {"imputed_value_floats": floats(4), "replaced_value_float": np.nan}),
        ("Imputer", [[[1, 0, 2]]], {"imputed_value_int64s": [9]}),
        ("OneHotEncoder", [WORDS], {"cats_strings": ["ä", "b"]}),
        ("OneHotEncoder", [np.float32([2.5, 7, 1])], {"cats_int64s": [7, 2]}),
        ("CategoryMapper", [WORDS], CATEGORIES),
        ("CategoryMapper", [[2, 3, 7]], CATEGORIES),
        ("LabelEncoder", [WORDS], {"classes_strings": ["ä", "b"]}),
        ("LabelEncoder", [[1, 0, 5]], {"classes_strings": ["ä", "b"]}),
        (
            "LabelEncoder",
            [GAPS],
            {"keys_floats": [np.nan, 0.5], "values_int64s": [1, 2], "opset": 4},
        ),
        ("ArrayFeatureExtractor", [ROWS, [[3], [0]]], {}),
        ("ArrayFeatureExtractor", [ROWS[0], [3, 0]], {}),
        ("FeatureVectorizer", [ROWS, GAPS], {"inputdimensions": [2, 5]}),
        ("ZipMap", [ROWS], {"classlabels_strings": list("abcd")}),
    ],
)
def test_one_step_of_a_pipeline(op_type, inputs, attributes):
    assert_agrees(*ml_node(op_type, *inputs, **attributes))


@pytest.mark.parametrize(
    ("op_type", "attributes", "expected"),
    [
        ("DictVectorizer", {"int64_vocabulary": [3, 9, 1]}, np.float32([[2.5, 0, 4]])),
        ("CastMap", {}, np.float32([[4, 2.5]])),
        ("CastMap", {"map_form": "SPARSE", "max_map": 4, "cast_to": "TO_INT64"}, [[0, 4, 0, 2]]),
    ],
)
def test_maps_become_rows(op_type, attributes, expected):
    model, _ = ml_node(op_type, ROWS, **attributes)
    values = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(TensorProto.INT64, values))
    np.testing.assert_array_equal(run(model, {"x0": {3: 2.5, 1: 4.0}})[0], expected, strict=True)


def test_an_unknown_category_is_named():
    assert_refused(
        *ml_node("OneHotEncoder", WORDS, cats_strings=["ä", "b"], zeros=0), "'z' is none"
    )
