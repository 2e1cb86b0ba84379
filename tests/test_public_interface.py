"""Pins what scripts are written against. A name may be added here, but never changed or removed."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from opscope import engine
from opscope.app.cli import SUBCOMMANDS
from opscope.engine import Workspace, backend
from opscope.resources import sample_path
from tests.support.cli import opscope

_WORKSPACE = """
adapt_input(name, nhwc=False, uint8=False, mean=(), std=(), scale=None)
add_constant(name, array, node=None, slot=None, graph='')
add_input(name, dims, dtype='float32', graph='')
add_node(type, inputs=(), attributes=None, name=None, graph='')
add_output(tensor, graph='', local=False)
attach_memory(node, array)
automatic
bypass_nodes(names)
cast_tensor(name, dtype, graph='')
change_type(node, type)
compare(reference, feeds=None, *, rtol=None, atol=None, pairs=None, provider='', level='', \
**options)
connect(tensor, node, slot=None)
constant(name, graph='')
copy(names)
debug(feeds, fallback=True, batch_limit=0)
delete_nodes(names)
describe(node)
disconnect(node, slot)
duplicate_nodes(names)
export_script(path)
extract(inputs=(), outputs=(), graph='')
fill_tensor(name, filler, graph='')
find(query)
fold_nodes(names, feeds=None)
generate(text, steps=20, tokenizer=None, optimize=False)
history
inputs
insert_node(type, tensor, reader=None, slot=None, attributes=None, name=None, graph='')
layout(tensor)
lift_graph(graph)
make_input(tensor, graph='')
metadata
new()
node(name)
nodes
open(path, *, allow_outside_weights=False)
outputs
paste(clipping, graph='')
precision(to, feeds=None, *, max_error=None, min_share=None, keep=(), check=False)
problems
profile(feeds=None, *, against=None, provider='', level='', repeats=11)
quantisation(tensor)
read(feeds=None, *, labels=None, boxes='', threshold=0.5, **options)
readers(tensor, graph='')
redo()
reduce(path, feeds=None, *, against=None, stop_on=(), command=None, provider='', level='')
reload(*, force=False)
remove_input(name, graph='')
remove_output(name, graph='')
remove_unused()
rename_node(node, name)
rename_tensor(tensor, name, graph='')
repair(problem)
repair_all()
replace_output(output, tensor, graph='')
reset_state()
reshape_tensor(name, dims, graph='')
run(feeds, optimize=False, fallback=True, batch_limit=0, *, outputs=None)
run_each(many_feeds, carry=None, optimize=False)
save(path=None, *, standard=False, overwrite=False)
set_attribute(node, name, value)
set_element(name, index, value, graph='')
set_input_shape(name, dims, graph='')
set_input_type(name, dtype, graph='')
set_metadata(key, value)
set_opset(version)
set_output_count(node, count)
set_precision(to, keep=(), calibration=None)
set_quantisation(tensor, scale, zero_point=0, axis=0, dtype=None)
set_tensor(name, array, graph='')
settle(node=None)
signatures
simplify()
undo()
unshare_tensor(name, node, copy=None)
use_signature(name)
"""
_DEBUGGER = """
    current stack stop add_breakpoint remove_breakpoint stop_on ignore resume run_to step step_into
    step_out step_back pause restart tensor statistics outputs patch
"""
_FLAGS = {
    "inspect": "--shape --json --strict --signature",
    "run": "--shape --inputs --input --save --all --stop-on --ignore --optimize "
    "--no-fallback --resize --channels --normalise --json --time-limit --value --mean "
    "--std --text --tokenizer --steps --chunk --hop --rate --carry --signature "
    "--top --labels --boxes --threshold --show --merge --draw",
    "compare": "--shape --inputs --input --against --other-inputs --other-input --pair --rtol "
    "--atol --json --value --mean --std --text --tokenizer --steps --chunk --hop "
    "--rate --carry --provider --level --outputs-only --verbose --report --resize "
    "--channels --normalise --other-channels --other-normalise --other-mean --other-std",
    "convert": "--repair --shape --standard --output --simplify --opset --metadata --lift --fold "
    "--nhwc "
    "--uint8 --mean --std --scale --picture --check --inputs --signature",
    "render": "--shape --size --dark --horizontal --fold",
    "reduce": "--inputs --input --value --resize --channels --normalise --mean --std --text "
    "--tokenizer --steps --chunk --hop --rate --carry --against --provider --level "
    "--rtol --atol --stop-on --ignore --command --shape --json",
    "precision": "--inputs --input --value --resize --channels --normalise --mean --std --text "
    "--tokenizer --steps --chunk --hop --rate --carry --to --save --max-error "
    "--min-share --keep --shape --report --verbose --json",
    "profile": "--inputs --input --value --resize --channels --normalise --mean --std --text "
    "--tokenizer --steps --chunk --hop --rate --carry --against --provider --level "
    "--repeats --shape --report --verbose --json",
}
_REFERENCE = Path(__file__).parents[1] / "docs" / "python.md"


def _spelled(name):
    member = getattr(Workspace, name)
    if isinstance(member, property):
        return name
    signature = inspect.signature(member)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return f"{name}{inspect.Signature([p for p in parameters if p.name != 'self'])}"


def test_the_exported_names():
    assert sorted(engine.__all__) == ["OpscopeError", "Workspace"]
    assert sorted(backend.__all__) == [
        "Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device",
    ]  # fmt: skip
    assert issubclass(backend.Backend, onnx.backend.base.Backend)
    assert "fallback" in inspect.signature(backend.prepare).parameters


def test_the_workspace_has_these_members_and_each_is_documented():
    names = sorted(name for name in vars(Workspace) if not name.startswith("_"))
    assert [_spelled(name) for name in names] == _WORKSPACE.strip().splitlines()
    text = _REFERENCE.read_text(encoding="utf-8")
    assert [n for n in (*names, *_DEBUGGER.split()) if not re.search(rf"[`.]{n}[`(]", text)] == []


def test_the_objects_that_a_workspace_hands_out():
    ws = Workspace.open(sample_path("primitives"))
    trace = ws.set_input_shape("image", (4, 3, 64, 96))
    for value, names in (
        (trace, "invalidated changed failed"),
        (ws.layout("image"), "dtype dims format padding"),
        (ws.problems[0], "severity node message causes repair"),
        (Workspace.new().debug({}), _DEBUGGER),
    ):
        assert [name for name in names.split() if not hasattr(value, name)] == []


def test_the_engine_never_imports_qt():
    code = "import sys, opscope.engine.backend; sys.exit('PySide6' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("command", sorted({*SUBCOMMANDS, *_FLAGS}))
def test_each_command_has_these_flags(command):
    outcome = opscope(command, "--help")
    assert outcome.status == 0
    assert set(re.findall(r"^  (--[\w-]+)", outcome.out, re.M)) == set(_FLAGS[command].split())
