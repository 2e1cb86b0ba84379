"""Makes the threads that share an open model take turns."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from types import FunctionType, GeneratorType
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)


def taking_turns(*, but: tuple[str, ...] = ()) -> Callable[[_Class], _Class]:
    """Every public method and property of the class, inherited ones too, holds `self._lock`.

    A generator that one returns holds it for each item, and not in between. The lock must be
    re-entrant. `but` names the methods that are meant to interrupt another thread.
    """

    def decorate(cls: _Class) -> _Class:
        for name in dir(cls):
            if name.startswith("_") or name in but:
                continue
            member = inspect.getattr_static(cls, name)
            if isinstance(member, FunctionType):
                setattr(cls, name, _in_turn(member))
            elif isinstance(member, property) and member.fget:
                setter = _in_turn(member.fset) if member.fset else None
                setattr(cls, name, property(_in_turn(member.fget), setter))
        return cls

    return decorate


def _in_turn(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            result = method(self, *args, **kwargs)
        return _items_in_turn(result, self._lock) if type(result) is GeneratorType else result

    return call


def _items_in_turn(
    items: Generator[Any, Any, Any], lock: AbstractContextManager[Any]
) -> Generator[Any, Any, Any]:
    sent = None
    try:
        while True:
            with lock:
                try:
                    item = items.send(sent)
                except StopIteration as end:
                    return end.value
            sent = yield item
            del item  # its memory may serve the next one
    finally:
        with lock:
            items.close()
