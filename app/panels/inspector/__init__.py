"""The Inspector: whatever is selected, with its editable settings."""
