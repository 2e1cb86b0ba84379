"""Icons and sample models."""
