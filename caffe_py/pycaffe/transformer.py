"""pycaffe's preprocessing, from an image to an input blob and back."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ShapeError, did_you_mean
from ..net.index import UnknownNameError
from ..runtime.device import Array
from .resampling import resize_image


class Transformer:
    """Prepares images for the inputs whose (N, K, H, W) shapes it is given.

    The steps, each only if it is set: resize, transpose, swap channels, then
    `(image * raw_scale - mean) * input_scale`.
    """

    def __init__(self, inputs: Mapping[str, Sequence[int]], anti_aliasing: bool = False) -> None:
        self.inputs = inputs
        self.anti_aliasing = anti_aliasing
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, Array] = {}
        self.input_scale: dict[str, float] = {}

    def preprocess(self, in_: str, data: Array) -> Array:
        """An (H', W', K) image as float32 (K, H, W). `data` is left as it is."""
        size = self._shape(in_)[2:]
        image = np.array(data, np.float32)
        if size and image.shape[:2] != size:
            image = resize_image(image, size, anti_aliasing=self.anti_aliasing)
        if in_ in self.transpose:
            image = image.transpose(self.transpose[in_])
        if in_ in self.channel_swap:
            image = image[list(self.channel_swap[in_])]
        image *= self.raw_scale.get(in_, 1)
        image -= self.mean.get(in_, 0)
        image *= self.input_scale.get(in_, 1)
        return image

    def deprocess(self, in_: str, data: Array) -> Array:
        """Undo all of `preprocess` but the resizing. Axes of length 1 are dropped."""
        axes = len(self._shape(in_)) - 1
        image = np.array(data, np.result_type(data, np.float32), ndmin=axes)
        image = image.squeeze(tuple(range(image.ndim - axes)))
        image /= self.input_scale.get(in_, 1)
        image += self.mean.get(in_, 0)
        image /= self.raw_scale.get(in_, 1)
        if in_ in self.channel_swap:
            image = image[np.argsort(self.channel_swap[in_])]
        if in_ in self.transpose:
            image = image.transpose(np.argsort(self.transpose[in_]))
        return image.squeeze()

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """Reorder the axes: (2, 0, 1) puts the channels first."""
        _check_length("axes", len(self._shape(in_)) - 1, order)
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """Reorder the first axis after transposing: (2, 1, 0) turns RGB into BGR."""
        _check_length("channels", self._shape(in_)[1], order)
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        """The factor before the mean is subtracted: 255 for most nets, after `load_image`."""
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_input_scale(self, in_: str, scale: float) -> None:
        """The factor after the mean is subtracted."""
        self._shape(in_)
        self.input_scale[in_] = scale

    def set_mean(self, in_: str, mean: ArrayLike) -> None:
        """A value for each channel, or a (K, H, W) or (H, W) image, which is resized to fit."""
        shape = self._shape(in_)[1:]
        given = np.asarray(mean)
        values = given[:, None, None] if given.ndim == 1 else np.array(given, ndmin=3)
        channels = (shape[0],) if given.ndim == 1 else (1, shape[0])
        if given.ndim not in (1, 2, 3) or len(values) not in channels:
            raise ShapeError(f'A mean of shape {given.shape} does not fit "{in_}", {shape}.')
        if given.ndim > 1 and values.shape[1:] != shape[1:]:
            image = values.transpose(1, 2, 0)
            image = resize_image(image, shape[1:], anti_aliasing=self.anti_aliasing)
            values = image.transpose(2, 0, 1)
        self.mean[in_] = values

    def _shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            hint = did_you_mean(name, self.inputs)
            raise UnknownNameError(f'"{name}" is not one of the inputs {list(self.inputs)}.{hint}')
        return tuple(self.inputs[name])


def _check_length(what: str, expected: int, order: Sequence[int]) -> None:
    if len(order) != expected:
        raise ShapeError(f"Expected an order of {expected} {what}, but found {tuple(order)}.")
