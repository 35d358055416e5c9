"""Which layers run backward, and to which bottoms, by the rules of Caffe's net.cpp."""

from ..blob import Blob
from .node import Node


def mark_backward(nodes: list[Node], force: bool) -> None:
    _mark_what_follows_parameters(nodes)
    _unmark_what_reaches_no_loss(nodes)
    if force:
        for node in nodes:
            node.needs_backward = True
            node.layer.param_propagate_down[:] = [True] * len(node.layer.blobs)
            node.propagate_down = [
                flag or node.layer.allows_force_backward(i)
                for i, flag in enumerate(node.propagate_down)
            ]


def _mark_what_follows_parameters(nodes: list[Node]) -> None:
    learned: set[Blob] = set()
    for node in nodes:
        inherited = [blob in learned for blob in node.bottom]
        node.propagate_down = list(node.declaration.param.propagate_down) or [
            flag and node.layer.allows_force_backward(i) for i, flag in enumerate(inherited)
        ]
        node.needs_backward = any(inherited) or any(node.layer.param_propagate_down)
        if node.needs_backward:
            learned.update(node.top)


def _unmark_what_reaches_no_loss(nodes: list[Node]) -> None:
    under_loss: set[Blob] = set()
    declined: set[Blob] = set()
    for node in reversed(nodes):
        contributes = any(node.loss_weights) or not under_loss.isdisjoint(node.top)
        if not contributes or declined.issuperset(node.top):
            if node.needs_backward or not contributes:
                node.propagate_down = [False] * len(node.bottom)
            node.needs_backward = False
        if contributes:
            under_loss.update(node.bottom)
        declined.update(
            blob for blob, flag in zip(node.bottom, node.propagate_down, strict=True) if not flag
        )
