"""numba kernels. They take arrays and numbers, and know nothing of graphs."""
