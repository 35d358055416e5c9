"""Arithmetic that layers share, as array code for NumPy and CuPy."""
