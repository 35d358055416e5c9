"""What can be said about a model without running it."""

from .audit import Finding, audit_weights
from .costs import LayerCost, layer_costs
from .outline import outline

__all__ = ["Finding", "LayerCost", "audit_weights", "layer_costs", "outline"]
