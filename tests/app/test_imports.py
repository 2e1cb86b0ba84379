"""What import-linter cannot hold: circles inside one layer, and what a start may load."""

import os
import subprocess
import sys

import grimp
import networkx as nx

SLOW_LIBRARIES = {"numba", "onnx", "networkx", "pyqtgraph", "ml_dtypes", "PIL", "typer"}


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    found = grimp.build_graph("opscope.app", cache_dir=None)
    imports = nx.DiGraph({m: found.find_modules_directly_imported_by(m) for m in found.modules})
    assert imports.has_edge("opscope.app.cli", "opscope.app.main")  # one inside a function
    assert [files for files in nx.strongly_connected_components(imports) if len(files) > 1] == []


def test_the_window_appears_before_the_slow_libraries_load(tmp_path):
    code = (
        "import os, sys; from opscope.app.main import make_window;"
        "assert make_window().isVisible(); print(*sys.modules, flush=True); os._exit(0)"
    )
    environment = os.environ | {"OPSCOPE_STATE": str(tmp_path), "QT_QPA_PLATFORM": "offscreen"}
    loaded = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert SLOW_LIBRARIES & set(loaded.split()) == set()
