"""A runtime as a reference. It runs the model twice: as deployed, and with every tensor exposed.

Exposing tensors stops most optimisations, so a fault that only the first run shows is found by
bisecting the levels, and then the nodes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from opscope.engine.compare.metrics import measure
from opscope.engine.compare.references import Reference
from opscope.engine.compare.runtimes.disagreement import Disagreement, check_answer, real_outputs
from opscope.engine.compare.runtimes.node_by_node import rounding_sentence, slight_rounding, slips
from opscope.engine.compare.runtimes.process import RefusalError, RuntimeProcess, has_primitives
from opscope.engine.compare.runtimes.record import Answer
from opscope.engine.compare.runtimes.registry import Deployment
from opscope.engine.compare.runtimes.rounding import excuse, first_chooser, flipped_codes
from opscope.engine.compare.sides import Dump, Run
from opscope.engine.compare.tensor_matching import Twin, comparable
from opscope.engine.compare.tolerance import EXACT, QUANTISED, RELATIVE, Tolerance
from opscope.engine.compare.verdict import Finding
from opscope.engine.errors import InternalError, RunError
from opscope.engine.graph.node import Node
from opscope.engine.reducing.case import Case, Failure, Symptom, Wait, listed
from opscope.engine.reducing.search import Search

_MOST_TRIES, _MOST_SECONDS = 40, 60  # `opscope reduce` has no such limits
_LARGEST_GROUP = 12  # more nodes than this are no cause


def runtime_reference(
    run: Run, deployment: Deployment, tolerance: Tolerance, wait: Wait = lambda: None
) -> Reference:
    """`wait` is called often while the runtime works, and may raise to cancel."""
    with RuntimeProcess(deployment, wait) as process:
        return _Check(run, process, tolerance, wait).reference()


class _Check:
    def __init__(self, run: Run, process: RuntimeProcess, tolerance: Tolerance, wait: Wait) -> None:
        self._run, self._process, self._tolerance, self._wait = run, process, tolerance, wait
        self._deployment, self._title = process.deployment, process.runtime.title
        self._case = Case(run.analysis.model, run.feeds)
        self._findings: list[Finding] = []
        self._notes: list[str] = []
        self._rounded: dict[str, str] = {}
        self._exposed_at = process.runtime.levels[0]

    def reference(self) -> Reference:
        run, process = self._run, self._process
        path = process.write(run.analysis)
        needs_export = has_primitives(run.analysis.model) and process.is_native(run.analysis.model)
        deployed = self._attempt(path)
        standard = process.write(run.analysis, "standard", True) if needs_export else path
        exposed = self._attempt(standard, self._exposed_at, self._worth_exposing())
        is_lacking = isinstance(exposed, RefusalError) and not isinstance(deployed, RefusalError)
        if is_lacking and process.runtime.exposes_as_deployed:  # only those kernels have some node
            self._exposed_at = self._deployment.levels[-1]
            exposed = self._attempt(standard, self._exposed_at, self._worth_exposing())
        if isinstance(exposed, RefusalError):
            if isinstance(deployed, RefusalError):
                raise deployed
            self._notes.append(f"Only the outputs were compared. With more exposed, {exposed}")
            exposed = deployed
        reference = self._tensors(exposed)
        self._notes.insert(0, self._settings(exposed, deployed))
        if isinstance(deployed, RefusalError):
            self._explain_refusal(deployed, needs_export)
            return replace(reference, findings=self._findings, notes=self._notes)
        self._notes += deployed.notes
        try:
            deployed = self._explain(path, deployed, exposed)
        except InternalError:
            raise
        except RunError:
            pass  # the comparison meets it too, and reports it with what came before
        title = process.deployment.title + f", in {deployed.precision}" * bool(deployed.precision)
        return replace(
            reference,
            deployed={title: real_outputs(run, deployed.tensors)},
            deployed_precision=deployed.precision or EXACT,
            findings=self._findings,
            notes=self._notes,
            rounded=self._rounded,
        )

    def _worth_exposing(self) -> list[str]:
        """Outside training, a runtime need not fill in a dropout's mask that nothing reads."""
        index, graph = self._run.graph_index, self._run.graph_index.graph
        masks = {x for n in index.nodes if index.kind(n) == "dropout" for x in n.outputs[1:]}
        unused = masks - graph.topology.readers.keys() - set(graph.outputs)
        return [name for name in comparable(index) if name not in unused]

    def _attempt(
        self, path: Path, level: str | None = None, exposed: list[str] | None = None
    ) -> Answer | RefusalError:
        try:
            return self._process.run(path, self._run.feeds, level, exposed=exposed or ())
        except RefusalError as refusal:
            return refusal

    def _tensors(self, answer: Answer) -> Reference:
        run = self._run
        names = [name for name in comparable(run.graph_index) if name in answer.tensors]
        twins = {name: Twin(name, "name") for name in names}
        return Reference(self._title, Dump(answer.tensors, run), names, twins, run.graph_index)

    def _settings(self, exposed: Answer, deployed: Answer | RefusalError) -> str:
        is_native = self._process.is_native(self._run.analysis.model)
        what = "the file itself" if is_native else "an export to ONNX"
        level = f"level '{self._deployment.level}'" if self._deployment.level else "its defaults"
        runs = [] if isinstance(deployed, RefusalError) else [f"{what} at {level}"]
        if exposed is not deployed:
            runs.append(f"a copy with every tensor exposed at level '{self._exposed_at}'")
        return f"{self._title} {exposed.version} on {exposed.provider} ran {', and '.join(runs)}."

    def _explain_refusal(self, refusal: RefusalError, needs_export: bool) -> None:
        said = f"{self._deployment.title} refuses the file."
        reason = f"{str(refusal).rstrip('.')}."
        if needs_export:
            own = [node for _, node in self._case.model.walk() if node.op.domain == "opscope"]
            cure = "Write a file that it takes with: opscope convert MODEL OUT.onnx --standard"
            text = f"{said} Only Opscope knows {listed(own)}. {cure}"
            self._findings.append(Finding(text, tuple(own)))
            self._notes.append(f"The tensors are those of such a file. {reason}")
            return
        self._findings.append(Finding(f"{said} {reason}"))
        self._bisect()

    def _explain(self, path: Path, deployed: Answer, exposed: Answer) -> Answer:
        """Returns the run of the file whose outputs are to be judged."""
        outputs = real_outputs(self._run, deployed.tensors)
        if left_out := [name for name in self._run.analysis.graph.outputs if name not in outputs]:
            names = ", ".join(f"'{name}'" for name in left_out[:4])
            self._notes.append(f"Not checked as deployed, being random or unreadable: {names}.")
        if deployed.precision:
            self._notes.append(
                f"{self._title} computes in {deployed.precision} on this device, and is allowed "
                "that type's rounding."
            )
        if deployed.precision != exposed.precision:
            deployed = self._wide_or_narrow(path, deployed)
        if self._process.runtime.exposes_as_deployed and self._check_nodes(path, deployed):
            return deployed
        wrong = self._wrong(deployed)
        if not (hidden := wrong - self._wrong(exposed)):
            if not wrong and QUANTISED in self._run.graph_index.precision.values():
                self._look_for_lossy_rewrites(path, deployed)
            return deployed
        if flipped := self._flipped(path, hidden, deployed, exposed):
            self._notes += flipped
            kept = {name: x for name, x in deployed.tensors.items() if name not in hidden}
            return deployed._replace(tensors=kept)
        self._bisect(deployed.precision if deployed.precision != exposed.precision else "")
        return deployed

    def _check_nodes(self, path: Path, deployed: Answer) -> bool:
        """Whether the deployed kernels, one by one, explain how the outputs differ."""
        run, level = self._run, self._deployment.levels[-1]
        checks, wrong = check_answer(run, deployed), self._wrong(deployed)
        is_coded = QUANTISED in run.graph_index.precision.values()
        if level == self._exposed_at or not (wrong or is_coded):
            return False
        answer = self._attempt(path, level, self._worth_exposing())
        if isinstance(answer, RefusalError):
            return False
        if _change(deployed.tensors, answer.tensors) > RELATIVE["float32"]:
            return False  # exposing has changed what it does
        if not (found := slips(run, self._tensors(answer))):
            return False
        title = self._deployment.title
        if faults := [slip for slip in found if not slip.is_rounding]:
            nodes = tuple(dict.fromkeys(slip.node for slip in faults))
            text = f"{title} differs by more than rounding in {listed(nodes)}: given the same "
            text += f"inputs, {'in the first ' * (len(nodes) > 1)}{faults[0]}."
            self._findings.append(Finding(text, nodes))
            return True
        self._notes.insert(0, rounding_sentence(found, len(run.graph_index.nodes), title))
        self._rounded = {check.name: slight_rounding(check, run) for check in checks}
        for node in filter(None, dict.fromkeys(first_chooser(run, x) for x in sorted(wrong))):
            self._notes.insert(1, f"That can make '{node.label}' pick or order other candidates.")
        return True

    def _flipped(self, path: Path, names: set[str], deployed: Answer, exposed: Answer) -> list[str]:
        """A note for each of these outputs, if codes that round the other way explain them all."""
        plain = {check.name: check for check in check_answer(self._run, exposed)}
        checks = [check for check in check_answer(self._run, deployed) if check.name in names]
        notes = [flipped_codes(check, plain.get(check.name)) for check in checks]
        if self._tolerance.relative is not None or not all(notes):
            return []
        rewrites = (_Rewrite(self._process, name) for name in self._process.runtime.lossy_rewrites)
        return [] if any(each.acts(path, self._run.feeds, None) for each in rewrites) else notes

    def _wide_or_narrow(self, path: Path, narrow: Answer) -> Answer:
        """Narrow rounding could hide a fault, so the file is run in full precision too."""
        run, process, lowest = self._run, self._process, self._deployment.levels[0]
        if isinstance(wide := self._attempt(path, lowest), RefusalError):
            return narrow
        if not self._wrong(wide):
            self._notes.append(f"At level '{lowest}' it runs the file in float32, and agrees.")
            checks = [c for c in check_answer(run, narrow) if not c.agrees(self._tolerance)]
            if not checks or self._tolerance.relative is not None:
                return narrow
            excuses = [excuse(check, run, process, path, narrow.precision) for check in checks]
            if not all(excuses):
                return narrow
            self._notes += excuses
        process.deployment = replace(self._deployment, level=lowest)
        return wide

    def _wrong(self, answer: Answer) -> set[str]:
        checks = check_answer(self._run, answer)
        return {check.name for check in checks if not check.agrees(self._tolerance)}

    def _bisect(self, narrow: str = "") -> None:
        failure = Disagreement(self._process, self._tolerance)
        search = Search(self._case, failure, lambda _: self._wait())
        if search.symptom is None:
            self._notes.append(f"{self._title} gave another result when it was asked again.")
            return
        # Narrow rounding mostly adds up over the whole model, where searching on finds nothing.
        nodes, where = self._smallest_group(search, _MOST_TRIES // 2 if narrow else _MOST_TRIES)
        if failure.below:
            text = f"{self._title} brings this in at level '{failure.level}', and is right at "
            text += f"'{failure.below}'"
        else:
            text = f"{self._title} does this even at level '{failure.level}', but not with every "
            text += "tensor exposed"
        if narrow and failure.below:
            text += f": on this device it computes in {narrow} by default"
        path, run = failure.prepare(search.best, self._wait)
        for name, what in self._process.runtime.lossy_rewrites.items():
            if not failure.at_level(path, run, None, without=[name]):
                text += f": its {name} {what}"
        self._findings.append(Finding(f"{text}. {where}", nodes))

    def _smallest_group(
        self, search: Search, tries: int = _MOST_TRIES
    ) -> tuple[tuple[Node, ...], str]:
        """The nodes as the whole model has them, and a sentence about them."""
        search.shrink(tries, _MOST_SECONDS)
        left, binder = {node.id for node in search.best.nodes}, self._run.analysis.binder
        group = [node for node in self._case.nodes if node.id in left]
        # The quantisers around a layer show the fault, but the layer is what a reader looks for.
        group.sort(key=lambda n: bool((b := binder.try_bind(n)) and b.op.family == "quantisation"))
        if len(group) > _LARGEST_GROUP:
            return (), f"No small group of nodes was found to show it, only one of {len(group):,}."
        return tuple(group), f"The smallest group of nodes that shows it is {listed(group)}."

    def _look_for_lossy_rewrites(self, path: Path, deployed: Answer) -> None:
        """The wide tolerance of quantised models can hide these, so they are worth a note."""
        process, feeds = self._process, self._run.feeds
        for name, what in process.runtime.lossy_rewrites.items():
            failure = _Rewrite(process, name)
            change = _change(deployed.tensors, process.run(path, feeds, without=[name]).tensors)
            if change <= RELATIVE["float32"]:
                continue
            levels = self._deployment.levels
            level = next((x for x in levels if failure.acts(path, feeds, x)), levels[-1])
            _, where = self._smallest_group(Search(self._case, failure, lambda _: self._wait()))
            self._notes.append(
                f"From level '{level}', {self._title}'s {name} {what}. That moves the outputs by "
                f"{change:.1%}, which is within tolerance. {where}"
            )


class _Rewrite(Failure):
    """Turning one optimisation off changes the runtime's own outputs."""

    def __init__(self, process: RuntimeProcess, name: str) -> None:
        self._process, self._name = process, name

    def symptom(self, case: Case, wait: Wait) -> Symptom | None:
        self._process.wait = wait
        acts = self.acts(self._process.write(case.analysis, "part"), case.feeds, None)
        return Symptom(self._name, self._name) if acts else None

    def acts(self, path: Path, feeds: Mapping[str, Any], level: str | None) -> bool:
        run = self._process.run
        both = run(path, feeds, level), run(path, feeds, level, without=[self._name])
        return _change(both[0].tensors, both[1].tensors) > RELATIVE["float32"]


def _change(outputs: Mapping[str, Any], others: Mapping[str, Any]) -> float:
    return max((measure(outputs[name], others[name]).relative for name in outputs), default=0.0)
