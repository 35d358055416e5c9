"""Runs a whole pass as fused programs, without anyone being able to tell."""
