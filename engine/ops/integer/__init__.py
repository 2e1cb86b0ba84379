"""Layers that compute on codes in fixed point, bit for bit as LiteRT's reference kernels do."""
