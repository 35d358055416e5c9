"""Photometric distortion: brightness, contrast, saturation, hue and channel order."""

import numpy as np

from ...images import Image, opencv, with_channels
from ...proto.caffe_pb2 import DistortionParameter
from ...runtime.compilation import jit
from ...runtime.device import Array

_LEVELS = np.arange(256, dtype=np.uint8)
_HUE, _SATURATION = 0, 1


def distort(image: Image, param: DistortionParameter, rng: np.random.Generator) -> Image:
    """Brightness, then contrast before or after saturation and hue, then the channel order.

    Each step happens with its own probability and saturates to uint8. A grey image has only
    brightness and contrast.
    """
    draws = iter(rng.random(10).tolist())

    def amount(probability: float, low: float, high: float) -> float | None:
        chance, share = next(draws), next(draws)
        return low + share * (high - low) if chance < probability else None

    brightness = amount(param.brightness_prob, -param.brightness_delta, param.brightness_delta)
    contrast = amount(param.contrast_prob, param.contrast_lower, param.contrast_upper)
    saturation = amount(param.saturation_prob, param.saturation_lower, param.saturation_upper)
    hue = amount(param.hue_prob, -param.hue_delta, param.hue_delta)
    contrast_first, shuffle = next(draws) < 0.5, next(draws) < param.random_order_prob
    if image.shape[2] != 3:
        saturation, hue, shuffle = None, None, False
    if saturation is None and hue is None:
        contrast_first = True  # the same result, in one pass

    image = _adjust_levels(image, brightness, contrast if contrast_first else None)
    if saturation is not None:
        image = _adjust_hsv(image, _SATURATION, _rescaled(_LEVELS, saturation, 0.0))
    if hue is not None:
        # A hue below 0 stops there instead of wrapping round, as in im_transforms.cpp.
        image = _adjust_hsv(image, _HUE, _rescaled(_LEVELS, 1.0, hue))
    if not contrast_first:
        image = _adjust_levels(image, None, contrast)
    return image.take(rng.permutation(3), axis=2) if shuffle else image


def _adjust_levels(image: Image, shift: float | None, gain: float | None) -> Image:
    table = _LEVELS if shift is None else _rescaled(_LEVELS, 1.0, shift)
    table = table if gain is None else _rescaled(table, gain, 0.0)
    return image if table is _LEVELS else with_channels(opencv().LUT(image, table))


def _adjust_hsv(image: Image, channel: int, table: Array) -> Image:
    cv2 = opencv()
    hsv: Image = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
    _look_up(hsv.reshape(-1, 3), channel, table)
    return with_channels(cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR))


@jit
def _rescaled(table: Array, gain: float, shift: float) -> Array:
    result = np.empty_like(table)
    for level in range(len(table)):
        result[level] = min(255.0, max(0.0, np.rint(table[level] * gain + shift)))
    return result


@jit
def _look_up(pixels: Array, channel: int, table: Array) -> None:
    for pixel in range(len(pixels)):
        pixels[pixel, channel] = table[pixels[pixel, channel]]
