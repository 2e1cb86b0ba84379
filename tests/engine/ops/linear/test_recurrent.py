import numpy as np
import pytest

from opscope.engine import OpscopeError
from tests.support.models import workspace_of
from tests.support.single_nodes import agree, codes, first_error, reals, single_node

STEPS, BATCH, INPUTS, UNITS = 7, 3, 5, 19
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def operands(kind, directions=1, lengths=None):
    rng, width = np.random.default_rng(1), GATES[kind] * UNITS
    given = [
        reals(rng, STEPS, BATCH, INPUTS),
        reals(rng, directions, width, INPUTS) / 2,
        reals(rng, directions, width, UNITS) / 4,
        reals(rng, directions, 2 * width) / 4,
        lengths and np.array(lengths, np.int32),
        reals(rng, directions, BATCH, UNITS),
    ]
    if kind == "LSTM":
        given += reals(rng, directions, BATCH, UNITS), reals(rng, directions, 3 * UNITS)
    return given


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, [7, 2, 5]])
def test_every_direction_with_ragged_items(kind, direction, lengths):
    given = operands(kind, 1 + (direction == "bidirectional"), lengths)
    agree(kind, given, 2 + (kind == "LSTM"), hidden_size=UNITS, direction=direction)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.5}),
        ("LSTM", {"clip": 0.5}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Relu"]}),
        ("GRU", {"activations": ["Sigmoid", "Softsign"]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Tanh", "LeakyRelu"],
                "activation_alpha": [0.3, 0.1],
                "activation_beta": [0.4],
            },
        ),
    ],
)
def test_variants(kind, settings):
    agree(kind, operands(kind), 2, hidden_size=UNITS, **settings)


@pytest.mark.parametrize("scales", [(2,), (2, 4 * UNITS)])
def test_dynamically_quantised_lstm(scales):
    rng, (x, _, _, *others) = np.random.default_rng(2), operands("LSTM", 2)
    w, r = (codes(rng, 2, depth, 4 * UNITS, dtype=np.int8) // 2 for depth in (INPUTS, UNITS))
    coding = [rng.uniform(0.002, 0.006, scales).astype(np.float32), np.zeros(scales, np.int8)]
    given = [x, w, r, *others, *coding, *coding]
    settings = {"hidden_size": UNITS, "direction": "bidirectional"}
    agree("ms.DynamicQuantizeLSTM", given, 3, tolerance=1e-4, **settings)


def test_nan_spreads_only_forward_in_its_own_item():
    given = operands("LSTM")
    given[0][3, 1, 0] = np.nan
    model, feeds = single_node("LSTM", given, hidden_size=UNITS)
    spoiled = np.isnan(workspace_of(model).run(feeds)["y0"]).all(axis=(1, 3))
    assert np.argwhere(spoiled).tolist() == [[step, 1] for step in range(3, STEPS)]


def test_weights_of_the_wrong_size_are_an_error():
    message = first_error("GRU", operands("GRU"), hidden_size=UNITS + 1)
    assert "expected 60 on axis 1 of the weights" in message


def test_a_length_beyond_the_input_stops_the_run():
    model, feeds = single_node("RNN", operands("RNN", lengths=[8, 1, 1]), hidden_size=UNITS)
    with pytest.raises(OpscopeError, match="not between 0 and 7"):
        workspace_of(model).run(feeds)
