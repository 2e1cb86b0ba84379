"""Where a node came from: its module, and its line of source. Nothing is read until asked for."""
