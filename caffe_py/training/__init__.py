"""Solvers, data sources and augmentation."""
