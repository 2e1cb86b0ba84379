"""The child of `process.py`. Each line that it reads names a folder with a request in it."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from opscope.engine.compare.runtimes.record import ProviderError, Request
from opscope.engine.compare.runtimes.registry import RUNTIMES


def _answer(folder: Path) -> dict[str, Any]:
    asked = json.loads((folder / "request.json").read_bytes())
    work = getattr(RUNTIMES[asked.pop("runtime")], asked.pop("action"))
    feeds = {name: np.load(folder / f"feed{i}.npy") for i, name in enumerate(asked.pop("feeds"))}
    model = Path(asked.pop("model"))
    try:
        answer = work(Request(model, folder, feeds, **asked))
    except ProviderError as error:
        return {"no_provider": str(error)}
    except Exception as error:  # each runtime has exception types of its own
        words = str(error).replace(f"{model.parent}{os.sep}", "").split()
        return {"refusal": " ".join(words) or type(error).__name__}
    arrays = {name: x for name, x in answer.tensors.items() if isinstance(x, np.ndarray)}
    for index, value in enumerate(arrays.values()):
        value = value.astype(str) if value.dtype.hasobject else value
        np.save(folder / f"result{index}.npy", value, allow_pickle=False)
    return {**answer._asdict(), "tensors": list(arrays)}


def main() -> None:
    # Runtimes print too, so the answers get a channel of their own.
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        for line in sys.stdin:
            print(json.dumps(_answer(Path(json.loads(line)))), file=answers, flush=True)


if __name__ == "__main__":
    main()
