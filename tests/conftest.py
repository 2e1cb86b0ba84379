import os
import sys

# The reference runtimes report to their makers unless told not to.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
