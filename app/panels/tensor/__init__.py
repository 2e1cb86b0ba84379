"""The Tensor panel: the selected tensor, beside the pinned ones."""
