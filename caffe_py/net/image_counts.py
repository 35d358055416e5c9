"""Tells a layer that sees only rows of detections how many images they are from."""

from ..blob import Blob
from ..layer import Layer
from .node import Node


class CountsImages(Layer):
    images: Blob | None = None
    """The blob of an input or data layer from which the first bottom descends."""


def link_images(nodes: list[Node]) -> None:
    origins: dict[Blob, Blob] = {}
    for node in nodes:
        if isinstance(node.layer, CountsImages):
            node.layer.images = origins[node.bottom[0]]
        for top in node.top:
            origins[top] = origins[node.bottom[0]] if node.bottom else top
