"""Finds the tensor for each saved array, whose key names a tensor, a node or a module.

A module's output is what leaves its nodes. Values only choose between several such tensors, and
refute pairs that an exporter's fusions or a careless hook have made false.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opscope.engine.compare.dump_fit import SAME, DumpFit
from opscope.engine.compare.graph_index import WEIGHTED
from opscope.engine.compare.metrics import axis_orders
from opscope.engine.compare.module_keys import INPUT, WHOLE_MODEL, Distinct, Key, names_in_file
from opscope.engine.compare.sides import Run
from opscope.engine.compare.tensor_matching import Twin, comparable
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.values import is_float
from opscope.engine.provenance.modules import modules_of

BY_MODULE = "module"
# Relative errors in the L2 norm: of plainly other values, and of unrelated ones.
_FAR, _UNRELATED = 0.02, 0.5
_DAMPED = 5  # by how much a module may shrink the error that it is given
_MOST_TRIED, _MOST_LATER, _MOST_NAMED = 32, 6, 3
_FOLDED_WEIGHTS = "onnx::"  # how the TorchScript exporter names weights that it has changed


class DumpMatch:
    """`twins` is by tensor, and `notes` tell of arrays that were left out for a reason.

    `covered` has the keys whose values are paired, if only under another key: a module often ends
    with its last part. Inputs count as covered, since they only narrow a cause down.
    """

    def __init__(self, run: Run, arrays: Mapping[str, Any], wait: Callable[[], None]) -> None:
        self._index, self._graph, self._arrays = run.graph_index, run.graph_index.graph, arrays
        self._fit = DumpFit(run, arrays, wait)
        self._lineages = modules_of(self._graph).lineages
        self._members: dict[str, list[Node]] = {}
        for node in self._index.nodes:
            for scope in self._lineages.get(node.id, ()):
                self._members.setdefault(scope.name, []).append(node)
        self._keys = [Key.of(text) for text in arrays]
        wanted = dict.fromkeys(key.module for key in self._keys if key.module != WHOLE_MODEL)
        self._filed = names_in_file(wanted, self._members.keys() - {""})
        self._firsts = _first_equals(arrays)
        self.notes: list[str] = []
        named = self._by_name()
        taken = {twin.name for twin in named.values()}
        found = self._by_module([key for key in self._keys if key.text not in taken])
        twins = {name: Twin(key, BY_MODULE) for name, key in found.items()} | named
        self.twins = {name: twins[name] for name in comparable(self._index) if name in twins}
        paired = {self._firsts[twin.name] for twin in self.twins.values()}
        self.covered = {key for key, first in self._firsts.items() if first in paired}
        self.covered |= {key.text for key in self._keys if key.is_input}

    def _by_name(self) -> dict[str, Twin]:
        """The default exporter names tensors like modules, such as `relu`. Other keys decide."""
        if any(key.module == WHOLE_MODEL for key in self._keys):
            return {}
        index = self._index
        ends = {n.label: n.outputs[0] for n in index.nodes if n.outputs and not index.is_static(n)}
        tensors = {name: name for name in comparable(index)}
        named = {key for key in self._arrays if key in ends or key in tensors}
        modules = {key.text for key in self._keys if key.module in self._filed}
        outputs = set(self._graph.outputs)
        if len(modules - named) > len(named - modules - outputs):
            named -= modules - outputs
        return {x[key]: Twin(key, "name") for x in (ends, tensors) for key in x if key in named}

    def _by_module(self, keys: Sequence[Key]) -> dict[str, str]:
        inputs, keys = [x for x in keys if x.is_input], [x for x in keys if not x.is_input]
        by_module: dict[str, list[Key]] = {}
        for key in keys:
            by_module.setdefault(key.module, []).append(key)
        tensors: dict[str, str] = {}  # by key
        nodeless = [key.text for key in keys if key.module not in (*self._filed, WHOLE_MODEL)]
        heirs, overwritten = list(nodeless), list[str]()
        # In the order in which they end, so that each is judged from sound pairs before it.
        for module in sorted(by_module.keys() & self._filed.keys(), key=self._place):
            its = self._pair_module(by_module[module], self._members[self._filed[module]])
            self._follow_folds(its, heirs)
            overwritten += self._follow_overwritten(its)
            self._fit.paired |= {name: key for key, name in its.items()}
            tensors |= its
        if fused := len(nodeless) - len(heirs):
            self.notes.append(f"Nodes that include the BatchNorm after their module: {fused:,}.")
        if overwritten:
            self.notes.append(f"Paired by value with a later tensor: {_listed(overwritten)}.")
        self._note_lost_module(tensors, set(nodeless))
        # Where modules end together, the outermost says what the rest of the model was given.
        inwards = sorted(
            tensors, key=lambda x: (x not in overwritten, -Key.of(x).module.count("."))
        )
        whole = self._pair_outputs(by_module.get(WHOLE_MODEL, []))
        found = {tensors[key]: key for key in inwards} | {name: key for key, name in whole.items()}
        return self._pair_inputs(inputs, tensors) | found

    def _place(self, module: str) -> tuple[int, int, str]:
        last = self._members[self._filed[module]][-1]
        return self._graph.topology.rank[last.id], -module.count("."), module

    def _pair_inputs(self, keys: Sequence[Key], outputs: Mapping[str, str]) -> dict[str, str]:
        """They part a module from the plain functions before it, such as attention.

        An exporter may have merged those into its first node. So an input that is far worse than
        the module's output is no twin.
        """
        found = {}
        for key in keys:
            nodes = self._members[self._filed[key.module]] if key.module in self._filed else []
            fitting = self._closest([key], self._entries(nodes), lambda key, name: math.inf)
            for name in fitting.values():
                error, output = self._fit.error(key.text, name), key.text.removesuffix(INPUT)
                if error <= SAME or (
                    output in outputs
                    and error <= _DAMPED * self._fit.error(output, outputs[output])
                ):
                    found[name] = key.text
        return found

    def _entries(self, nodes: Sequence[Node]) -> list[str]:
        """What goes into a module. Its first Reshape may have absorbed the one before it."""
        index = self._index
        inner = {name for node in nodes for name in node.outputs} | index.sizes
        reads = dict.fromkeys(x for node in nodes for x in index.data_inputs(node))
        entries = [x for x in reads if x not in inner and self._graph.producer(x)]
        reshapes = (n for n in nodes if index.kind(n) == "reshape" and n.inputs[0] in entries)
        return [*(node.outputs[0] for node in reshapes), *entries]

    def _pair_outputs(self, keys: Sequence[Key]) -> dict[str, str]:
        outputs = list(self._graph.outputs)
        found = {key.text: key.part for key in keys if key.part in outputs}
        keys = [key for key in keys if key.text not in found]
        outputs = [name for name in outputs if name not in found.values()]
        if len(keys) == len(outputs):
            return found | {key.text: name for key, name in zip(keys, outputs, strict=True)}
        return found | self._closest(keys, outputs, lambda key, name: math.inf)

    def _pair_module(self, keys: Sequence[Key], nodes: Sequence[Node]) -> dict[str, str]:
        ids, index = {node.id for node in nodes}, self._index
        made = [
            (name, (self._lineages[node.id], node.type))
            for node in nodes
            for name in node.outputs
            if name and name not in index.static and name not in index.sizes
        ]
        exits = [name for name, _ in made if self._leaves(name, ids)]
        if not exits:
            return {}
        # A call whose result goes straight into the next call ends in a node like the last call's.
        signatures, calls = dict(made), max(key.call for key in keys) or 1
        alike = [name for name, signature in made if signature == signatures[exits[-1]]]
        if len(keys) == calls:
            ends, step = exits, len(alike) // calls
            if calls > 1 and len(exits) != calls and step and not len(alike) % calls:
                ends = alike[step - 1 :: step]
            ordered = list(zip(sorted(keys, key=lambda key: key.call), ends, strict=False))
            is_plain = len(ends) == calls and (calls > 1 or len(alike) == 1)
            if is_plain and all(self._fits(k, x) or self._is_resized(k, x) for k, x in ordered):
                return {key.text: name for key, name in ordered}
        like_exits = {signatures[name] for name in exits}
        leaving = set(exits)

        def allowed(key: Key, name: str) -> float:
            if calls == 1 and name not in leaving:
                return SAME
            is_only = calls == 1 and key is keys[0] and sum(self._fits(key, x) for x in exits) == 1
            return math.inf if is_only else _UNRELATED

        return self._closest(keys, [name for name, x in made if x in like_exits], allowed)

    def _leaves(self, name: str, ids: set[int]) -> bool:
        readers = (node for node in self._graph.readers(name) if node.id not in ids)
        sizes = self._index.sizes
        return name in self._graph.outputs or any(sizes.isdisjoint(n.outputs) for n in readers)

    def _closest(
        self, keys: Sequence[Key], names: Sequence[str], allowed: Callable[[Key, str], float]
    ) -> dict[str, str]:
        """One to one, the best fits first. Between equals, the first key gets the last tensor."""
        options = []
        for place, key in enumerate(keys):
            fitting = [(i, name) for i, name in enumerate(names) if self._fits(key, name)]
            expected = (place + 1) / len(keys) * len(names)
            for position, name in sorted(fitting, key=lambda x: abs(x[0] - expected))[:_MOST_TRIED]:
                if (error := self._fit.error(key.text, name)) <= allowed(key, name):
                    options.append((error, place, -position, key.text, name))
        found: dict[str, str] = {}
        for *_, text, name in sorted(options):
            if text not in found and name not in found.values():
                found[text] = name
        return found

    def _follow_folds(self, tensors: dict[str, str], unused: list[str]) -> None:
        """A convolution that has absorbed a BatchNorm gives its output, under its own name."""
        arrays = self._arrays
        for key, name in list(tensors.items()):
            if (node := self._product_before(name)) is None:
                continue
            if (error := self._fit.error(key, name)) <= SAME:
                continue
            scaled = (x for x in unused if _is_scaled(arrays[key], arrays[x]))
            heir = next((x for x in scaled if self._fit.error(x, name) < error), None)
            if heir is not None:
                unused.remove(heir)
                tensors[heir] = tensors.pop(key)
            elif self._has_folded_weights(node) and not self._ends_outer_module(key, node):
                del tensors[key]

    def _product_before(self, name: str) -> Node | None:
        """The one that makes a tensor, if only through such as a bias or a quantiser of its own."""
        last = node = self._graph.producer(name)
        while last and node and self._lineages.get(node.id) == self._lineages.get(last.id):
            if self._index.kind(node) in WEIGHTED:
                return node
            reads = self._index.data_inputs(node)
            node = self._graph.producer(reads[0]) if reads else None
        return None

    def _has_folded_weights(self, node: Node) -> bool:
        is_convolution = self._index.kind(node) != "matmul"
        return is_convolution and any(x.startswith(_FOLDED_WEIGHTS) for x in node.inputs[1:])

    def _ends_outer_module(self, key: str, node: Node) -> bool:
        return self._filed[Key.of(key).module] != self._lineages[node.id][-1].name

    def _note_lost_module(self, tensors: Mapping[str, str], nodeless: set[str]) -> None:
        """Tells of a module without nodes that changed its input just where the sides part ways."""
        arrays, between, last = self._arrays, list[str](), None
        if not nodeless:
            return
        for key, array in arrays.items():
            if key in tensors:
                if self._fit.accumulated(key, tensors[key]) > SAME:
                    between = [x for x in between if not _is_scaled(arrays[x], array)]
                    break
                between, last = [], array
            elif key in nodeless and last is not None and last.shape == array.shape:
                between += [key] * (self._firsts[key] == key)
        else:
            return
        if between:
            self.notes.append(f"The model has no node from {_listed(between)}.")

    def _follow_overwritten(self, tensors: dict[str, str]) -> list[str]:
        """A hook that keeps no copy ends up with what `+=` or an in-place ReLU made of it.

        A converter may also have moved a module's last step into a node of another name.
        """
        moved = []
        for text, name in tensors.items():
            if (error := self._fit.error(text, name)) > _FAR and math.isfinite(error):
                later = (x for x in self._later(name) if self._fits(Key.of(text), x))
                errors = {x: self._fit.error(text, x, without=name) for x in later}
                if min(errors.values(), default=error) < error / 20:
                    tensors[text] = min(errors, key=errors.__getitem__)
                    moved.append(text)
        return moved

    def _later(self, name: str) -> Iterator[str]:
        found = [name]
        for current in found:
            for made in (made for node in self._graph.readers(current) for made in node.outputs):
                if made and made not in found and len(found) <= _MOST_LATER:
                    found.append(made)
                    yield made

    def _shape(self, name: str) -> tuple[int, ...] | None:
        shape = self._index.shape(name)
        return getattr(self._fit.value(name), "shape", None) if shape is None else shape

    def _fits(self, key: Key, name: str) -> bool:
        shape = self._shape(name)
        return shape is None or bool(axis_orders(shape, self._arrays[key.text].shape))

    def _is_resized(self, key: Key, name: str) -> bool:
        """Another count of elements is a finding. Another shape alone is a Reshape that moved."""
        shape, array = self._shape(name) or (), self._arrays[key.text]
        return len(shape) == array.ndim and math.prod(shape) != array.size


def _first_equals(arrays: Mapping[str, Any]) -> dict[str, str]:
    """For each key, the first that has the same array."""
    distinct, firsts = Distinct(), dict[int, str]()
    return {key: firsts.setdefault(id(distinct.first_equal(x)), key) for key, x in arrays.items()}


def _is_scaled(first: Any, second: Any) -> bool:
    """Whether the second is the first with another scale and shift for each channel."""
    if first.shape != second.shape or first.ndim < 2 or not first.size:
        return False
    if not (is_float(first.dtype) and is_float(second.dtype)) or np.array_equal(first, second):
        return False
    x, y = (
        np.moveaxis(array[:, :16], 1, 0).reshape(min(16, first.shape[1]), -1).astype(np.float64)
        for array in (first, second)
    )
    with np.errstate(all="ignore"):
        x, y = x - x.mean(1, keepdims=True), y - y.mean(1, keepdims=True)
        scale = (x * y).sum(1, keepdims=True) / ((x * x).sum(1, keepdims=True) + 1e-300)
        return bool(np.linalg.norm(y - scale * x) <= 5e-3 * np.linalg.norm(y))


def _listed(keys: Sequence[str]) -> str:
    more = f" and {len(keys) - _MOST_NAMED:,} more" if len(keys) > _MOST_NAMED else ""
    return ", ".join(f"'{key}'" for key in keys[:_MOST_NAMED]) + more
