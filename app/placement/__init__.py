"""Where cards and edges go. It knows sizes and wiring, and nothing of models or of Qt."""
