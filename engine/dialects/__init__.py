"""Each file format's operator names and attributes, bound to the shared operations."""
