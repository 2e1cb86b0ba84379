"""Two runs, tensor by tensor, and two graphs, node by node."""
