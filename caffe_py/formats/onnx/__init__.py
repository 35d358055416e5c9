"""Writes a net as standard ONNX, from the operators that its layers describe themselves with."""

from .export import export_onnx

__all__ = ["export_onnx"]
