"""How the CPU runs each operator: the table `lowers`, filled."""

from ..lowering import lower, lowers
from . import detection, functions, linear, pointwise, resizing  # noqa: F401

__all__ = ["lower", "lowers"]
