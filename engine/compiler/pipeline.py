"""The two pipelines, and the loop that applies, analyses and verifies each pass."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from time import perf_counter

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compiler.memory import plan_memory
from opscope.engine.compiler.passes import (
    absorb_pads,
    cancel_transposes,
    choose_formats,
    choose_winograd,
    concat_in_place,
    drop_identities,
    expand_composites,
    fold_constants,
    fuse_activations,
    fuse_attention,
    fuse_layer_norm,
    fuse_layers,
    fuse_log_softmax,
    merge_padding,
    pack_weights,
    remove_reorders,
    share_memory,
    simulate_narrow,
    trim,
)
from opscope.engine.compiler.rewriter import Options, Rewriter
from opscope.engine.compiler.stages import Compilation, CompileError, FaultySourceError, Pass, Stage
from opscope.engine.compiler.verifier import first_fault, verify
from opscope.engine.errors import NotFoundError
from opscope.engine.failures import own_failures
from opscope.engine.graph.layout import Layout

# Every tensor of the file still exists after these.
DEBUG_PASSES = (choose_formats.PASS, remove_reorders.DUPLICATES, pack_weights.PASS)
OPTIMIZED_PASSES = (
    trim.PASS,
    simulate_narrow.PASS,
    expand_composites.PASS,
    fold_constants.PASS,
    drop_identities.PASS,
    fuse_activations.PASS,
    fuse_layer_norm.PASS,
    fuse_log_softmax.PASS,
    fuse_attention.PASS,
    cancel_transposes.PASS,
    absorb_pads.PASS,
    fuse_layers.PASS,
    choose_formats.PASS,
    remove_reorders.PASS,
    choose_winograd.PASS,
    merge_padding.PASS,
    pack_weights.PASS,
    concat_in_place.PASS,
    share_memory.PASS,
)


def compile_model(
    source: Analysis,
    optimize: bool = True,
    disabled: Collection[str] = (),
    inputs: Mapping[str, Layout] | None = None,
    options: Options | None = None,
) -> Compilation:
    """`disabled` names passes. `inputs` narrows the inputs' layouts to those of one run.

    An optional input that `inputs` does not mention is fixed at its default. Raises `CompileError`
    if the graph has a fault.
    """
    for name in set(disabled) - {each.name for each in OPTIMIZED_PASSES}:
        raise NotFoundError(f"no pass is named '{name}'")
    options = options or Options()
    stages = [_source_stage(source, inputs or {})]
    for each in OPTIMIZED_PASSES if optimize else DEBUG_PASSES:
        names = {"name": each.name, "title": each.title, "summary": each.summary}
        stage = replace(stages[-1], **names, rewrites=(), enabled=False, seconds=0.0)  # type: ignore[arg-type]
        if each.name not in disabled:
            with own_failures(f"applying the pass '{each.name}'"):
                stage = _apply(each, stage, stages[0], options)
        stages.append(stage)
    pooled = optimize and share_memory.PASS.name not in disabled
    # The last pass only notes on the nodes what this same plan keeps apart.
    planned = stages[-2] if pooled else stages[-1]
    with own_failures("planning memory"):
        return Compilation(tuple(stages), plan_memory(Rewriter(planned, options), pooled))


def _source_stage(source: Analysis, given: Mapping[str, Layout]) -> Stage:
    graph = source.model.graph
    inputs = {**graph.required_inputs, **given}
    constants = {name: tensor for name, tensor in graph.constants.items() if name not in given}
    model = replace(source.model, graph=graph.with_fields(inputs=inputs, constants=constants))
    analysis = Analysis(model, source.binder.fork())
    analysis.settle_in_place()
    for failure in analysis.failures.values():
        raise failure
    if fault := first_fault(analysis):
        raise FaultySourceError(f"the graph cannot be compiled: {fault}", analysis.faults)
    sources, tensors = {i: (i,) for i in graph.nodes}, {name: name for name in analysis.facts}
    return Stage("source", "Source", "The graph as its file has it.", analysis, sources, tensors)


def _apply(each: Pass, stage: Stage, source: Stage, options: Options) -> Stage:
    start = perf_counter()
    rewriter = Rewriter(stage, options)
    each.apply(rewriter)
    if not all(rewrite.declined for rewrite in rewriter.rewrites):
        graph = rewriter.finished()
        analysis = Analysis(replace(stage.model, graph=graph), rewriter.binder)
        analysis.settle_in_place()
        sources = {node_id: rewriter.sources[node_id] for node_id in graph.nodes}
        tensors = {name: was for name, was in rewriter.tensors.items() if name in analysis.facts}
        stage = replace(stage, analysis=analysis, sources=sources, tensors=tensors)
        for failure in analysis.failures.values():
            raise failure
        if fault := verify(source, stage):
            raise CompileError(f"the pass '{each.name}' broke the graph: {fault}")
    rewrites = tuple(rewriter.rewrites)
    return replace(stage, rewrites=rewrites, enabled=True, seconds=perf_counter() - start)
