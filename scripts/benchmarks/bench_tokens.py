"""SmolLM2, token by token with a growing cache, against ONNX Runtime on one thread."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from benchmarks.timing import Figure, model_path, onnxruntime_session, race

from opscope.engine import Workspace
from opscope.engine.kernels.threads import set_thread_count

_PROMPT = [504, 3575, 282, 4649, 314]
_TOKENS = 25
Feeds = dict[str, Any]


class Decoding:
    """Each call gives one more token, so no two calls have the same sizes."""

    def __init__(self, run: Callable[[Feeds], list[Any]], inputs: list[Any]) -> None:
        self._run, self._names = run, [each.name for each in inputs]
        self._cache = [np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in inputs[3:]]
        self.tokens, self._seen = list(_PROMPT), 0

    def __call__(self, _: int) -> None:
        new, total = np.int64([self.tokens[self._seen :]]), len(self.tokens)
        header = new, np.ones((1, total), np.int64), np.arange(self._seen, total)[None]
        logits, *self._cache = self._run(
            dict(zip(self._names, (*header, *self._cache), strict=True))
        )
        self.tokens, self._seen = [*self.tokens, int(logits[0, -1].argmax())], total


def _figures(name: str) -> Iterator[Figure]:
    set_thread_count(1)
    path = model_path(f"smollm/{name}")
    workspace, peer = Workspace.open(path), onnxruntime_session(path)
    runs = {
        "kept": lambda feeds: list(workspace.run(feeds).values()),
        "peer": lambda feeds: peer.run(None, feeds),
        "optimised": lambda feeds: list(workspace.run(feeds, optimize=True).values()),
    }
    decodings = {mode: Decoding(run, peer.get_inputs()) for mode, run in runs.items()}
    times = race(decodings, _TOKENS)
    for mode, target in (("kept", 3.0), ("optimised", 1.1)):
        assert decodings[mode].tokens[:12] == decodings["peer"].tokens[:12], mode
        detail = f"{1e3 * times[mode]:.1f} ms against {1e3 * times['peer']:.1f}"
        ratio = times[mode] / times["peer"]
        yield Figure(
            f"SmolLM2 {name}, a token: {mode}", ratio, "x ONNX Runtime", target, None, detail
        )


def measure() -> Iterator[Figure]:
    for name in ("model", "model_q4"):
        yield from _figures(name)


if __name__ == "__main__":
    for figure in _figures(sys.argv[1]):
        print(figure.name, f"{figure.value:.2f}", figure.detail)
