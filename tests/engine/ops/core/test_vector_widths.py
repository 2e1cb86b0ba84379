"""The elementwise, normalisation and resize kernels, compiled for narrower vectors."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86 targets")
@pytest.mark.parametrize(
    ("cpu", "features"), [("haswell", "+avx,+avx2,+fma"), ("nehalem", "+sse4.2")]
)
def test_narrower_vectors(cpu, features):
    ops = Path(__file__).parents[1]
    files = [ops / "core/test_channel_blocks.py", ops / "reduction/test_reductions.py"]
    command = [sys.executable, "-m", "pytest", "-xq", "-pno:cacheprovider", *files]
    target = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "OPSCOPE_THREADS": "1"}
    done = subprocess.run(command, env=os.environ | target, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
