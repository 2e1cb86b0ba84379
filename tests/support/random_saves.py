"""Edits, saves, copies and kills at random, in a folder of models that share weights.

Usage: python -m tests.support.random_saves FOLDER SEEDS. Prints how often each outcome came up.
"""

import itertools
import json
import os
import random
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from opscope.engine import OpscopeError, Workspace
from tests.support.weighted_models import contents, contents_of_workspace, write_ir, write_onnx

_STEPS = 40
_CALLS = {"replace", "fsync", "unlink", "truncate"}
_NAMES = {
    "onnx": "m.onnx m.onnx.bak n.onnx m.v2 new.onnx sub/m.onnx sub/new.onnx cache/main/c.onnx",
    "ir": "i.xml i.v2 j.bak k.xml other.v2 other.xml new.xml sub/i.xml cache/main/c.xml",
}


def _populate(root):
    """Each model's path, and its kind."""
    write_onnx(root / "sub/m.onnx", value=2)
    write_onnx(root / "outer.onnx", value=2, location="sub/w.data")
    write_onnx(root / "dotted.onnx", location="./w.data")
    shutil.copy(write_onnx(root / "m.onnx"), root / "m.onnx.bak")
    (root / "link.data").symlink_to("w.data")
    write_onnx(root / "linked.onnx", location="link.data")
    os.link(root / "m.onnx", root / "hard.onnx")
    (root / "latest.onnx").symlink_to("m.onnx")
    for value, stem in enumerate(("i", "j", "other", "shared")):
        write_ir(root / f"{stem}.xml", value=value)
    shutil.copy(root / "j.xml", root / "j.bak")
    shutil.copy(root / "shared.xml", root / "k.xml")
    (root / "k.bin").symlink_to("shared.bin")
    os.link(root / "i.xml", root / "hard.xml")
    os.link(root / "i.bin", root / "hard.bin")
    for suffix in (".xml", ".bin"):
        (root / f"alias{suffix}").symlink_to(f"other{suffix}")
    write_onnx(root / "cache/main/c.onnx", value=5)
    write_ir(root / "cache/main/c.xml", value=6)
    (root / "cache/blobs").mkdir()
    for number, file in enumerate(sorted((root / "cache/main").iterdir())):
        file.rename(root / f"cache/blobs/{number}")
        file.symlink_to(f"../blobs/{number}")
    models = [p for p in sorted(root.rglob("*.*")) if p.suffix in (".onnx", ".xml", ".bak")]
    return {p: "ir" if p.read_bytes().startswith(b"<") else "onnx" for p in models}


def _save_killed(ws, path, call):
    """Whether a forked save died, just before that many of its calls had changed the disk."""
    if (child := os.fork()) == 0:
        count = itertools.count()

        def watch(frame, event, function):
            if event == "c_call" and function.__name__ in _CALLS and next(count) == call:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(watch)
        try:
            ws.save(path)
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


def _edit(ws, rng):
    choice, value = rng.random(), rng.randrange(100)
    if choice < 0.25:
        ws.rename_node(ws.nodes[1], f"add{rng.random()}")
    elif choice < 0.4 and ws.history:
        ws.undo()
    elif choice < 0.7:
        ws.set_tensor("b", np.full(rng.choice([1, 8]), value, "f"))
    else:
        ws.set_element("a", (0, rng.randrange(8)), value)


def play(root, seed, tally):
    rng, kinds = random.Random(seed), _populate(root)
    expected = {path: contents(path) for path in kinds}
    sessions = []
    for step in range(_STEPS):
        if not sessions or rng.random() < 0.2:
            path = rng.choice(list(kinds))
            sessions = [*sessions[-1:], [Workspace.open(path), path, kinds[path]]]
        ws, own, kind = session = rng.choice(sessions)
        for _ in range(rng.randrange(4)):
            _edit(ws, rng)
        path = own if rng.random() < 0.65 else root / rng.choice(_NAMES[kind].split())
        wanted, choice = contents_of_workspace(ws), rng.random()
        if choice < 0.1 and not own.is_symlink():
            shutil.copy(own, copy := own.with_suffix(f".copy{step}"))
            kinds[copy], expected[copy] = kind, expected[own]
            continue
        if choice < 0.4:
            is_killed = _save_killed(ws, path, rng.randrange(14))
            sessions.remove(session)
            is_saved = path.exists() and contents(path) == wanted
            outcome = "forked" if not is_killed else "killed late" if is_saved else "killed early"
        else:
            try:
                ws.save(path, overwrite=rng.random() < 0.5)
                session[1], is_saved, outcome = path, True, "saved"
            except OpscopeError as error:
                is_shared = kind == "ir" and "would replace" in str(error)
                assert is_shared or "another program" in str(error), error
                is_saved, outcome = False, "refused"
            assert contents_of_workspace(ws) == wanted
        tally[f"{kind} {outcome}"] += 1
        if is_saved:
            kinds[path] = kind
            expected |= {name: wanted for name in kinds if name.resolve() == path.resolve()}
        for name in kinds:
            assert contents(name) == expected[name], (seed, step, outcome, path, name)
        if path in kinds:
            assert contents_of_workspace(Workspace.open(path)) == expected[path], (seed, step)


if __name__ == "__main__":
    outcomes = Counter()
    for number in range(int(sys.argv[2])):
        play(Path(sys.argv[1]).resolve() / str(number), number, outcomes)
    print(json.dumps(outcomes, sort_keys=True))
