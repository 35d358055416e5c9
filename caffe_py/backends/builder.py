"""What lowering needs of any device: new buffers, and copies between layouts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

from ..runtime.device import Array, Shape
from .buffers import Buffer, Pointer
from .views import View, row_major


def image_shape(shape: Shape) -> Shape:
    """Any shape as (N, C, H, W)."""
    return shape if len(shape) == 4 else (*(*shape, 1, 1)[:2], math.prod(shape[2:]), 1)


class Builder(ABC):
    """Collects the steps of a program."""

    def __init__(self) -> None:
        self.externals: list[Buffer] = []
        self.label = ""
        self.fetch_rows: Callable[[], Array | None] = lambda: None
        """Set by a step whose number of rows is known only after it has run."""

    @abstractmethod
    def image(self, shape: Shape) -> View:
        """A new image whose channels are last."""

    @abstractmethod
    def copy(self, source: View, target: View) -> View:
        """Copy between two views of one shape, touching nothing outside them. Returns `target`."""

    def external(self) -> Buffer:
        """A buffer that is given to the program's `run`, in the order of these calls."""
        self.externals.append(Buffer(is_external=True))
        return self.externals[-1]

    def reshape(self, view: View, shape: Shape) -> View:
        reshaped = view.reshaped(shape)
        if reshaped is None:
            reshaped = row_major(shape, self.copy(view, row_major(view.shape)).at.buffer)
        return reshaped

    def contiguous(self, x: View) -> Pointer:
        """All values in Caffe's order."""
        flat = self.reshape(x, (x.count,))
        return (flat if flat.strides == (1,) else self.copy(flat, row_major(flat.shape))).at

    def with_channels_last(self, image: View) -> View:
        return image if image.has_channels_last else self.copy(image, self.image(image.shape))

    def with_even_pixels(self, image: View) -> View:
        """The image in a layout that has a `pixel_step`."""
        return image if image.pixel_step else self.copy(image, self.image(image.shape))

    def pixels(self, x: View) -> tuple[Pointer, int]:
        """Where the channels of each pixel start, and the step to the next."""
        image = self.with_even_pixels(self.reshape(x, image_shape(x.shape)))
        return image.at, image.pixel_step or 0

    def along(self, x: View, axis: int, map_rows: Callable[[View], Pointer]) -> View:
        """`map_rows` gets `axis` as contiguous rows, and returns a buffer of rows without gaps."""
        order = [other for other in range(len(x.shape)) if other != axis] + [axis]
        moved, size = x.transposed(order), x.shape[axis]
        rows = self.reshape(moved, (x.count // size, size))
        if rows.strides[1] != 1:
            rows = self.copy(rows, row_major(rows.shape))
        y = row_major(moved.shape, map_rows(rows).buffer)
        return y.transposed([order.index(i) for i in range(len(order))])
