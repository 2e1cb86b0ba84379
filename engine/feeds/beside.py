"""The files that come with a model, such as its tokenizer. They are read from disk only."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from opscope.engine.errors import FileError


def find_beside(model: Path | None, name: str) -> Path | None:
    """In the model's folder or one up, since published models often lie in a folder `onnx`."""
    folders = model.absolute().parents[:2] if model else ()
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"it is not JSON: {error}") from None
    if not isinstance(config, dict):
        raise FileError(path, "it is not a JSON object")
    return config
