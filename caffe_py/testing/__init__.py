"""Assertions for users' own test suites."""

from ..parity import assert_parity
from .gradient import check_gradient

__all__ = ["assert_parity", "check_gradient"]
