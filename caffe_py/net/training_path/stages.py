"""How single layers put their forward and backward passes into a queue."""

from typing import Any

import numpy as np

from ...backends.cpu import chains, convolution_calls, window_gradients
from ...backends.cpu.elementwise import add_images
from ...backends.cpu.program import ProgramBuilder
from ...blob import Blob, nchw, sections
from ...layer import MaxPooler
from ...maths.window import Window
from ...plan import ops
from ...runtime.device import Array, Shape
from ...runtime.pixels import has_channels_last
from ..node import Node
from .queue import BlobQueue


class Alone:
    """A layer that runs by itself."""

    def __init__(self, node: Node) -> None:
        self.nodes = [node]

    def forward(self, queue: BlobQueue) -> float:
        queue.flush()
        return self.nodes[0].forward()

    def backward(self, queue: BlobQueue) -> None:
        if self.nodes[0].needs_backward:
            queue.flush()
            self.nodes[0].backward()


class _Queued(Alone):
    """`_forward` and `_backward` return False to leave a case to the layer."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.node, self.bottom, self.top = node, node.bottom, node.top

    def forward(self, queue: BlobQueue) -> float:
        self.node.begin_forward()
        with self.node.declaration:
            is_queued = (form := self._form()) and self._forward(queue, form)
        if not is_queued:
            return super().forward(queue)
        self.node.end_forward()
        return 0.0

    def backward(self, queue: BlobQueue) -> None:
        if self.node.needs_backward and self.node.has_run_forward:
            with self.node.declaration:
                self.node.begin_backward()
                if (form := self._form()) and self._backward(queue, form):
                    return
        super().backward(queue)

    def _form(self) -> object:
        has_values = all(blob.count for blob in (*self.bottom, *self.top))
        return has_values and self.node.layer.training_form(self.bottom)

    def _wanted(self) -> list[Blob]:
        return [b for b, wants in zip(self.bottom, self.node.propagate_down, strict=True) if wants]

    def _new_gradient(self, queue: BlobQueue, bottom: Blob) -> Array:
        """In the layout that the layer before chose."""
        return queue.new_gradient(bottom, bottom.data_memory.image_shape == bottom.shape)

    def _forward(self, queue: BlobQueue, form: Any) -> bool:
        raise NotImplementedError

    def _backward(self, queue: BlobQueue, form: Any) -> bool:
        raise NotImplementedError


class _Convolution(_Queued):
    def _forward(self, queue: BlobQueue, op: ops.Convolution) -> bool:
        x, y = queue.values(self.bottom[0]), queue.new_values(self.top[0])
        return self._convolve(queue, op, x, y)

    def _backward(self, queue: BlobQueue, op: ops.Convolution) -> bool:
        x, dy = queue.values(self.bottom[0]), queue.gradient(self.top[0])
        dx = self._new_gradient(queue, self.bottom[0]) if self._wanted() else None
        return self._pass_back(queue, op, x, dy, dx)

    def _convolve(self, queue: BlobQueue, op: ops.Linear, x: Array, y: Array) -> bool:
        weights, *others = (blob.array for blob in self.node.layer.blobs)
        (shape, window, groups), bias = _as_convolution(op), others[0] if others else None
        convolution_calls.convolve(queue, x, weights.reshape(shape), bias, window, groups, y)
        return True

    def _pass_back(
        self, queue: BlobQueue, op: ops.Linear, x: Array, dy: Array, dx: Array | None
    ) -> bool:
        (weights, *bias), learns = self.node.layer.blobs, self.node.layer.param_propagate_down
        shape, window, groups = _as_convolution(op)
        if any(learns[1:]):
            maps, total = chains.Maps(dy.shape[1]), bias[0].writable_grad()
            maps.add_up(queue, dy)
            queue.afterwards(lambda: np.add(total, maps.sums[0], out=total))
        if learns[0]:
            gradient = weights.writable_grad().reshape(shape)
            convolution_calls.add_weight_gradient(queue, x, dy, window, groups, gradient)
        if dx is not None:
            filters = weights.array.reshape(shape)
            convolution_calls.convolve_transposed(queue, dy, filters, window, groups, dx)
        return True


def _as_convolution(op: ops.Linear) -> tuple[Shape, Window, int]:
    """The filters' shape, the window and the groups."""
    if isinstance(op, ops.Convolution):
        return op.weights.shape, op.window, op.groups
    return nchw(op.weights.shape), Window.whole((1, 1)), 1


class _Dense(_Convolution):
    """As a 1x1 convolution. After a product by BLAS, its threads would spin against ours."""

    def _forward(self, queue: BlobQueue, op: Any) -> bool:
        queue.flush()
        x, y = self._rows(op, self.bottom[0].array, self.top[0].writable_array())
        return self._convolve(queue, op, x, y)

    def _backward(self, queue: BlobQueue, op: Any) -> bool:
        queue.flush()
        x, dy = self._rows(op, self.bottom[0].array, self.top[0].grad)
        dx = self.bottom[0].writable_grad().reshape(x.shape) if self._wanted() else None
        return self._pass_back(queue, op, x, dy, dx)

    def _rows(self, op: ops.Dense, x: Array, y: Array) -> tuple[Array, Array]:
        outputs, inputs = op.weights.shape
        return x.reshape(-1, inputs, 1, 1), y.reshape(-1, outputs, 1, 1)


class _MaxPooling(_Queued):
    def _forward(self, queue: BlobQueue, pooler: MaxPooler) -> bool:
        x = queue.values(self.bottom[0])
        if not (has_channels_last(x) and has_channels_last(y := queue.new_values(self.top[0]))):
            return False
        queue.add(window_gradients.max_pool, x, y, pooler.new_cells(y), pooler.window)
        return True

    def _backward(self, queue: BlobQueue, pooler: MaxPooler) -> bool:
        dy, cells = queue.gradient(self.top[0]), pooler.cells
        if cells is None or cells.shape != dy.shape or not has_channels_last(cells):
            return False
        for blob in self._wanted():
            dx = queue.new_gradient(blob)
            queue.add(window_gradients.max_pool_backward, dy, cells, dx, pooler.window)
        return True


def _add_up(queue: BlobQueue, terms: list[Array], total: Array) -> bool:
    if has_channels_last(total):
        for index, term in enumerate(terms[1:]):
            queue.add(add_images, total if index else terms[0], term, total)
    return has_channels_last(total)


class _Sum(_Queued):
    def _forward(self, queue: BlobQueue, op: ops.Eltwise) -> bool:
        terms = [queue.values(blob) for blob in self.bottom]
        is_image = any(map(has_channels_last, terms))
        return is_image and _add_up(queue, terms, queue.new_values(self.top[0]))

    def _backward(self, queue: BlobQueue, op: ops.Eltwise) -> bool:
        dy = queue.gradient(self.top[0])
        for blob in self._wanted():
            queue.add(ProgramBuilder.copy, dy, queue.new_gradient(blob, has_channels_last(dy)))
        return True


class _Split(_Queued):
    def _forward(self, queue: BlobQueue, op: ops.Identity) -> bool:
        return True

    def _backward(self, queue: BlobQueue, op: ops.Identity) -> bool:
        terms = [queue.gradient(blob) for blob in self.top]
        is_image = len(terms) > 1 and any(map(has_channels_last, terms)) and bool(self._wanted())
        return is_image and _add_up(queue, terms, queue.new_gradient(self.bottom[0]))


class _Reshape(_Queued):
    """The top shares the bottom's values and gradient."""

    def _forward(self, queue: BlobQueue, op: ops.Reshape) -> bool:
        return True

    def _backward(self, queue: BlobQueue, op: ops.Reshape) -> bool:
        return True


class _Concat(_Queued):
    def _forward(self, queue: BlobQueue, op: ops.Concat) -> bool:
        is_image = any(has_channels_last(queue.values(blob)) for blob in self.bottom)
        whole = queue.new_values(self.top[0], is_image)
        for blob, section in sections(whole, op.axis, self.bottom):
            queue.add(ProgramBuilder.copy, queue.values(blob), section)
        return True

    def _backward(self, queue: BlobQueue, op: ops.Concat) -> bool:
        wanted = self._wanted()
        for blob, section in sections(queue.gradient(self.top[0]), op.axis, self.bottom):
            if blob in wanted:
                queue.add(ProgramBuilder.copy, section, self._new_gradient(queue, blob))
        return True


class _Transpose(_Queued):
    def _forward(self, queue: BlobQueue, op: ops.Transpose) -> bool:
        x = queue.values(self.bottom[0]).transpose(op.order)
        queue.add(ProgramBuilder.copy, x, queue.new_values(self.top[0], channels_last=False))
        return True

    def _backward(self, queue: BlobQueue, op: ops.Transpose) -> bool:
        dy = queue.gradient(self.top[0])
        for blob in self._wanted():
            queue.add(ProgramBuilder.copy, dy, self._new_gradient(queue, blob).transpose(op.order))
        return True


_BY_OPERATOR: dict[type, type[_Queued]] = {
    ops.Convolution: _Convolution,
    ops.Dense: _Dense,
    ops.Eltwise: _Sum,
    ops.Identity: _Split,
    ops.Reshape: _Reshape,
    ops.Concat: _Concat,
    ops.Transpose: _Transpose,
}


def stage_for(node: Node, form: ops.Op | MaxPooler | None) -> Alone:
    if form is None or not set(node.top).isdisjoint(node.bottom):
        return Alone(node)
    return _BY_OPERATOR[type(form)](node) if isinstance(form, ops.Op) else _MaxPooling(node)
