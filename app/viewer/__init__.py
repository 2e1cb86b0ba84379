"""Shows one tensor: as pictures, plots and tables."""
