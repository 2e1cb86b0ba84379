"""What the canvas shows: cards, wires, groups and their states."""
