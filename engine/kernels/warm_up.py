"""Compiles the common kernels into the cache, in a process of its own, on a machine's first start.

Importing this imports no numba. numba compiles one kernel at a time in a process, so a second
process is how another core can help.
"""

from __future__ import annotations

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL

from platformdirs import user_cache_path


def _marker() -> Path:
    """It is there once the common kernels of this very source have all been compiled."""
    sources = [entry.stat() for entry in os.scandir(Path(__file__).parent) if entry.is_file()]
    identity = sum(each.st_size for each in sources), int(max(each.st_mtime for each in sources))
    return user_cache_path("opscope") / "kernels" / "warm-{}-{}".format(*identity)


def warm_up_in_background() -> None:
    """The process ends with this one. A kernel that it did not reach is compiled when needed."""
    with suppress(OSError):
        if (os.cpu_count() or 1) > 1 and not (marker := _marker()).exists():
            marker.parent.mkdir(parents=True, exist_ok=True)
            command = [sys.executable, "-P", "-m", "opscope.engine.ops.common_kernels", str(marker)]
            child = subprocess.Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
            atexit.register(child.wait)
            atexit.register(child.kill)
