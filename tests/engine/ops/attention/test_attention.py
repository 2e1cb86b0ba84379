import numpy as np
import pytest

from opscope.engine import OpscopeError
from tests.support.models import workspace_of
from tests.support.single_nodes import agree, codes, first_error, reals, single_node

BATCH, LENGTH, PAST, HEADS, SIZE = 2, 5, 3, 4, 16
WIDTH = HEADS * SIZE


@pytest.fixture
def rng():
    return np.random.default_rng(4)


def ints(values):
    return np.array(values, np.int32)


def tables(pairs):
    angles = np.outer(np.arange(20), 0.7 ** np.arange(pairs)).astype(np.float32)
    return [np.cos(angles), np.sin(angles)]


def mask_of(kind, rng, total):
    return {
        "none": None,
        "ends": ints([total, 2]),
        "ends and starts": ints([total, 4, 1, 0]),
        "keys": ints(np.arange(total) < [[total], [3]]),
        "pairs": ints(rng.random((BATCH, LENGTH, total)) < 0.7) | ints(np.arange(total) == 0),
    }[kind]


@pytest.mark.parametrize("mask", ["none", "ends", "ends and starts", "keys", "pairs"])
@pytest.mark.parametrize("past", [0, PAST])
def test_self_attention(rng, mask, past):
    given = [
        reals(rng, BATCH, LENGTH, 10),
        reals(rng, 10, 3 * WIDTH) / 3,
        reals(rng, 3 * WIDTH),
        mask_of(mask, rng, past + LENGTH),
        reals(rng, 2, BATCH, HEADS, past, SIZE) if past else None,
    ]
    agree("ms.Attention", given, 2, num_heads=HEADS, unidirectional=int(past > 0))


def test_self_attention_with_narrower_values_and_a_bias(rng):
    given = [reals(rng, BATCH, LENGTH, 10), reals(rng, 10, 40), reals(rng, 40), None, None]
    given.append(reals(rng, 1, HEADS, LENGTH, LENGTH))
    agree("ms.Attention", given, num_heads=HEADS, qkv_hidden_sizes=[16, 16, 8], scale=0.1)


@pytest.mark.parametrize("columns", [(), (3 * WIDTH,)])
def test_quantised_self_attention(rng, columns):
    given = [
        codes(rng, BATCH, LENGTH, WIDTH),
        codes(rng, WIDTH, 3 * WIDTH, dtype=np.int8) // 2,
        reals(rng, 3 * WIDTH),
        np.float32(0.01),
        rng.uniform(0.002, 0.005, columns).astype(np.float32),
        ints([LENGTH, 3]),
        np.uint8(120),
        np.zeros(columns, np.int8),
    ]
    agree("ms.QAttention", given, num_heads=HEADS)


@pytest.mark.parametrize("mask", ["none", "ends", "keys", "pairs"])
@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention_with_a_past(rng, mask, causal):
    given = [
        *reals(rng, 3, BATCH, LENGTH, WIDTH),
        reals(rng, 3 * WIDTH),
        mask_of(mask, rng, PAST + LENGTH),
        reals(rng, BATCH, 1, LENGTH, PAST + LENGTH),
        *reals(rng, 2, BATCH, HEADS, PAST, SIZE),
    ]
    agree(
        "ms.MultiHeadAttention", given, 3, (0, 1, 2, 6, 7), num_heads=HEADS, unidirectional=causal
    )


@pytest.mark.parametrize("memory", [(BATCH, 7, WIDTH), (BATCH, HEADS, 7, SIZE)])
def test_cross_attention(rng, memory):
    given = [reals(rng, BATCH, LENGTH, WIDTH), *reals(rng, 2, *memory), reals(rng, 3 * WIDTH)]
    agree("ms.MultiHeadAttention", given, num_heads=HEADS)


def grouped_operands(rng, length, room, totals):
    batch = len(totals)
    return [
        reals(rng, batch, length, WIDTH),
        *reals(rng, 2, batch, length, 2 * SIZE),
        *reals(rng, 2, batch, 2, room, SIZE),
        ints(totals) - 1,
        np.int32(max(totals)),
    ]


@pytest.mark.parametrize(
    ("length", "room", "totals"),
    [(5, 0, [5, 5]), (1, 6, [7, 7]), (1, 6, [7, 4]), (1, 12, [7, 4]), (3, 4, [7]), (5, 9, [5, 3])],
    ids=["prompt", "token", "ragged", "fixed cache", "second prompt", "padded prompt"],
)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"local_window_size": 3, "softcap": 2.0, "scale": 0.4},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "smooth_softmax": 1},
    ],
    ids=str,
)
def test_group_query_attention(rng, length, room, totals, settings):
    given = grouped_operands(rng, length, room, totals)
    given += tables(SIZE // 2) if "do_rotary" in settings else []
    agree("ms.GroupQueryAttention", given, 3, range(6), num_heads=HEADS, kv_num_heads=2, **settings)


@pytest.mark.parametrize("shown", [1, 2])
def test_group_query_attention_packed_with_positions_bias_and_sinks(rng, shown):
    given = grouped_operands(rng, 1, 6, [7, 7])
    given[:3] = np.concatenate(given[:3], axis=2), None, None
    given += *tables(SIZE // 2), np.array([[9], [2]]), reals(rng, 2, 1, 1, 7), reals(rng, HEADS)
    settings = {"num_heads": HEADS, "kv_num_heads": 2, "do_rotary": 1, "qk_output": shown}
    agree("ms.GroupQueryAttention", given, 4, **settings)


def test_a_cache_shorter_than_the_past_stops_the_run(rng):
    given = grouped_operands(rng, 1, 2, [7, 7])
    model, feeds = single_node("ms.GroupQueryAttention", given, num_heads=HEADS, kv_num_heads=2)
    with pytest.raises(OpscopeError, match="a cache of 2 cannot hold 6 past tokens"):
        workspace_of(model).run(feeds)


@pytest.mark.parametrize("shape", [(BATCH, LENGTH, WIDTH), (BATCH, HEADS, LENGTH, SIZE)])
@pytest.mark.parametrize("positions", [[4], [[0, 1, 2, 3, 4], [9, 3, 3, 19, 0]]])
@pytest.mark.parametrize(
    "settings", [{}, {"interleaved": 1}, {"rotary_embedding_dim": 8, "num_heads": HEADS}], ids=str
)
def test_rotary_embedding(rng, shape, positions, settings):
    pairs = settings.get("rotary_embedding_dim", SIZE) // 2
    agree(
        "ms.RotaryEmbedding", [reals(rng, *shape), np.array(positions), *tables(pairs)], **settings
    )


def test_standard_attention_on_the_product_kernel(rng):
    given = [reals(rng, 2, 8, 40, 32), *reals(rng, 2, 2, 2, 40, 32), rng.random((40, 70)) < 0.8]
    given += list(reals(rng, 2, 2, 2, 30, 32))
    agree("Attention", given, 3, (0, 1, 2, 4, 5), version=23, is_causal=1)


@pytest.mark.parametrize("decays", [2, 2 * SIZE])
def test_linear_attention(rng, decays):
    given = [reals(rng, BATCH, LENGTH, WIDTH), *reals(rng, 2, BATCH, LENGTH, 2 * SIZE) / 4]
    given += reals(rng, BATCH, 2, SIZE, SIZE), -abs(reals(rng, BATCH, LENGTH, decays))
    given.append(rng.random((BATCH, LENGTH, 2), np.float32))
    agree("ms.LinearAttention", given, 2, q_num_heads=HEADS, kv_num_heads=2)


def test_causal_convolution(rng):
    given = [reals(rng, 2, 6, 5), reals(rng, 6, 1, 4), reals(rng, 6), reals(rng, 2, 6, 3)]
    agree("ms.CausalConvWithState", given, 2, activation="silu")


def test_heads_that_cannot_be_shared_are_an_error(rng):
    given = [reals(rng, 1, 4, 2, 8), *reals(rng, 2, 1, 3, 2, 8)]
    assert "4 cannot be split into 3 groups" in first_error("Attention", given, version=23)


def test_a_feature_that_is_not_implemented_is_refused_by_name(rng):
    given = [reals(rng, 1, 2, 4), reals(rng, 4, 12)]
    model, feeds = single_node("ms.Attention", given, num_heads=2, past_present_share_buffer=1)
    with pytest.raises(OpscopeError, match="past_present_share_buffer"):
        workspace_of(model).run(feeds)
