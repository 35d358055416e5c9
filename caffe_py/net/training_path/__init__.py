"""Passes that keep every blob, as training needs them, as programs for the CPU."""
