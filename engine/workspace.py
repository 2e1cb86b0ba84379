"""The scripting interface."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy.typing as npt

from opscope.engine.analysis.problem import Problem
from opscope.engine.analysis.trace import Trace
from opscope.engine.editing.values import SetAttribute, SetInputShape, SetTensor
from opscope.engine.errors import NotFoundError
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.tensor import Tensor
from opscope.engine.session import Session


class Workspace:
    """An open model. Get one from `Workspace.open` or `Workspace.new`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        session.settle()

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Workspace:
        """Open a model in any supported format."""
        return cls(Session.open(Path(path)))

    def layout(self, tensor: str) -> Layout:
        """The tensor's `dtype`, `dims`, `format` and `padding`."""
        analysis = self._session.snapshot.analysis
        if (layout := analysis.layout(tensor)) is not None:
            return layout
        for inner in analysis.nested():
            if tensor in inner.facts:
                return inner.facts[tensor].layout
        raise NotFoundError(f"no tensor is named '{tensor}'")

    @property
    def problems(self) -> list[Problem]:
        """Errors first. Each has `severity`, `node`, `message` and `causes`."""
        return list(self._session.snapshot.problems)

    def set_input_shape(self, name: str, dims: Sequence[int | str | None]) -> Trace:
        """A string is a symbolic size, and None an unknown one."""
        return self._session.apply(SetInputShape(name, tuple(dims)))

    def set_attribute(self, node: str, name: str, value: Any) -> Trace:
        """A value of None removes the attribute."""
        return self._session.apply(SetAttribute(node, name, value))

    def set_tensor(self, name: str, array: npt.ArrayLike) -> Trace:
        """Replace a constant with a copy of `array`."""
        return self._session.apply(SetTensor(name, Tensor.of(array)))

    def undo(self) -> Trace:
        return self._session.go_to(self._session.history.position - 1)

    def redo(self) -> Trace:
        return self._session.go_to(self._session.history.position + 1)

    def run(
        self,
        feeds: Mapping[str, Any],
        optimize: bool = False,
        fallback: bool = True,
        batch_limit: int = 0,
    ) -> dict[str, Any]:
        """The outputs by name, in logical order."""
        machine = self._session.machine(feeds, fallback, batch_limit)
        machine.finish()
        return machine.outputs()
