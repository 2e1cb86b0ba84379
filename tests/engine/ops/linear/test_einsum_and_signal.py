import numpy as np
import pytest

from tests.support.single_nodes import agree, first_error, reals


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (2, 5, 4, 6)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("ba", [(2, 3)]),
        ("bii->b", [(2, 3, 3)]),
        ("i,->i", [(3,), ()]),
    ],
)
def test_einsum(equation, shapes):
    rng = np.random.default_rng(6)
    agree("Einsum", [reals(rng, *shape) for shape in shapes], equation=equation)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij,jk->ik", "expected 3 on the axis 'j', found 2"),
        ("ij->i", "names 1 inputs, found 2"),
        ("ijk,ij->i", "'ijk' does not fit"),
        ("ij,ij->iz", "must be an input's"),
        ("i.j,ij", "is not an equation"),
    ],
)
def test_faulty_equations(equation, message):
    assert message in first_error("Einsum", [np.ones((2, 3))] * 2, equation=equation)


@pytest.mark.parametrize("onesided", [0, 1])
def test_transforms(onesided):
    rng = np.random.default_rng(7)
    signal = reals(rng, 2, 64, 1)
    agree("STFT", [signal, np.int64(5), reals(rng, 16), np.int64(16)], onesided=onesided)
    agree("DFT", [signal, np.int64(128), np.int64(1)], onesided=onesided)
    agree("DFT", [signal], version=17, onesided=onesided)


def test_a_signal_shorter_than_a_frame_is_an_error():
    given = [np.ones((1, 10, 1), np.float32), np.int64(5), None, np.int64(20)]
    assert "at least one frame (20), found 10" in first_error("STFT", given)
