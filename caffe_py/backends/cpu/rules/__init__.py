"""How the CPU runs each operator: the table `lowers`, filled."""

from ..lowering import lowers
from . import functions, linear, moving, pointwise  # noqa: F401

__all__ = ["lowers"]
