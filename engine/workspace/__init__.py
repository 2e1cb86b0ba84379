"""The scripting interface. `docs/python.md` is its reference."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from onnx import ModelProto

from opscope.engine import scripted_runs
from opscope.engine.analysis import search
from opscope.engine.analysis.problem import Problem
from opscope.engine.analysis.trace import Trace
from opscope.engine.compare.runtimes.registry import deployment_of
from opscope.engine.editing import values
from opscope.engine.editing.scopes import find_tensor, readers_of
from opscope.engine.errors import EditError, OpscopeError
from opscope.engine.feeds.samples import complete_feeds
from opscope.engine.feeds.series import run_each
from opscope.engine.feeds.sources import listed
from opscope.engine.formats.files.weights_file import allowing_outside_weights, unmapped
from opscope.engine.formats.onnx.read import empty_model, model_from_proto
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.scaling import Scaling
from opscope.engine.graph.stored import Array
from opscope.engine.outputs.boxes import THRESHOLD
from opscope.engine.outputs.readout import Reader, Readout
from opscope.engine.profiling.profile import REPEATS, Profile
from opscope.engine.program_node import ProgramNode
from opscope.engine.reloading import reloaded
from opscope.engine.repairing import ApplyRepair, RepairAll, repair_titled
from opscope.engine.session import Session
from opscope.engine.turns import taking_turns
from opscope.engine.workspace.edits import Edits, Names, names_of

if TYPE_CHECKING:
    from opscope.engine.compare.verdict import Verdict
    from opscope.engine.precision.outcome import Outcome
    from opscope.engine.reduce import Reduction
    from opscope.engine.runtime.debugger import Debugger

PathLike: TypeAlias = str | os.PathLike[str]


@taking_turns()
class Workspace(Edits):
    """An open model. Get one from `Workspace.open` or `Workspace.new`.

    Each edit is one step of the history, and returns the trace of its wave. A refused one raises
    and changes nothing. `graph` names a subgraph (`NODE/ATTRIBUTE`) or a function.

    Threads may share one: each call waits for the one before it.
    """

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

    # Running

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
        wanted = names_of(outputs)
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

    def read(
        self,
        feeds: Mapping[str, Any] | PathLike | Array | None = None,
        *,
        labels: PathLike | None = None,
        boxes: str = "",
        threshold: float = THRESHOLD,
        **options: Any,
    ) -> Readout:
        """Run on files, arrays or a text, and tell the top classes or tokens and the boxes.

        `options` are the command line's for feeds, such as `text`, `normalise` or `rate`.
        """
        analysis, names = self._session.snapshot.analysis, None if labels is None else Path(labels)
        reader = partial(Reader, analysis, labels=names, head=boxes, threshold=threshold)
        return scripted_runs.read(self._session, {} if feeds is None else feeds, options, reader)

    def compare(
        self,
        reference: Any,
        feeds: Mapping[str, Any] | Iterable[Mapping[str, Any]] | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        pairs: Mapping[str, str] | None = None,
        provider: str = "",
        level: str = "",
        **options: Any,
    ) -> Verdict:
        """Whether the outputs agree with a file, a workspace, a runtime or arrays, and why not.

        `feeds` are one run's or many. `options` are the command line's for feeds, such as `chunk`.
        """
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
        analysis, path = session.snapshot.analysis, session.opened_from or session.path
        comparer = scripting.Comparer(analysis, session.store, target, tolerance, pairs)
        return comparer.verdict({} if feeds is None else feeds, options, path)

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
        return outcome_of(self._session.model, to, feeds, bounds, names_of(keep), check)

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

        criterion = Criterion(deployment_of(against, provider, level), names_of(stop_on), command)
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
