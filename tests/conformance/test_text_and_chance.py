import numpy as np
import pytest
from onnx import TensorProto

from tests.conformance.peer import assert_agrees, assert_refused, one_node, run

MANY = 20_000


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "skipped"), [(1, 0), (1, 2), (2, 50)])
def test_tf_idf_of_words(mode, shortest, skipped):
    text = np.random.default_rng(0).choice(list("abcd"), (3, 30)).astype(object)
    pool = {
        "pool_strings": list("ac" + "abbacc" + "abcaaa"),
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": [3, 0, 1, 2, 6, 5, 4],
        "weights": [0.5, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
    }
    lengths = {"min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": skipped}
    assert_agrees(*one_node("TfIdfVectorizer", [text], mode=mode, **pool, **lengths))


def test_string_operators_refuse_numbers():
    assert_refused(*one_node("StringConcat", [[1], [2]]), "expected strings, found int64")


def test_random_normal_has_its_mean_and_scale():
    (y,) = run(*one_node("RandomNormal", [], shape=[MANY], mean=3.0, scale=0.5))
    assert y.dtype == np.float32
    assert (y.mean(), y.std()) == pytest.approx((3, 0.5), abs=0.02)


def test_random_uniform_like_takes_its_inputs_layout():
    (y,) = run(*one_node("RandomUniformLike", [np.zeros((2, MANY))], low=-1.0, high=3.0))
    assert (y.dtype, y.shape) == (np.float64, (2, MANY))
    assert np.quantile(y, [0, 0.25, 1]) == pytest.approx([-1, 0, 3], abs=0.04)


def test_draws_repeat_and_follow_the_seed():
    first, again, other = (
        run(*one_node("RandomUniform", [], shape=[8], seed=seed))[0] for seed in (0.25, 0.25, 0.5)
    )
    assert (first == again).all()
    assert (first != other).all()


def test_bernoulli_hits_as_often_as_asked():
    chances = np.tile(np.float32([0, 0.3, 1]), (MANY, 1))
    (y,) = run(*one_node("Bernoulli", [chances], dtype=TensorProto.BOOL))
    assert y.dtype == bool
    assert y.mean(0).tolist() == [0, pytest.approx(0.3, abs=0.01), 1]


def test_multinomial_follows_each_row():
    logits = np.float32([[-np.inf, 0, np.log(3)], [500, -np.inf, 500]])
    (y,) = run(*one_node("Multinomial", [logits], sample_size=MANY))
    shares = [np.bincount(row, minlength=3) / MANY for row in y]
    np.testing.assert_allclose(shares, [[0, 0.25, 0.75], [0.5, 0, 0.5]], atol=0.01)
