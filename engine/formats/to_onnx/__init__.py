"""Export to ONNX that uses standard operators only."""
