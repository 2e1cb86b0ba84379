import os
import sys
import tempfile

# The reference runtimes report to their makers unless told not to.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
# Planted faults must not reach the user's own log.
_STATE = tempfile.TemporaryDirectory()
os.environ["XDG_STATE_HOME"] = _STATE.name
