"""A queue of kernel calls on blobs."""

from collections.abc import Iterable

from ...backends.cpu.calls import Queue
from ...blob import Blob
from ...runtime import pixels
from ...runtime.device import Array
from ...runtime.memory import Memory


class BlobQueue(Queue):
    """Gives blobs' arrays. Where that puts an image in Caffe's order, the calls run first."""

    def __init__(self) -> None:
        super().__init__()
        self._stale: set[Memory] = set()

    def flush(self) -> None:
        self._stale.clear()
        super().flush()

    def values(self, blob: Blob) -> Array:
        self._before_reading(blob, blob.data_memory)
        return blob.strided_array

    def gradient(self, blob: Blob) -> Array:
        self._before_reading(blob, blob.diff_memory)
        return blob.strided_grad

    def new_values(self, blob: Blob, channels_last: bool = True) -> Array:
        self._before_replacing(blob, blob.data_memory, channels_last)
        return blob.new_array(channels_last)

    def new_gradient(self, blob: Blob, channels_last: bool = True) -> Array:
        self._before_replacing(blob, blob.diff_memory, channels_last)
        return blob.new_grad(channels_last)

    def use_parameters(self, blobs: Iterable[Blob], updates_afterwards: bool) -> None:
        """Layers may share running averages."""
        memories = {blob.data_memory for blob in blobs}
        if updates_afterwards:
            self._stale |= memories
        elif self._stale & memories:
            self.flush()

    def _before_reading(self, blob: Blob, memory: Memory) -> None:
        if memory.image_shape not in (None, blob.shape):
            self.flush()

    def _before_replacing(self, blob: Blob, memory: Memory, channels_last: bool) -> None:
        if memory.image_shape and not (channels_last and pixels.suits(blob.shape, blob.dtype)):
            self.flush()
