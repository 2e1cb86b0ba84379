"""ONNX: one protobuf file, with or without files of weights beside it."""
