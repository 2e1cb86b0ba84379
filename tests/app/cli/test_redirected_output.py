import os
import subprocess
import sys

import onnx

from tests.support.models import make_model


def test_a_name_that_the_code_page_lacks_is_spelled_out(tmp_path):
    node = onnx.helper.make_node("Relu", ["x"], ["y"], "卷积é")
    onnx.save(make_model([node], {"x": [4]}, ["y"]), path := tmp_path / "m.onnx")
    command = [sys.executable, "-m", "opscope.app", "inspect", path]
    printed = subprocess.check_output(command, env={**os.environ, "PYTHONIOENCODING": "cp1252"})
    assert "\\u5377\\u79efé" in printed.decode("cp1252")
