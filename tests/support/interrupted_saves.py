"""Saves a model again and again, killing each save one file operation later than the last.

Usage: python -m tests.support.interrupted_saves MODEL OUT. What each kill left is in OUT/N.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from opscope.engine import Workspace

_OPERATIONS = ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link", "os.symlink")


def edit(ws):
    """The new weights lie at other offsets, so that a mix of old and new files shows."""
    ws.reshape_tensor("weight", [3, 20])
    ws.reshape_tensor("bias", [20])
    ws.fill_tensor("bias", "one")


def _save_and_die_at(path, stage):
    ws, count = Workspace.open(path), itertools.count()
    edit(ws)

    def watch(event, _):
        if event in _OPERATIONS and next(count) == stage:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    ws.save()


def main(model, out):
    warm = Workspace.open(model)  # imports are not stages of a save
    edit(warm)
    warm.save(shutil.copytree(model.parent, out.with_name("warm")) / model.name)
    for stage in itertools.count():
        path = shutil.copytree(model.parent, out / str(stage)) / model.name
        if (child := os.fork()) == 0:
            _save_and_die_at(path, stage)
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(status)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
