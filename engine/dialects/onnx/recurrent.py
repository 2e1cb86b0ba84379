"""LSTM, GRU and RNN."""

from __future__ import annotations

import math
from typing import Any

from opscope.engine.dialects.onnx.table import binds
from opscope.engine.graph.node import Node
from opscope.engine.ops.linear.recurrent import GRU, LSTM, RNN, Activation

# The default alpha, and beta, of each activation that has them.
_PARAMETERS = {
    "affine": (1.0, 0.0),
    "leakyrelu": (0.01,),
    "thresholdedrelu": (1.0,),
    "scaledtanh": (1.0, 1.0),
    "hardsigmoid": (0.2, 0.5),
    "elu": (1.0,),
}


def _activations(node: Node) -> tuple[Activation, ...]:
    """The lists of alphas and betas have entries only for the activations that take them."""
    given = [iter(node.attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    return tuple(
        Activation(name, *map(next, given, _PARAMETERS.get(name, ())))
        for name in map(str.lower, node.attributes.get("activations", ()))
    )


def layer_settings(node: Node) -> dict[str, Any]:
    get = node.attributes.get
    return {
        "direction": get("direction", "forward"),
        "hidden_size": get("hidden_size"),
        "activations": _activations(node),
        "clip": get("clip", math.inf),
        "batch_first": bool(get("layout", 0)),
    }


@binds("RNN")
def rnn(node: Node) -> RNN:
    return RNN(**layer_settings(node))


@binds("GRU")
def gru(node: Node) -> GRU:
    linear = bool(node.attributes.get("linear_before_reset", 0))
    return GRU(**layer_settings(node), linear_before_reset=linear)


@binds("LSTM")
def lstm(node: Node) -> LSTM:
    return LSTM(**layer_settings(node), input_forget=bool(node.attributes.get("input_forget", 0)))
