"""Resizing, sampling, and what detectors and denoisers do around their networks."""
