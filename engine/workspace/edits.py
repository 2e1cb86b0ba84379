"""The methods of `Workspace` that each turn a script's arguments into one edit."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt

from opscope.engine.analysis.trace import Trace
from opscope.engine.editing import boundaries, constants, copying, names, nodes, values, wiring
from opscope.engine.editing.adapting import AdaptInput
from opscope.engine.editing.lifting import LiftGraph
from opscope.engine.editing.memory import AttachMemory
from opscope.engine.editing.metadata import SetMetadata
from opscope.engine.editing.opsets import SetOpset
from opscope.engine.editing.parsing import element_type, plain_dims, tensor_of
from opscope.engine.editing.pruning import Extract, RemoveUnused
from opscope.engine.editing.scales import SetQuantisation
from opscope.engine.editing.signatures import UseSignature
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.signatures import signatures_of
from opscope.engine.precision.edit import SetPrecision
from opscope.engine.session import Session
from opscope.engine.simplify.edits import Simplify
from opscope.engine.simplify.folding import FoldNodes

if TYPE_CHECKING:
    from opscope.engine.precision.outcome import Outcome

Dims: TypeAlias = str | Sequence[int | str | None]
Names: TypeAlias = str | Iterable[str]


class Edits:
    def __init__(self, session: Session) -> None:
        self._session, self._apply, self._lock = session, session.apply, session.lock
        session.settle()

    # Nodes

    def add_node(
        self,
        type: str,
        inputs: Names = (),
        attributes: Mapping[str, Any] | None = None,
        name: str | None = None,
        graph: str = "",
    ) -> Trace:
        """Its output takes its name; several are `NAME.0`, `NAME.1` and so on."""
        given = copy.deepcopy(attributes)
        return self._apply(nodes.AddNode(type, names_of(inputs), given, name, graph))

    def insert_node(
        self,
        type: str,
        tensor: str,
        reader: str | None = None,
        slot: int | str | None = None,
        attributes: Mapping[str, Any] | None = None,
        name: str | None = None,
        graph: str = "",
    ) -> Trace:
        """Put a node between a tensor and all its readers, or just one `reader`."""
        given = copy.deepcopy(attributes)
        return self._apply(nodes.InsertNode(type, tensor, reader, slot, given, name, graph))

    def delete_nodes(self, names: Names) -> Trace:
        """Whatever read their outputs becomes a problem."""
        return self._apply(nodes.DeleteNodes(names_of(names)))

    def bypass_nodes(self, names: Names) -> Trace:
        """Remove each, and give its readers its first input that is not a constant."""
        return self._apply(nodes.BypassNodes(names_of(names)))

    def duplicate_nodes(self, names: Names) -> Trace:
        return self._apply(copying.DuplicateNodes(names_of(names)))

    def copy(self, names: Names) -> copying.Clipping:
        """Nodes with their constants, for `paste` in this workspace or another."""
        return copying.copy_nodes(self._session.model, names_of(names))

    def paste(self, clipping: copying.Clipping, graph: str = "") -> Trace:
        return self._apply(copying.Paste(clipping, graph))

    def rename_node(self, node: str, name: str) -> Trace:
        return self._apply(names.RenameNode(node, name))

    def change_type(self, node: str, type: str) -> Trace:
        """It keeps the edges and attributes that the new operator also has."""
        return self._apply(nodes.ChangeType(node, type))

    def set_attribute(self, node: str, name: str, value: Any) -> Trace:
        """Text is parsed by the attribute's kind. A value of None removes the attribute."""
        return self._apply(values.SetAttribute(node, name, copy.deepcopy(value)))

    def set_output_count(self, node: str, count: int) -> Trace:
        return self._apply(nodes.SetOutputCount(node, count))

    # Edges

    def connect(self, tensor: str, node: str, slot: int | str | None = None) -> Trace:
        """`slot` is an input's position or name; by default, the first that is free."""
        return self._apply(wiring.Connect(tensor, node, slot))

    def disconnect(self, node: str, slot: int | str) -> Trace:
        return self._apply(wiring.Disconnect(node, slot))

    def rename_tensor(self, tensor: str, name: str, graph: str = "") -> Trace:
        return self._apply(names.RenameTensor(tensor, name, graph))

    # Constants

    def add_constant(
        self,
        name: str,
        array: npt.ArrayLike,
        node: str | None = None,
        slot: int | str | None = None,
        graph: str = "",
    ) -> Trace:
        """With a `node`, it is connected to that node's input `slot`."""
        return self._apply(constants.AddConstant(name, tensor_of(array), node, slot, graph))

    def set_tensor(self, name: str, array: npt.ArrayLike, graph: str = "") -> Trace:
        """Replace a constant with a copy of `array`. A list takes the constant's type."""
        _, old = values.find_constant(self._session.model, name, graph)
        return self._apply(values.SetTensor(name, tensor_of(array, old.dtype), graph))

    def set_element(self, name: str, index: Sequence[int], value: Any, graph: str = "") -> Trace:
        return self._apply(constants.SetElement(name, tuple(map(int, index)), value, graph))

    def fill_tensor(self, name: str, filler: str, graph: str = "") -> Trace:
        """`filler` is "zero", "one" or "xavier"."""
        return self._apply(constants.FillTensor(name, filler, graph))

    def cast_tensor(self, name: str, dtype: npt.DTypeLike, graph: str = "") -> Trace:
        return self._apply(constants.CastTensor(name, _type(dtype), graph))

    def reshape_tensor(self, name: str, dims: Dims, graph: str = "") -> Trace:
        """As many elements are rearranged. Otherwise each axis is cut, or extended with zeros."""
        return self._apply(constants.ReshapeTensor(name, plain_dims(dims), graph))

    def set_quantisation(
        self,
        tensor: str,
        scale: npt.ArrayLike,
        zero_point: npt.ArrayLike = 0,
        axis: int = 0,
        dtype: npt.DTypeLike | None = None,
    ) -> Trace:
        """One scale, or one for each position along `axis`. `dtype` is for a computed tensor."""
        scales, zeros = (tuple(np.ravel(x).tolist()) for x in (scale, zero_point))
        kind = None if dtype is None else type_name(element_type(dtype))
        return self._apply(SetQuantisation(tensor, scales, zeros, axis, kind))

    def unshare_tensor(self, name: str, node: str, copy: str | None = None) -> Trace:
        """Give one reader a copy of its own, by default named `NAME_copy`."""
        return self._apply(constants.UnshareTensor(name, node, copy))

    # Inputs and outputs

    def add_input(
        self, name: str, dims: Dims, dtype: npt.DTypeLike = "float32", graph: str = ""
    ) -> Trace:
        return self._apply(boundaries.AddInput(name, plain_dims(dims), _type(dtype), graph))

    def make_input(self, tensor: str, graph: str = "") -> Trace:
        """Its readers get a new input of the model. What computed it stays, unused."""
        return self._apply(boundaries.MakeInput(tensor, graph))

    def remove_input(self, name: str, graph: str = "") -> Trace:
        return self._apply(boundaries.RemoveInput(name, graph))

    def set_input_shape(self, name: str, dims: Dims, graph: str = "") -> Trace:
        """A string is a symbolic size, and None an unknown one."""
        return self._apply(values.SetInputShape(name, plain_dims(dims), graph))

    def set_input_type(self, name: str, dtype: npt.DTypeLike, graph: str = "") -> Trace:
        return self._apply(values.SetInputType(name, _type(dtype), graph))

    def add_output(self, tensor: str, graph: str = "", local: bool = False) -> Trace:
        """A tensor of a subgraph or function is led out to the model's outputs, unless `local`."""
        return self._apply(boundaries.AddOutput(tensor, graph, local))

    def replace_output(self, output: str, tensor: str, graph: str = "") -> Trace:
        return self._apply(boundaries.ReplaceOutput(output, tensor, graph))

    def remove_output(self, name: str, graph: str = "") -> Trace:
        return self._apply(boundaries.RemoveOutput(name, graph))

    def extract(self, inputs: Names = (), outputs: Names = (), graph: str = "") -> Trace:
        """Keep the part between these tensors. With none on a side, the model's own serve."""
        return self._apply(Extract(names_of(inputs), names_of(outputs), graph))

    def remove_unused(self) -> Trace:
        """Remove the nodes, constants, inputs and functions that no output depends on."""
        return self._apply(RemoveUnused())

    # The whole model

    def simplify(self) -> Trace:
        """Make the graph smaller, with the same results. The trace's `rewrites` say how."""
        return self._apply(Simplify())

    def set_opset(self, version: int) -> Trace:
        """Convert every standard node, or name those that the opset cannot express."""
        return self._apply(SetOpset(operator.index(version)))

    def set_precision(
        self, to: str | Outcome, keep: Names = (), calibration: Mapping[str, Any] | None = None
    ) -> Trace:
        """Convert the model as `precision` chose, or to a type with just `keep` left in float."""
        return self._apply(SetPrecision.of(to, names_of(keep), copy.deepcopy(calibration)))

    def fold_nodes(self, names: Names, feeds: Mapping[str, Any] | None = None) -> Trace:
        """Replace nodes with their values. If those depend on inputs, they are taken at `feeds`."""
        given = {name: np.array(value) for name, value in feeds.items()} if feeds else None
        return self._apply(FoldNodes(names_of(names), given))

    def lift_graph(self, graph: str) -> Trace:
        """Make a subgraph or function the model. What it read from outside becomes inputs."""
        return self._apply(LiftGraph(graph))

    def adapt_input(
        self,
        name: str,
        nhwc: bool = False,
        uint8: bool = False,
        mean: npt.ArrayLike = (),
        std: npt.ArrayLike = (),
        scale: float | None = None,
    ) -> Trace:
        """The model itself computes `(x / scale - mean) / std`. For uint8, the scale is 255."""
        shifts, divisors = (tuple(map(float, np.ravel(each))) for each in (mean, std))
        return self._apply(AdaptInput(name, bool(nhwc), bool(uint8), shifts, divisors, scale))

    @property
    def metadata(self) -> dict[str, str]:
        """A copy of the keys and values that the file carries."""
        model = self._session.model
        return dict(model.metadata if model.properties is None else model.properties)

    def set_metadata(self, key: str, value: str | None) -> Trace:
        """None removes the key."""
        return self._apply(SetMetadata(key, value))

    @property
    def signatures(self) -> list[str]:
        """The names of the graphs that the file offers to start at. The one in use comes first."""
        return signatures_of(self._session.model)

    def use_signature(self, name: str) -> Trace:
        """Draw, edit and run that signature's graph."""
        return self._apply(UseSignature(name))

    def attach_memory(self, node: str, array: npt.ArrayLike) -> Trace:
        """A MutableData's buffer takes the array's contents and layout."""
        return self._apply(AttachMemory(node, tensor_of(array)))


def names_of(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _type(given: npt.DTypeLike) -> str:
    return type_name(element_type(given))
