import numpy as np
import pytest

from tests.support.single_nodes import agree, codes, reals, run_checking_layouts, single_node


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def test_the_gelu_family(rng):
    x, bias = 3 * reals(rng, 2, 5, 24), reals(rng, 24)
    agree("ms.Gelu", [x])
    agree("ms.BiasGelu", [x, bias])
    agree("ms.FastGelu", [x])
    agree("ms.FastGelu", [x, bias])
    agree("ms.QuickGelu", [x])
    agree(
        "ms.QuickGelu",
        [
            x,
        ],
        alpha=1.0,
    )


def test_gelus_that_onnxruntime_has_only_for_graphics_cards(rng):
    x, w, bias = reals(rng, 2, 5, 24), reals(rng, 24, 24), reals(rng, 24)
    got = run_checking_layouts(*single_node("ms.GemmFastGelu", [x, w, bias]))["y0"]
    np.testing.assert_allclose(got, agree("ms.FastGelu", [x @ w, bias])["y0"], atol=1e-5)
    value, gate = np.split(x + bias, 2, axis=-1)
    got = run_checking_layouts(*single_node("ms.BiasSplitGelu", [x, bias]))["y0"]
    np.testing.assert_allclose(got, value * agree("ms.Gelu", [gate])["y0"], atol=1e-5)


def test_operators_that_the_standard_took_over(rng):
    x = reals(rng, 2, 3, 4, 5)
    agree("ms.GridSample", [x, reals(rng, 2, 3, 3, 2)], mode="bicubic", padding_mode="border")
    agree("ms.Trilu", [x, np.int64(1)], upper=0)
    agree("ms.GatherND", [x, np.array([[1, 2], [0, 0]])])
    agree("ms.ExpandDims", [x, np.int32(-1)])
    agree("ms.Range", [np.int64(2), np.int64(9), np.int64(3)], fed=())


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", {}),
        ("Tanh", {}),
        ("Sigmoid", {}),
        ("LeakyRelu", {"activation_params": [0.2]}),
        ("HardSigmoid", {"activation_params": [0.3, 0.4]}),
        ("Clip", {"activation_params": [0.0, 6.0]}),
    ],
)
def test_fused_conv(rng, activation, parameters):
    given = [reals(rng, 1, 4, 7, 6), reals(rng, 6, 2, 3, 3), reals(rng, 6), reals(rng, 1, 6, 7, 6)]
    for count in (2, 4):
        settings = {"group": 2, "pads": [1] * 4, "activation": activation, **parameters}
        agree("ms.FusedConv", given[:count], **settings)


def test_fused_gemm(rng):
    given = [reals(rng, 9, 12), reals(rng, 7, 12), reals(rng, 7)]
    agree("ms.FusedGemm", given, transB=1, beta=0.5, activation="Relu")
    agree("ms.FusedGemm", given, transB=1, activation="LeakyRelu", activation_alpha=0.3)


@pytest.mark.parametrize("flags", range(16))
def test_fused_matmul(rng, flags):
    names = "transA", "transB", "transBatchA", "transBatchB"
    settings = {name: flags >> bit & 1 for bit, name in enumerate(names)}
    agree("ms.FusedMatMul", list(reals(rng, 2, 3, 3, 3, 3)), alpha=0.25, **settings)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 2e-3)])
@pytest.mark.parametrize("skip", [(2, 5, 24), (5, 24)])
def test_skip_normalisations(rng, dtype, tolerance, skip):
    given = [reals(rng, 2, 5, 24, dtype=dtype), reals(rng, *skip, dtype=dtype)]
    given += list(reals(rng, 3, 24, dtype=dtype))
    outputs = ["y", "", "", "sum"]
    agree("ms.SkipLayerNormalization", given, outputs, tolerance=tolerance)
    agree("ms.SkipLayerNormalization", given[:3], tolerance=tolerance)
    agree("ms.SkipSimplifiedLayerNormalization", given[:4], outputs, tolerance=tolerance)


def test_simplified_layer_normalisation(rng):
    agree("SimplifiedLayerNormalization", [reals(rng, 2, 5, 24), reals(rng, 24)], epsilon=0.1)
    agree("SimplifiedLayerNormalization", [reals(rng, 2, 5, 24), reals(rng, 5, 24)], 2, axis=1)


def tokens(rng):
    mask = (np.arange(5) < [[5], [3]]).astype(np.int32)
    return rng.integers(0, 11, (2, 5), np.int32), rng.integers(0, 2, (2, 5), np.int32), mask


def test_embeddings(rng):
    ids, segments, mask = tokens(rng)
    words, places, kinds = (reals(rng, rows, 8) for rows in (11, 9, 2))
    norm = list(reals(rng, 2, 8))
    agree("ms.EmbedLayerNormalization", [ids, segments, words, places, kinds, *norm, mask], 3)
    positions = np.array([[4, 3, 8, 0, 1]], np.int32)
    agree("ms.EmbedLayerNormalization", [ids, None, words, places, None, *norm, None, positions], 2)


def test_quantised_embeddings(rng):
    ids, segments, mask = tokens(rng)
    tables = [codes(rng, *shape) for shape in ((11, 8), (9, 8), (2, 8), (8,), (8,))]
    codings = [*rng.uniform(0.01, 0.02, 5).astype(np.float32), *codes(rng, 5)]
    agree("ms.QEmbedLayerNormalization", [ids, segments, *tables, mask, *codings], 2)
