"""Runs a `torch.nn.Module` and keeps what each of its modules returns.

PyTorch is never imported here: whoever has a module has imported it.
"""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from opscope.engine.compare.module_keys import WHOLE_MODEL, key_text
from opscope.engine.errors import OpscopeError
from opscope.engine.graph.stored import Array

IN_TRAINING = (
    "The module is in training mode, so its Dropout and BatchNorm layers do not act as exported. "
    "Call its eval() first."
)


def is_module(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def is_training(module: Any) -> bool:
    """A wrapper that was made around a model in eval mode does not count."""
    return any(part.training for part in module.modules() if not any(part.children()))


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
    """The feeds, and the outputs under their keys, in the order in which they were made."""
    torch: Any = sys.modules["torch"]
    calls: list[tuple[str, int, list[tuple[str, Array]]]] = []
    counts: dict[str, int] = {}

    def keep(name: str, _module: Any, _inputs: Any, output: Any) -> None:
        counts[name] = counts.get(name, 0) + 1
        calls.append((name, counts[name], list(_parts(output, ""))))

    with ExitStack() as stack, torch.no_grad():
        stack.enter_context(_left_as_it_was(module))
        for name, part in module.named_modules():
            if name and not isinstance(part, torch.jit.ScriptModule):  # those take no hooks
                stack.callback(part.register_forward_hook(partial(keep, name)).remove)
        keep(WHOLE_MODEL, module, None, _call(module, feeds))
    arrays = dict(feeds)
    for name, call, parts in calls:
        number = call if counts[name] > 1 or name in feeds else 0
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
