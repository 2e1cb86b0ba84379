"""Text and speech models at one thread, keeping every tensor, against ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from benchmarks.timing import Figure, model_path, onnxruntime_session, race

from opscope.engine import Workspace
from opscope.engine.graph.node import Node
from opscope.engine.kernels.threads import set_thread_count
from opscope.engine.session import Session

Feeds = dict[str, Any]


def _gpt2(rng: np.random.Generator) -> Feeds:
    return {"input_ids": rng.integers(0, 50000, (1, 128))}


def _minilm(rng: np.random.Generator) -> Feeds:
    ids = rng.integers(1000, 30000, (1, 128))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def _piper(rng: np.random.Generator) -> Feeds:
    """The noise scales are 0, so that both runtimes make sound of one length."""
    return {
        "input": rng.integers(14, 120, (1, 64)),
        "input_lengths": np.array([64]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def _kokoro(rng: np.random.Generator) -> Feeds:
    return {
        "input_ids": np.pad(rng.integers(43, 69, (1, 30)), ((0, 0), (1, 1))),
        "style": rng.normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


# Each model's inputs, its target, and how many rounds it runs.
MODELS: dict[str, tuple[Callable[[np.random.Generator], Feeds], float, int]] = {
    "gpt2": (_gpt2, 3, 15),
    "minilm_quantized": (_minilm, 5, 15),
    "piper": (_piper, 3, 9),
    "kokoro": (_kokoro, 3, 5),
}


def _slowest_node(session: Session, runs: Iterable[Feeds]) -> str:
    """By each node's best time, since a pause of the process would count against some node."""
    best: dict[Node, float] = {}
    for feeds in runs:
        machine = session.machine(feeds)
        machine.finish()
        for result in machine.root.results.values():
            if result.node is not None and result.roots:  # constants are computed only once
                best[result.node] = min(result.seconds, best.get(result.node, result.seconds))
    node = max(best, key=best.__getitem__)
    return f"{node.label} ({node.type}, {1000 * best[node]:.1f} ms)"


def _against_onnxruntime(name: str) -> Figure:
    make_feeds, target, rounds = MODELS[name]
    path = model_path(name)
    session, peer = Session.open(path), onnxruntime_session(path)
    workspace = Workspace(session)

    def feeds(index: int) -> Feeds:
        return make_feeds(np.random.default_rng(index))

    seconds = race(
        {
            "ours": lambda index: workspace.run(feeds(index), fallback=False),
            "theirs": lambda index: peer.run(None, feeds(index)),
        },
        rounds,
    )
    detail = (
        f"{1000 * seconds['ours']:.0f} ms against {1000 * seconds['theirs']:.0f} ms; "
        f"slowest node {_slowest_node(session, map(feeds, range(3)))}"
    )
    return Figure(name, seconds["ours"] / seconds["theirs"], "x ONNX Runtime", target, None, detail)


def measure() -> Iterator[Figure]:
    set_thread_count(1)
    yield from map(_against_onnxruntime, MODELS)
