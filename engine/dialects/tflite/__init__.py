"""TensorFlow Lite's operators, under the names that its schema gives them and their options."""

from opscope.engine.dialects.tflite import control, custom, elementwise, layers, rarer, shapes
from opscope.engine.dialects.tflite.table import DIALECT

__all__ = ["DIALECT", "control", "custom", "elementwise", "layers", "rarer", "shapes"]
