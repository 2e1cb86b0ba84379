"""The Memory panel: where the compiled graph keeps each tensor, and for how long."""
