"""A cache only ever costs time."""

import errno
from pathlib import Path

import numpy as np
import pytest

from opscope.engine.kernels import cache
from opscope.engine.kernels.jit import kernel


def _doubled(x):
    return 2 * x


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_cache_folder", lambda source: tmp_path / "cache")
    return tmp_path / "cache"


def is_loaded(value=3):
    """Whether a new start, which must compute rightly, finds the kernel compiled."""
    compiled = kernel(_doubled)
    assert compiled(value) == 2 * value
    return bool(compiled.stats.cache_hits)


def test_each_signature_is_compiled_once(folder):
    assert [is_loaded(x) for x in (3, 1.5, 4, 2.5)] == [False, False, True, True]


@pytest.mark.parametrize("damage", ["empty", "cut", "zeroed", "flipped"])
def test_a_damaged_file_is_made_again(folder, damage):
    is_loaded()
    (file,) = folder.iterdir()
    data = np.fromfile(file, np.uint8)
    flipped = data ^ (np.arange(data.size) == data.size // 2)
    forms = {"empty": data[:0], "cut": data[:1000], "zeroed": 0 * data, "flipped": flipped}
    file.write_bytes(forms[damage].tobytes())
    assert [is_loaded(), is_loaded()] == [False, True]


def test_a_folder_that_cannot_be_made_is_done_without(folder):
    folder.write_text("a file in its place")
    assert [is_loaded(), is_loaded()] == [False, False]


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    def full(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert not is_loaded() and not list(folder.iterdir())
