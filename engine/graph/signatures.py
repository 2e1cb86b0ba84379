"""A file may offer several graphs to start at, each under a name: its signature.

One is the model's graph. The others wait among its functions, where nothing calls them.
"""

from __future__ import annotations

from opscope.engine.graph.model import Function, Model

# The domain of those functions, and the key of the metadata that names the model's own graph.
SIGNATURE = "signature"


def other_signatures(model: Model) -> dict[tuple[str, str], Function]:
    if SIGNATURE not in model.metadata:
        return {}
    return {key: function for key, function in model.functions.items() if key[0] == SIGNATURE}


def signatures_of(model: Model) -> list[str]:
    """The one in use comes first."""
    own = [model.metadata[SIGNATURE]] if SIGNATURE in model.metadata else []
    return own + [name for _, name in other_signatures(model)]
