"""Layers whose first top is a term of the objective."""
