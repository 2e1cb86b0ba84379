"""Runs a `torch.nn.Module` and keeps what each of its modules returns.

PyTorch is never imported here: whoever has a module has imported it.
"""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from opscope.engine.compare.module_keys import INPUT, WHOLE_MODEL, Distinct, key_text
from opscope.engine.errors import OpscopeError
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.values import is_float

IN_TRAINING = (
    "The module is in training mode, so its Dropout and BatchNorm layers do not act as exported. "
    "Call its eval() first."
)


def is_module(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def is_training(module: Any) -> bool:
    """A wrapper that was made around a model in eval mode does not count."""
    return any(part.training for part in module.modules() if _is_innermost(part))


def _is_innermost(module: Any) -> bool:
    return next(module.children(), None) is None


def as_array(value: Any) -> Any:
    """A copy of a PyTorch tensor, wherever it lies. Anything else comes back as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    value = value.detach().dequantize() if value.is_quantized else value.detach().to_dense()
    if value.dtype == torch.bfloat16:
        return value.float().numpy(force=True).astype(ml_dtypes.bfloat16)
    return value.numpy(force=True).copy()


def module_outputs(module: Any, feeds: Mapping[str, Any]) -> dict[str, Array]:
    """The feeds, and the outputs under their keys, in the order in which they were made.

    The input of an innermost module is there too, unless it is another one's output.
    """
    torch: Any = sys.modules["torch"]
    recorder = _Recorder(feeds)
    with ExitStack() as stack, torch.no_grad():
        stack.enter_context(_left_as_it_was(module))
        for name, part in module.named_modules():
            if name and not isinstance(part, torch.jit.ScriptModule):  # those take no hooks
                stack.callback(part.register_forward_hook(partial(recorder.leave, name)).remove)
                if _is_innermost(part):
                    hook = part.register_forward_pre_hook(partial(recorder.enter, name))
                    stack.callback(hook.remove)
        recorder.leave(WHOLE_MODEL, module, None, _call(module, feeds))
    return recorder.arrays()


class _Call(NamedTuple):
    module: str
    number: int
    given: Array | None
    parts: list[tuple[str, Array]]


class _Recorder:
    """It keeps copies, since a later operation may work in place."""

    def __init__(self, feeds: Mapping[str, Any]) -> None:
        self._feeds, self._distinct = feeds, Distinct()
        self._calls: list[_Call] = []
        self._counts: Counter[str] = Counter()
        self._given: dict[str, Array] = {}
        arrays = (x for x in feeds.values() if isinstance(x, np.ndarray))
        self._known = {id(self._distinct.first_equal(x)) for x in arrays}

    def enter(self, name: str, _module: Any, inputs: tuple[Any, ...]) -> None:
        for _, array in islice(_parts(inputs, ""), 1):
            if is_float(array.dtype):
                self._given[name] = self._distinct.first_equal(array)

    def leave(self, name: str, _module: Any, _inputs: Any, output: Any) -> None:
        parts = [(path, self._distinct.first_equal(x)) for path, x in _parts(output, "")]
        given = self._given.pop(name, None)
        made = {id(array) for _, array in parts}
        # A Dropout leaves no node, so what it passes on is still news to the next module.
        is_new = given is not None and id(given) not in self._known and id(given) not in made
        self._known |= made - {id(given)}
        self._counts[name] += 1
        self._calls.append(_Call(name, self._counts[name], given if is_new else None, parts))

    def arrays(self) -> dict[str, Array]:
        arrays = dict(self._feeds)
        for name, call, given, parts in self._calls:
            number = call if self._counts[name] > 1 or name in self._feeds else 0
            if given is not None:
                arrays[key_text(name, number, "") + INPUT] = given
            arrays |= {key_text(name, number, x if len(parts) > 1 else ""): y for x, y in parts}
        return arrays


def _call(module: Any, feeds: Mapping[str, Any]) -> Any:
    """By name if `forward` has all these names, and else in the order of the model's inputs."""
    held = [*module.parameters(), *module.buffers()]
    device = held[0].device if held else None
    floats = next((x.dtype for x in held if x.is_floating_point()), None)
    given = {name: _as_tensor(value, device, floats) for name, value in feeds.items()}
    try:
        by_name = given.keys() <= inspect.signature(module.forward).parameters.keys()
    except ValueError:  # a traced module has no signature
        by_name = False
    try:
        return module(**given) if by_name else module(*given.values())
    except Exception as error:  # it is the user's code, which may raise anything
        how = "by name" if by_name else "in that order"
        raise OpscopeError(
            f"{type(module).__name__} failed when called with {', '.join(given)}, {how}: "
            f"{type(error).__name__}: {error}"
        ) from error


def _as_tensor(value: Any, device: Any, floats: Any) -> Any:
    torch: Any = sys.modules["torch"]
    if isinstance(value, list):
        return [_as_tensor(item, device, floats) for item in value]
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        return value
    tensor = torch.from_numpy(
        value.astype("f4" if value.dtype == ml_dtypes.bfloat16 else value.dtype)
    )
    return tensor.to(device, floats if floats and tensor.is_floating_point() else tensor.dtype)


def _parts(output: Any, path: str) -> Iterator[tuple[str, Array]]:
    items: Any = ()
    if isinstance(output, sys.modules["torch"].Tensor):
        if not output.is_nested:
            yield path, as_array(output)
    elif isinstance(output, Mapping):
        items = output.items()
    elif isinstance(output, tuple | list):
        items = enumerate(output)
    elif dataclasses.is_dataclass(output):
        items = ((field.name, getattr(output, field.name)) for field in dataclasses.fields(output))
    for key, item in items:
        yield from _parts(item, f"{path}.{key}" if path else str(key))


@contextmanager
def _left_as_it_was(module: Any) -> Iterator[None]:
    """A run may change buffers, such as a BatchNorm's statistics, and draw random numbers."""
    torch: Any = sys.modules["torch"]
    buffers = [
        (part, name, buffer, buffer.clone())
        for part in module.modules()
        for name, buffer in part.named_buffers(recurse=False)
    ]
    devices = {x.device for x in module.parameters() if x.device.type == "cuda"}
    try:
        with torch.random.fork_rng(devices=list(devices)):
            yield
    finally:
        for part, name, buffer, saved in buffers:
            if getattr(part, name) is not buffer:
                setattr(part, name, buffer)
            if not torch.equal(buffer, saved):
                buffer.copy_(saved)
