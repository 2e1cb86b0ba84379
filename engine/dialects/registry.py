"""Finds a node's dialect and remembers its binding."""

from __future__ import annotations

import importlib
from functools import cache

from opscope.engine.dialects.base import Binding, Dialect, OpSpec
from opscope.engine.errors import GraphError, OpscopeError, UnsupportedError
from opscope.engine.failures import own_failure
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node


@cache
def dialect(name: str) -> Dialect:
    """The `DIALECT` of the module or package of that name, imported when a file first needs it."""
    module = f"opscope.engine.dialects.{name}"
    try:
        return importlib.import_module(module).DIALECT
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise UnsupportedError(f"the dialect '{name}' is unknown") from None


def spec_of(node: Node, model: Model) -> OpSpec | None:
    return dialect(node.op.dialect).spec(node.op, model)


class Binder:
    """Binds each node once, so that a binding's token can stand for it in result keys."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._bindings: dict[int, Binding] = {}

    def for_model(self, model: Model) -> Binder:
        """This binder, unless the revision changes what nodes mean."""
        same = model.functions is self._model.functions and model.opsets == self._model.opsets
        context = dialect(model.dialect).context
        return self if same and context(model) == context(self._model) else Binder(model)

    def fork(self) -> Binder:
        """One that knows these bindings, and whose further ones go when it does."""
        twin = Binder(self._model)
        twin._bindings = dict(self._bindings)
        return twin

    def bind(self, node: Node) -> Binding:
        binding = self._bindings.get(node.token)
        if binding is None:
            try:
                binding = dialect(node.op.dialect).bind(node, self._model)
            except (OpscopeError, MemoryError):
                raise
            except Exception as error:
                if fault := dialect(node.op.dialect).attribute_fault(node):
                    raise GraphError(fault) from error
                raise own_failure(error, "reading its attributes", node.label) from error
            self._bindings[node.token] = binding
        return binding

    def try_bind(self, node: Node) -> Binding | None:
        try:
            return self.bind(node)
        except OpscopeError:
            return None

    def kind_of(self, node: Node) -> str:
        """Its operation's `kind`. Without one, it is alike only to nodes of its own type."""
        binding = self.try_bind(node)
        return (binding.op.kind if binding else "") or node.type.lower()
