"""Holds the reference's values against ours, by one rule."""
