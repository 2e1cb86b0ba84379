"""Takes the README's picture. Run it as `xvfb-run .venv/bin/python scripts/screenshot.py`."""

from __future__ import annotations

from pathlib import Path

from benchmarks.real_window import real_window, settle

from opscope.app.theme import theme
from opscope.resources import sample_path

_PICTURE = Path(__file__).parent.parent / "docs" / "images" / "window.png"


def main() -> None:
    with real_window() as window:
        theme.apply(True)
        window.open_file(sample_path("digits"))
        settle(window, 300)
        for _ in range(2):  # the first run's times include loading the kernels
            window.runner.profile()
            settle(window, 300)
        assert window.document.snapshot is not None
        nodes = window.document.snapshot.model.graph.sorted_nodes()
        window.document.select_name(next(node.label for node in nodes if node.type == "Conv"))
        window.show_panel("Steps")
        settle(window, 600)
        window.canvas.navigator.go_to_inputs()
        settle(window, 600)
        window.grab().save(str(_PICTURE))


if __name__ == "__main__":
    main()
