"""The filters of `noise_param`."""

from collections.abc import Callable

import numpy as np

from ...errors import ModelError
from ...images import Image, decode_image, opencv, with_channels
from ...proto.caffe_pb2 import NoiseParameter, SaltPepperParameter
from ...runtime.device import Array
from .geometry import per_channel


def add_noise(image: Image, param: NoiseParameter, rng: np.random.Generator) -> Array:
    """Apply every filter that is switched on, in Caffe's order. As there, `prob` is not read.

    The result is uint8, except that `convert_to_lab` gives float32 with L from 0 to 100.
    """
    cv2, colour = opencv(), image.shape[2] == 3
    if not colour and (param.convert_to_hsv or param.convert_to_lab):
        raise ModelError("convert_to_hsv and convert_to_lab need colour. Set force_color: true.")
    filters: list[tuple[bool, Callable[[Array], Array]]] = [
        (param.decolorize and colour, _decolorize),
        (param.gauss_blur, lambda x: cv2.GaussianBlur(x, (7, 7), 1.5)),
        (param.hist_eq, lambda x: _on_luma(x, cv2.equalizeHist)),
        (param.clahe, lambda x: _on_luma(x, cv2.createCLAHE(clipLimit=4).apply)),
        (param.jpeg > 0, lambda x: _compress(x, int(min(param.jpeg, 100)))),
        (param.erode, lambda x: cv2.erode(x, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3)))),
        (param.posterize, lambda x: x // 64 * 64 + 32),
        (param.inverse, np.invert),
        (param.saltpepper, lambda x: _sprinkle(x, param.saltpepper_param, rng)),
        (param.convert_to_hsv, lambda x: cv2.cvtColor(x, cv2.COLOR_BGR2HSV)),
        (param.convert_to_lab, lambda x: cv2.cvtColor(x / np.float32(255), cv2.COLOR_BGR2Lab)),
    ]
    for wanted, apply in filters:
        if wanted:
            image = with_channels(apply(image))
    return image


def _decolorize(image: Image) -> Image:
    cv2 = opencv()
    return with_channels(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)).repeat(3, axis=2)


def _on_luma(image: Image, change: Callable[[Array], Array]) -> Array:
    if image.shape[2] == 1:
        return change(image)
    cv2 = opencv()
    planes = cv2.cvtColor(image, cv2.COLOR_BGR2YCrCb)
    planes[:, :, 0] = change(planes[:, :, 0])
    return with_channels(cv2.cvtColor(planes, cv2.COLOR_YCrCb2BGR))


def _compress(image: Image, quality: int) -> Image:
    cv2 = opencv()
    _, content = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return decode_image(bytes(content), None)


def _sprinkle(image: Image, param: SaltPepperParameter, rng: np.random.Generator) -> Image:
    if not 0 <= param.fraction <= 1:
        raise ModelError(f"saltpepper_param's fraction must be in [0, 1], not {param.fraction:g}.")
    height, width, channels = image.shape
    count = int(np.float32(param.fraction) * width * height)
    colour = np.clip(per_channel(param.value, channels, "saltpepper_param's value"), 0, 255)
    image = image.copy()
    image[rng.integers(height, size=count), rng.integers(width, size=count)] = colour
    return image
