"""The Precision panel."""
