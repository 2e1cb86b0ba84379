"""What users stored with each release. `tests/released/write_fixtures.py` wrote the files."""

import shutil
from pathlib import Path

_FOLDER = Path(__file__).parents[1] / "released"
RELEASES = sorted(path.parent.name for path in _FOLDER.glob("*/model.onnx"))


def unpack(release, folder):
    """A copy whose records name the files in it."""
    shutil.copytree(_FOLDER / release, folder)
    for name in ("settings.ini", "state.json", "recovery/record.json"):
        text = (folder / name).read_text("utf-8")
        (folder / name).write_text(text.replace("/models", folder.as_posix()), "utf-8")
    return folder
