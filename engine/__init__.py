"""Open, analyse, edit and run neural-network graphs. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING, Any

from opscope.engine.errors import OpscopeError

if TYPE_CHECKING:
    from opscope.engine.workspace import Workspace

__all__ = ["OpscopeError", "Workspace"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the window can appear before numba and onnx are imported.
    if name == "Workspace":
        from opscope.engine.workspace import Workspace

        return Workspace
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
