"""Coverage-guided fuzzing of the readers and the analysis, from the samples.

Usage: scripts/fuzz guided [FOLDER OF MORE SEEDS] [libFuzzer's options]
"""

from __future__ import annotations

import shutil
import sys
import tempfile
from pathlib import Path

import atheris

# numba compiles kernels from their bytecode, which must stay as it is.
with atheris.instrument_imports(include=["opscope"], exclude=["opscope.engine.kernels"]):
    from opscope.engine import OpscopeError, Workspace
    from opscope.engine.dialects import legacy, oidn, onnx, openvino  # noqa: F401
    from opscope.engine.errors import InternalError
    from opscope.engine.formats.ir import read  # noqa: F401
    from opscope.engine.formats.oidn import tza  # noqa: F401
    from opscope.resources import SAMPLES, sample_path


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        seeds, path = Path(name, "seeds"), Path(name, "model.onnx")
        seeds.mkdir()
        for stem in SAMPLES:
            shutil.copy(sample_path(stem), seeds)

        def try_one(data: bytes) -> None:
            path.write_bytes(data)  # the contents choose the reader
            try:
                workspace = Workspace.open(path)
                assert all(
                    problem.message and not problem.failure for problem in workspace.problems
                )
            except InternalError:
                raise
            except OpscopeError:
                pass

        limits = ["-timeout=10", "-rss_limit_mb=4096"]
        atheris.Setup([sys.argv[0], *limits, str(seeds), *sys.argv[1:]], try_one)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
