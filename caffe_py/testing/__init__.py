"""Assertions for users' own test suites."""

from .gradient import check_gradient

__all__ = ["check_gradient"]
