"""The scripting interface. `docs/python.md` is its reference."""

from __future__ import annotations

import copy
import operator
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt
from onnx import ModelProto

from opscope.engine import scripted_runs
from opscope.engine.analysis import search
from opscope.engine.analysis.problem import Problem
from opscope.engine.analysis.trace import Trace
from opscope.engine.compare.runtimes.registry import deployment_of
from opscope.engine.editing import boundaries, constants, copying, names, nodes, values, wiring
from opscope.engine.editing.adapting import AdaptInput
from opscope.engine.editing.lifting import LiftGraph
from opscope.engine.editing.memory import AttachMemory
from opscope.engine.editing.metadata import SetMetadata
from opscope.engine.editing.opsets import SetOpset
from opscope.engine.editing.parsing import element_type, plain_dims, tensor_of
from opscope.engine.editing.pruning import Extract, RemoveUnused
from opscope.engine.editing.scales import SetQuantisation
from opscope.engine.editing.scopes import find_tensor, readers_of
from opscope.engine.editing.signatures import UseSignature
from opscope.engine.errors import EditError, OpscopeError
from opscope.engine.feeds.samples import complete_feeds
from opscope.engine.feeds.series import run_each
from opscope.engine.feeds.sources import listed
from opscope.engine.formats.files.weights_file import allowing_outside_weights, unmapped
from opscope.engine.formats.onnx.read import empty_model, model_from_proto
from opscope.engine.graph.layout import Layout, type_name
from opscope.engine.graph.scaling import Scaling
from opscope.engine.graph.signatures import signatures_of
from opscope.engine.graph.stored import Array
from opscope.engine.precision.edit import SetPrecision
from opscope.engine.profiling.profile import REPEATS, Profile
from opscope.engine.program_node import ProgramNode
from opscope.engine.reloading import reloaded
from opscope.engine.repairing import ApplyRepair, RepairAll, repair_titled
from opscope.engine.session import Session
from opscope.engine.simplify.edits import Simplify
from opscope.engine.simplify.folding import FoldNodes
from opscope.engine.turns import taking_turns

if TYPE_CHECKING:
    from opscope.engine.compare.verdict import Verdict
    from opscope.engine.precision.outcome import Outcome
    from opscope.engine.reduce import Reduction
    from opscope.engine.runtime.debugger import Debugger

PathLike: TypeAlias = str | os.PathLike[str]
Dims: TypeAlias = str | Sequence[int | str | None]
Names: TypeAlias = str | Iterable[str]


@taking_turns()
class Workspace:
    """An open model. Get one from `Workspace.open` or `Workspace.new`.

    Each edit is one step of the history, and returns the trace of its wave. A refused one raises
    and changes nothing. `graph` names a subgraph (`NODE/ATTRIBUTE`) or a function.

    Threads may share one: each call waits for the one before it.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._apply, self._lock = session, session.apply, session.lock
        session.settle()

    def __repr__(self) -> str:
        snapshot = self._session.snapshot
        graph, name = snapshot.model.graph, snapshot.path.name if snapshot.path else "with no file"
        flow = (
            f"{listed(graph.required_inputs) or 'nothing'} -> {listed(graph.outputs) or 'nothing'}"
        )
        return f"<Workspace {name}: {len(graph.nodes):,} nodes, {flow}, {snapshot.position} edits>"

    # Files

    @classmethod
    def open(cls, path: PathLike | ModelProto, *, allow_outside_weights: bool = False) -> Workspace:
        """Open a model in any supported format, or a copy of an `onnx.ModelProto`."""
        if isinstance(path, ModelProto):
            return cls(Session(model_from_proto(copy.deepcopy(path)), is_saved=False))
        if not isinstance(path, str | os.PathLike):
            raise OpscopeError(f"give a path or an onnx.ModelProto, not {type(path).__name__}")
        with allowing_outside_weights(allow_outside_weights):
            return cls(Session.open(Path(path).absolute()))

    @classmethod
    def new(cls) -> Workspace:
        """An empty ONNX graph."""
        return cls(Session(empty_model()))

    def save(
        self, path: PathLike | None = None, *, standard: bool = False, overwrite: bool = False
    ) -> None:
        """By default, in place. With `standard`, as ONNX of standard operators only.

        `overwrite` is the leave to replace what another program has since written there.
        """
        if (target := self._session.path if path is None else Path(path).absolute()) is None:
            raise EditError("the model has no file yet, so give a path")
        self._session.save(target, standard, overwrite)

    def reload(self, *, force: bool = False) -> None:
        """Read the file again, and repeat the unsaved edits on it.

        If some no longer apply, nothing changes, unless `force` is the leave to lose those.
        """
        fresh = reloaded(self._session, Workspace)
        if fresh.lost and not force:
            raise EditError(f"{fresh.loss}; pass force=True to reload without them")
        self._session.take_over(fresh.session)

    def export_script(self, path: PathLike) -> None:
        """Write a Python script that repeats the edits."""
        self._session.export_script(Path(path))

    # Looking

    @property
    def inputs(self) -> list[str]:
        """The inputs that a run must be given."""
        return list(self._session.model.graph.required_inputs)

    @property
    def outputs(self) -> list[str]:
        return list(self._session.model.graph.outputs)

    @property
    def nodes(self) -> list[str]:
        """Those of the main graph, then those of subgraphs and functions."""
        return [node.label for _, node in self._session.model.walk()]

    @property
    def problems(self) -> list[Problem]:
        """Errors first. Each has `severity`, `node`, `message` and `causes`."""
        return list(self._session.snapshot.problems)

    def layout(self, tensor: str) -> Layout:
        """The tensor's `dtype`, `dims`, `format` and `padding`, recalculated if it is invalid."""
        session = self._session
        if session.snapshot.analysis.invalid:
            if producer := session.model.graph.producer(tensor):
                session.settle([producer.id])
            elif not session.model.graph.defines(tensor):
                session.settle()
        analysis = session.snapshot.analysis
        if (layout := analysis.layout(tensor)) is not None:
            return layout
        for inner in analysis.nested():
            if tensor in inner.facts:
                return inner.facts[tensor].layout
        find_tensor(session.model, tensor)  # it may lie in a subgraph that no rule looked into
        return Layout(None, None)

    def constant(self, name: str, graph: str = "") -> Array:
        """A constant's values, read-only."""
        return unmapped(values.find_constant(self._session.model, name, graph)[1].array)

    def quantisation(self, tensor: str) -> Scaling | None:
        """The scales and zero points that a TensorFlow Lite file states for a tensor."""
        return find_tensor(self._session.model, tensor).graph.quantisation.get(tensor)

    def readers(self, tensor: str, graph: str = "") -> list[str]:
        """The nodes that read a tensor, those in subgraphs too."""
        scope = find_tensor(self._session.model, tensor, graph)
        return [node.label for node in readers_of(scope.graph, tensor)]

    def find(self, query: str) -> list[str]:
        """The nodes that match all of the window's search terms, such as "type:Softmax layer.3"."""
        found = search.find(query, self._session.snapshot.analysis, {})
        return [node.label for node in found if not isinstance(node, str)]

    def node(self, name: str) -> ProgramNode:
        """A live handle on a node, an input or a constant."""
        return ProgramNode(self._session, name)

    def describe(self, node: str) -> dict[str, Any]:
        """The program node's description, ready for `json.dumps`."""
        return self.node(node).describe()

    # The wave and the history

    @property
    def automatic(self) -> bool:
        """While it is off, the nodes that a wave reaches stay invalid until they are asked for."""
        return self._session.automatic

    @automatic.setter
    def automatic(self, on: bool) -> None:
        self._session.automatic = on
        if on:
            self._session.settle()

    def settle(self, node: str | None = None) -> Trace:
        """Recalculate a node and its invalid ancestors; by default, every invalid node."""
        if node is None:
            return self._session.settle()
        graph, found = self._session.model.locate(node)
        return self._session.settle([found.id] if graph is self._session.model.graph else None)

    @property
    def history(self) -> list[str]:
        """The titles of the edits that are applied, oldest first."""
        snapshot = self._session.snapshot
        return [edit.title for edit in snapshot.edits[: snapshot.position]]

    def undo(self) -> Trace:
        return self._session.go_to(self._session.history.position - 1)

    def redo(self) -> Trace:
        return self._session.go_to(self._session.history.position + 1)

    def repair(self, problem: Problem | str) -> Trace:
        """Apply the fix that a problem offers. A string is the fix's title."""
        if isinstance(problem, str):
            self._session.settle()
            analysis = self._session.snapshot.analysis
            return self._repair(ApplyRepair(repair_titled(analysis, self.problems, problem)))
        if problem.repair is None:
            raise EditError(f"there is no evident repair for this: {problem.message}")
        return self._repair(ApplyRepair(problem.repair))

    def repair_all(self) -> Trace:
        """Apply every fix on offer, and those that each uncovers, as one step of the history."""
        return self._repair(RepairAll(self._session.snapshot.analysis.opened))

    def _repair(self, edit: ApplyRepair | RepairAll) -> Trace:
        trace = self._apply(edit)
        for line in (*edit.report.unchecked, *edit.report.refused):
            warnings.warn(line, stacklevel=3)
        return trace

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
        return self._apply(nodes.AddNode(type, _names(inputs), given, name, graph))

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
        return self._apply(nodes.DeleteNodes(_names(names)))

    def bypass_nodes(self, names: Names) -> Trace:
        """Remove each, and give its readers its first input that is not a constant."""
        return self._apply(nodes.BypassNodes(_names(names)))

    def duplicate_nodes(self, names: Names) -> Trace:
        return self._apply(copying.DuplicateNodes(_names(names)))

    def copy(self, names: Names) -> copying.Clipping:
        """Nodes with their constants, for `paste` in this workspace or another."""
        return copying.copy_nodes(self._session.model, _names(names))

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
        return self._apply(Extract(_names(inputs), _names(outputs), graph))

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

    def precision(
        self,
        to: str,
        feeds: Mapping[str, Any] | Iterable[Mapping[str, Any]] | None = None,
        *,
        max_error: float | None = None,
        min_share: float | None = None,
        keep: Names = (),
        check: bool = False,
    ) -> Outcome:
        """What to keep in float for a narrower type, judged on one run or many. It is no edit."""
        from opscope.engine.precision.scripting import Bounds, outcome_of

        bounds = Bounds(max_error, min_share)
        return outcome_of(self._session.model, to, feeds, bounds, _names(keep), check)

    def set_precision(
        self, to: str | Outcome, keep: Names = (), calibration: Mapping[str, Any] | None = None
    ) -> Trace:
        """Convert the model as `precision` chose, or to a type with just `keep` left in float."""
        return self._apply(SetPrecision.of(to, _names(keep), copy.deepcopy(calibration)))

    def fold_nodes(self, names: Names, feeds: Mapping[str, Any] | None = None) -> Trace:
        """Replace nodes with their values. If those depend on inputs, they are taken at `feeds`."""
        given = {name: np.array(value) for name, value in feeds.items()} if feeds else None
        return self._apply(FoldNodes(_names(names), given))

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

    # Running

    def attach_memory(self, node: str, array: npt.ArrayLike) -> Trace:
        """A MutableData's buffer takes the array's contents and layout."""
        return self._apply(AttachMemory(node, tensor_of(array)))

    def reset_state(self) -> None:
        """Refill every mutable buffer."""
        self._session.mutable_buffers.reset(self._session.model)

    def run(
        self,
        feeds: Mapping[str, Any],
        optimize: bool = False,
        fallback: bool = True,
        batch_limit: int = 0,
        *,
        outputs: Names | None = None,
    ) -> dict[str, Any]:
        """The outputs by name, in logical order. `outputs` may name any tensors in their place."""
        if outputs is None:
            return self._session.run(feeds, optimize, fallback, batch_limit)
        wanted = _names(outputs)
        if optimize and set(wanted) <= set(self.outputs):
            found = self._session.run(feeds, optimize, fallback, batch_limit)
            return {name: found[name] for name in wanted}
        return scripted_runs.run_for(self._session, feeds, wanted, fallback, batch_limit)

    def run_each(
        self,
        many_feeds: Iterable[Mapping[str, Any]],
        carry: Mapping[str, str] | None = None,
        optimize: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """Each run's outputs. `carry` maps outputs to inputs; by default, the evident pairs."""
        return run_each(self._session.model, many_feeds, carry, lambda x: self.run(x, optimize))

    def generate(
        self, text: str, steps: int = 20, tokenizer: PathLike | None = None, optimize: bool = False
    ) -> str:
        """What follows the text, taking the likeliest token up to `steps` times."""
        path = None if tokenizer is None else Path(tokenizer)
        return scripted_runs.generate(self._session, text, steps, path, optimize)

    def compare(
        self,
        reference: Any,
        feeds: Mapping[str, Any] | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        pairs: Mapping[str, str] | None = None,
        provider: str = "",
        level: str = "",
    ) -> Verdict:
        """Whether the outputs agree with a file, a workspace, a runtime or arrays, and why not."""
        # Imported late: a script that only edits has no use for it.
        from opscope.engine.compare import scripting, targets
        from opscope.engine.compare.previous import previous_revision
        from opscope.engine.compare.tolerance import Tolerance

        if isinstance(reference, Workspace):
            other = reference._session.snapshot
            title = other.path.name if other.path else "the other workspace"
            reference = targets.OtherModel(title, other.model)
        session, tolerance = self._session, Tolerance(rtol, atol)
        if isinstance(reference, str) and reference == "previous":
            reference = previous_revision(session.history, session.history.position)
        target = scripting.target_of(reference, tolerance, provider, level)
        analysis = session.snapshot.analysis
        return scripting.verdict_on(analysis, session.store, target, feeds or {}, tolerance, pairs)

    def reduce(
        self,
        path: PathLike,
        feeds: Mapping[str, Any] | None = None,
        *,
        against: str | None = None,
        stop_on: Names = (),
        command: str | None = None,
        provider: str = "",
        level: str = "",
    ) -> Reduction:
        """Write the smallest model that still fails in the one way named, with its feeds."""
        from opscope.engine.reduce import Criterion, reduce_model

        criterion = Criterion(deployment_of(against, provider, level), _names(stop_on), command)
        runs = [complete_feeds(self._session.model, feeds or {})[0]]
        return reduce_model(self._session.snapshot, runs, Path(path).absolute(), criterion)

    def profile(
        self,
        feeds: Mapping[str, Any] | None = None,
        *,
        against: str | None = None,
        provider: str = "",
        level: str = "",
        repeats: int = REPEATS,
    ) -> Profile:
        """Each node's median time, in Opscope or in another runtime."""
        from opscope.engine.profiling.measure import profile_model

        deployment = deployment_of(against, provider, level)
        runs = [complete_feeds(self._session.model, feeds or {})[0]]
        return profile_model(self._session.snapshot.analysis, runs, deployment, repeats)

    def debug(
        self, feeds: Mapping[str, Any], fallback: bool = True, batch_limit: int = 0
    ) -> Debugger:
        """A run that is paused before its first node, and that follows later edits."""
        return self._session.debugger(feeds, fallback, batch_limit)


def _names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _type(given: npt.DTypeLike) -> str:
    return type_name(element_type(given))
