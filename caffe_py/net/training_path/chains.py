"""Layers such as BatchNorm, Scale and ReLU that follow each other in place, run as one."""

import functools
import operator
from contextlib import ExitStack

from ...backends.cpu.chains import UNCHANGED, Maps
from ...blob import Blob
from ...layer import ChannelMap, Standardizer
from ...plan import ops
from ...runtime import pixels
from ...runtime.device import Array
from ..node import Node
from .queue import BlobQueue

_PAUSE = 16
"""For how many passes the layers run one by one, once something has come between them."""
_NO_ACTIVATION = ops.Activation(slope=1.0)


def _count(x: Array) -> int:
    """Of a channel's values."""
    return x.size // int(x.shape[1])


class Chain:
    """Up to two maps of the channels, of which only the first may use the batch, and a ReLU."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._maps: list[ChannelMap] = []
        self._standardizer: Standardizer | None = None
        """The first map, if kernels know how it uses the batch. Others have to wait for Python."""
        self._activation: ops.Activation | None = None
        self._room, self._pause = pixels.Room(), 0
        self._fused: Maps | None = None
        """What the last pass did, if it was fused."""
        self._overwritten: tuple[Array, Array] | None = None
        """Its input and output, if the layers lack the first."""

    @property
    def _bottom(self) -> Blob:
        return self.nodes[0].bottom[0]

    @property
    def _top(self) -> Blob:
        return self.nodes[0].top[0]

    def extend(self, node: Node, link: ChannelMap | ops.Activation) -> bool:
        if self.nodes and (
            self._activation or {*node.bottom, *node.top, self._top} != {self._bottom}
        ):
            return False
        if isinstance(link, ops.Activation):
            self._activation = link
        elif len(self._maps) < (1 if link.uses_batch else 2):
            self._maps.append(link)
            if link.uses_batch and isinstance(link, Standardizer):
                self._standardizer = link
        else:
            return False
        self.nodes.append(node)
        return True

    def forward(self, queue: BlobQueue) -> float:
        self.forget()
        self._pause = max(self._pause - 1, 0)
        if self._pause or not pixels.has_channels_last(x := queue.values(self._bottom)):
            queue.flush()
            return sum([node.forward() for node in self.nodes], 0.0)
        for node in self.nodes:
            node.begin_forward()
        with self.nodes[0].declaration:
            fused = self._joined(queue, x)
            overwrites = self._maps and self._bottom is self._top
            if overwrites:
                self._room = self._top.data_memory.exchange_room(self._room)
            fused.forward(queue, x, y := queue.new_values(self._top))
        for node in self.nodes:
            node.end_forward()
        self._fused, self._overwritten = fused, (x, y) if overwrites else None
        return 0.0

    @property
    def _uses_batch(self) -> bool:
        return bool(self._maps) and self._maps[0].uses_batch

    def _joined(self, queue: BlobQueue, x: Array) -> Maps:
        standardizer = self._standardizer
        if self._uses_batch and not standardizer:
            queue.flush()
        coefficients: list[Array | float] = []
        for node, link in zip(self.nodes, self._maps, strict=False):
            queue.use_parameters(node.layer.blobs, updates_afterwards=link is standardizer)
            coefficients += UNCHANGED if link is standardizer else link.coefficients(x)
        coefficients += UNCHANGED * (2 - len(self._maps))
        relu = self._activation or _NO_ACTIVATION
        fused = Maps(x.shape[1], coefficients, float(relu.slope), relu.high, self._uses_batch)
        if standardizer:
            fused.standardize(queue, x, standardizer.eps)
            queue.afterwards(lambda: standardizer.take_moments(*fused.moments, _count(x)))
        return fused

    def backward(self, queue: BlobQueue) -> None:
        if not any(node.needs_backward for node in self.nodes):
            return
        x = self._input(queue)
        if x is None or self._fused is None:
            queue.flush()
            self.undo()
            for node in reversed(self.nodes):
                node.backward()
            return
        with self.nodes[0].declaration:
            self._backward(queue, x, self._fused)

    def _input(self, queue: BlobQueue) -> Array | None:
        """That of the last pass, if all is still as that left it."""
        if not all(node.needs_backward and node.propagate_down[0] for node in self.nodes):
            return None
        if not all(node.has_run_forward for node in self.nodes):
            return None
        present = queue.values(self._bottom)
        x, y = self._overwritten or (present, present)
        return x if y is present and pixels.has_channels_last(x) else None

    def _backward(self, queue: BlobQueue, x: Array, fused: Maps) -> None:
        dy, waits = queue.gradient(self._top), self._uses_batch and not self._standardizer
        fused.set_derivative(functools.reduce(operator.mul, (m.gain() for m in self._maps), 1.0))
        if self._uses_batch or any(any(node.layer.param_propagate_down) for node in self.nodes):
            fused.add_up(queue, x, dy)
            queue.afterwards(lambda: self._differentiate(fused, _count(x), waits))
        if waits:
            queue.flush()
        fused.backward(queue, x, dy, queue.new_gradient(self._bottom))

    def _differentiate(self, fused: Maps, count: int, is_awaited: bool) -> None:
        """Ask the layers for their derivatives, which adds to their parameters' gradients."""
        (plain, weighted), (_, scale, shift, center, *_) = fused.sums, fused.rows
        first, second_sums = self._maps[0], (plain, scale * weighted + (shift - center) * plain)
        gain = self._maps[1].derivative(lambda: second_sums, count)[0] if self._maps[1:] else 1.0
        if is_awaited or not first.uses_batch:
            factor, *rest = first.derivative(lambda: (gain * plain, gain * weighted), count)
            fused.set_derivative(gain * factor, *rest)

    def forget(self) -> None:
        self._fused = self._overwritten = None

    def undo(self) -> None:
        """Give the layers what they would have kept of the last pass. No blob changes."""
        if self._overwritten and self._overwritten[0].shape == self._top.shape:
            x = pixels.in_layout(self._overwritten[0], False).ravel()
            weights = [blob.data_memory for node in self.nodes for blob in node.layer.blobs]
            with ExitStack() as stack:
                stack.enter_context(self._top.data_memory.standing_in(x))
                for memory in weights:  # which include running averages
                    stack.enter_context(memory.standing_in(memory.peek().copy()))
                for node in self.nodes:
                    node.forward()
            self._pause = _PAUSE
        self.forget()
