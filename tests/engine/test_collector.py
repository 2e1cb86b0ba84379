import gc

import pytest

from opscope.engine import OpscopeError, Workspace
from opscope.engine.collector import RARELY, collecting_rarely
from opscope.resources import sample_path


@pytest.fixture
def own_thresholds():
    before = gc.get_threshold()
    gc.set_threshold(500, 7, 9)
    yield 500, 7, 9
    gc.set_threshold(*before)


def test_a_programs_own_setting_comes_back_even_after_an_error(own_thresholds):
    with collecting_rarely():
        with collecting_rarely():
            pass
        assert gc.get_threshold() == RARELY
    with pytest.raises(OpscopeError):
        Workspace.open(sample_path("digits")).run({"no such input": 0})
    assert gc.get_threshold() == own_thresholds


def test_a_collector_that_is_off_stays_off(own_thresholds):
    gc.set_threshold(0)
    with collecting_rarely():
        assert gc.get_threshold()[0] == 0
