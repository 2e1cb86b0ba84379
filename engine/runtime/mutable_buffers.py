"""The contents of mutable buffers, which outlive a run."""

from __future__ import annotations

from opscope.engine.graph.model import Model
from opscope.engine.graph.stored import Value
from opscope.engine.graph.tensor import Tensor


class MutableBuffers:
    """What runs have written holds until a reset, or until other memory is attached."""

    def __init__(self) -> None:
        self._written: dict[str, tuple[Tensor | None, Tensor | None]] = {}
        self.leftovers: dict[int, Value] = {}  # the last output of each `limits_batch` node

    def contents(self, model: Model) -> dict[str, Tensor]:
        """The buffers that do not simply hold their filler's values."""
        current: dict[str, Tensor | None] = dict(model.memories)
        for buffer, (attached, written) in self._written.items():
            if attached is model.memories.get(buffer):
                current[buffer] = written
        return {buffer: tensor for buffer, tensor in current.items() if tensor is not None}

    def write(self, model: Model, buffer: str, tensor: Tensor) -> None:
        self._written[buffer] = model.memories.get(buffer), tensor

    @property
    def nbytes(self) -> int:
        return sum(tensor.array.nbytes for _, tensor in self._written.values() if tensor)

    def copy(self) -> MutableBuffers:
        copy = MutableBuffers()
        copy.restore(self)
        return copy

    def differs(self, other: MutableBuffers) -> bool:
        return self._written != other._written

    def restore(self, other: MutableBuffers) -> None:
        self._written = dict(other._written)

    def reset(self, model: Model) -> None:
        self._written = {buffer: (tensor, None) for buffer, tensor in model.memories.items()}
