"""What can be said about a model without running it."""

from .audit import LayerFit, audit_weights
from .costs import LayerCost, layer_costs
from .outline import outline

__all__ = ["LayerCost", "LayerFit", "audit_weights", "layer_costs", "outline"]
