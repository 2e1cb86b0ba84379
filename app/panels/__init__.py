"""One module or package for each docked panel, with its record. None imports another."""
