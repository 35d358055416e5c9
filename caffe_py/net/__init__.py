"""Caffe's Net: layers wired together through blobs."""

from .net import Net
from .node import Node
from .parameters import Parameter

__all__ = ["Net", "Node", "Parameter"]
