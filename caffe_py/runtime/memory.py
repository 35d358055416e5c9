"""Flat storage with a host copy and a device copy, moved only when the other side asks.

A layer may also leave an image with its channels last, which is put in order on the same terms.
"""

import enum
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from .. import limits
from .device import CPU, Array, Device, Shape
from .pixels import Room, transfer


class Access(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    LEND = enum.auto()
    """A user gets a view, and may read or write through it at any later time."""
    RESHAPE = enum.auto()
    """A blob that uses the memory is about to change its shape."""


class Observer(Protocol):
    def before(self, access: Access, memory: "Memory") -> None: ...


class Memory:
    """What a blob's data or diff is stored in. Blobs that share storage hold the same object."""

    def __init__(self, size: int, dtype: DTypeLike) -> None:
        self.size = size
        self.dtype = np.dtype(dtype)
        self.initializer: Callable[[], Array] | None = None
        """Gives the first contents when they are first needed. Without one they are zeros."""
        self._observers: list[weakref.ref[Observer]] = []
        self._forget_contents()

    def _forget_contents(self) -> None:
        self._host: Array | None = None
        self._remote: Any = None
        self._remote_device = CPU
        self._room = Room()
        self._pixels: Array | None = None
        """Only while it is current."""
        self._host_is_current = True
        self._remote_is_current = False
        self._loan: Callable[[], Array | None] = lambda: None

    def observe(self, observer: Observer) -> None:
        """Tell `observer` of each access beforehand, for as long as it lives."""
        others = [ref for ref in self._observers if ref() not in (None, observer)]
        self._observers = [*others, weakref.ref(observer)]

    def reserve(self, size: int) -> None:
        """Make room for a new shape of `size` values. As in Caffe, growing loses the contents."""
        self._announce(Access.RESHAPE)
        if size > self.size:
            self._announce(Access.WRITE)
            self.size, self.initializer = size, None
            self._forget_contents()

    def read(self, device: Device) -> Array:
        self._announce(Access.READ)
        return self.peek(device)

    def write(self, device: Device) -> Array:
        self._announce(Access.WRITE)
        return self._claim(device)

    def overwrite(self, device: Device) -> Array:
        """As `write`, for a caller that needs none of the present values, so none are uploaded."""
        self._announce(Access.WRITE)
        if device is self._remote_device:
            self._remote_is_current = device.is_gpu
        return self._claim(device)

    def _claim(self, device: Device) -> Array:
        array = self.peek(device)
        self._host_is_current, self._remote_is_current = not device.is_gpu, device.is_gpu
        self._pixels = None
        return array

    @property
    def image_shape(self) -> Shape | None:
        """If an image with its channels last holds the contents."""
        return None if self._pixels is None else self._pixels.shape

    def read_pixels(self, shape: Shape) -> Array | None:
        """The image of this shape that `write_pixels` gave, if that still holds the contents."""
        self._announce(Access.READ)
        return self._pixels if self.image_shape == shape else None

    def write_pixels(self, shape: Shape) -> Array:
        """An image whose channels are last, to be filled whole. No view may be lent."""
        self._announce(Access.WRITE)
        self._pixels = self._room.image(shape)
        self._host_is_current = self._remote_is_current = False
        return self._pixels

    def exchange_room(self, room: Room) -> Room:
        """Hand over the present image's storage, so that the next image does not overwrite it."""
        self._room, room = room, self._room
        return room

    def lend(self) -> Array:
        """A host view for a user. `is_lent` holds while it, or any view of it, is alive."""
        self._announce(Access.LEND)
        host = self.peek()
        self._remote_is_current, self._pixels = False, None
        loan = self._loan()
        if loan is None:
            # Behind a memoryview, the loan is the base of every view made from it.
            loan = np.frombuffer(host.data, self.dtype)
            self._loan = weakref.ref(loan)
        return loan

    @property
    def is_lent(self) -> bool:
        return self._loan() is not None

    def refresh_views(self) -> None:
        """Let users' views show what the device has written."""
        if not self._host_is_current and self.is_lent:
            self.peek()

    def peek(self, device: Device = CPU) -> Array:
        """The values on `device`, without telling the observers."""
        if device.is_gpu:
            if device is not self._remote_device or not self._remote_is_current:
                self._upload(device)
            remote: Array = self._remote
            return remote
        if self._host is None:
            limits.require_memory(self.size * self.dtype.itemsize)
            host = np.zeros(self.size, self.dtype)
            if self.initializer is not None and self._host_is_current:
                host[:] = self.initializer().ravel()
            self._host = host  # only now, in case the initializer is interrupted
        if not self._host_is_current:
            self._fetch(self._host)
        return self._host

    def _fetch(self, host: Array) -> None:
        if self._pixels is None:
            self._remote.get(out=host)
            self._note_copy()
        else:
            transfer(self._pixels, host[: self._pixels.size].reshape(self._pixels.shape))
            self._host_is_current = True

    def adopt(self, contents: Array) -> None:
        """Take a flat host array as the storage, without telling the observers."""
        self._forget_contents()
        self._host, self.size = contents, contents.size

    @contextmanager
    def standing_in(self, contents: Array) -> Iterator[None]:
        """Hold `contents` for a while, unobserved, and then be as before."""
        saved = vars(self).copy()
        try:
            self.adopt(contents)
            self._observers = []
            yield
        finally:
            vars(self).update(saved)

    def _upload(self, device: Device) -> None:
        if all(each is None for each in (self._host, self._remote, self._pixels, self.initializer)):
            self._remote = device.xp.zeros(self.size, self.dtype)
        elif device is self._remote_device:
            self._remote.set(self.peek())
        else:
            self._remote = device.xp.asarray(self.peek())
        self._remote_device = device
        self._note_copy()

    def _note_copy(self) -> None:
        """Both sides agree now, but a user who holds a view may yet write, and then drop it."""
        self._host_is_current, self._remote_is_current = True, not self.is_lent

    def _announce(self, access: Access) -> None:
        for ref in self._observers:
            if (observer := ref()) is not None:
                observer.before(access, self)
