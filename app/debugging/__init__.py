"""Shows a run around the graph: marks and colours on the cards, the status bar and the banner."""
