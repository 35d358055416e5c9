"""A layer's `transform_param` and batch samplers, run in Caffe's order."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...errors import DataError, ModelError, ShapeError
from ...formats.caffemodel import read_mean
from ...proto.caffe_pb2 import BatchSampler, DistortionParameter, TransformationParameter
from ...runtime.compilation import jit
from ...runtime.device import Array
from .color import distort
from .geometry import NO_BOXES, Rect, draw_canvas, mirror, per_channel, project
from .noise import add_noise
from .resizing import rebase, resize
from .sampler import CropSampler


class Transformed(NamedTuple):
    """An image that is ready for a net, but for its mean and scale."""

    image: Array
    boxes: Array
    mean: Array
    """Broadcasts against `image`, and was cropped and mirrored with it."""
    scale: float

    def normalized(self, out: Array | None = None) -> Array:
        """(image - mean) * scale, with channels first."""
        planes = self.image.transpose(2, 0, 1)
        if out is None:
            out = np.empty(planes.shape, np.float32)
        is_mirrored = self.image.strides[1] < 0
        pixels = self.image[:, ::-1] if is_mirrored else self.image
        is_packed_bgr = pixels.dtype == np.uint8 and len(planes) == 3 and pixels.flags.c_contiguous
        if is_packed_bgr and self.mean.shape == (1, 1, 3) and out.shape == planes.shape:
            rows = pixels.reshape(len(pixels), -1)
            _normalize_bgr(rows, self.mean[0, 0], np.float32(self.scale), is_mirrored, out)
            return out
        out[...] = planes
        out -= self.mean.transpose(2, 0, 1)
        if self.scale != 1:
            out *= self.scale
        return out


@jit
def _normalize_bgr(rows: Array, mean: Array, scale: np.float32, mirrored: bool, out: Array) -> None:
    """The usual case in one pass, which a fixed number of channels lets use vectors."""
    blue, green, red = mean[0], mean[1], mean[2]
    width = out.shape[2]
    for y in range(len(rows)):
        row, first, second, third = rows[y], out[0, y], out[1, y], out[2, y]
        for x in range(width):
            to = np.uintp(width - 1 - x if mirrored else x)  # unsigned: no test for wrapping round
            first[to] = (np.float32(row[3 * x]) - blue) * scale
            second[to] = (np.float32(row[3 * x + 1]) - green) * scale
            third[to] = (np.float32(row[3 * x + 2]) - red) * scale


class Transformer:
    """`augment` is what AnnotatedData adds; `transform` is what every image layer does."""

    def __init__(
        self,
        param: TransformationParameter,
        samplers: Iterable[BatchSampler] = (),
        train: bool = True,
    ) -> None:
        _check(param)
        self._param, self._train = param, train
        self._sampler = CropSampler(samplers)
        self._given = {field.name for field, _ in param.ListFields()}
        self._emit = param.emit_constraint if "emit_constraint" in self._given else None
        self._crop = param.crop_size or param.crop_h, param.crop_size or param.crop_w
        self.mean: Array
        if "mean_file" in self._given:
            mean = np.asarray(read_mean(param.mean_file), np.float32)
            self.mean = mean.reshape(mean.shape[-3:]).transpose(1, 2, 0)
        else:
            self.mean = np.array([[list(param.mean_value) or [0]]], np.float32)
        self._fill: list[float] = self.mean.mean(axis=(0, 1)).tolist()

    def __call__(self, image: Array, boxes: Array, rng: np.random.Generator) -> Transformed:
        return self.transform(*self.augment(image, boxes, rng), rng)

    def augment(self, image: Array, boxes: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Distort, expand, and crop to a sampled window.

        The window is chosen first, so only the pixels that it shows are ever distorted or filled.
        """
        region = Rect.whole(image)
        if "expand_param" in self._given and (
            canvas := draw_canvas(image, self._param.expand_param, rng)
        ):
            region, boxes = canvas, project(boxes, canvas.window(image), self._emit)
        if window := self._sampler.pick(boxes, rng):
            region, boxes = region.part(window), project(boxes, window, self._emit)
        visible = region.visible(image)
        if "distort_param" in self._given and visible.size:
            visible = distort(_bytes(visible, "distort_param"), self._param.distort_param, rng)
        return region.surround(visible, self._fill), boxes

    def transform(self, image: Array, boxes: Array | None, rng: np.random.Generator) -> Transformed:
        """Resize, add noise, crop to the fixed size and mirror."""
        param, source = self._param, image
        boxes = NO_BOXES if boxes is None else boxes
        if "resize_param" in self._given:
            image, boxes = resize(image, boxes, param.resize_param, rng)
        if "noise_param" in self._given:
            image = add_noise(_bytes(image, "noise_param"), param.noise_param, rng)
        region = self._fixed_crop(image, rng)
        window, mean = region.window(image), self._mean_of(image, region)
        image = region.visible(image)
        if len(boxes):
            boxes = project(boxes, window, self._emit)
        if param.mirror and rng.random() < 0.5:
            (image, boxes), mean = mirror(image, boxes), mean[:, ::-1]
        if len(boxes):
            boxes = rebase(boxes, source, window, param.resize_param)
        return Transformed(image, boxes, mean, param.scale)

    def _fixed_crop(self, image: Array, rng: np.random.Generator) -> Rect:
        height, width = self._crop
        if not height:
            return Rect.whole(image)
        down, across = image.shape[0] - height, image.shape[1] - width
        if min(down, across) < 0:
            raise ShapeError(
                f"The image is {image.shape[0]} x {image.shape[1]}, which is too small for a crop "
                f"of {height} x {width}. Resize the images, or crop less."
            )
        if not self._train:
            return Rect(across // 2, down // 2, width, height)
        x, y = rng.random(2).tolist()
        return Rect(int(x * (across + 1)), int(y * (down + 1)), width, height)

    def _mean_of(self, image: Array, region: Rect) -> Array:
        if "mean_file" not in self._given:
            per_channel(self._fill, image.shape[2], "mean_value")
            return self.mean
        if self.mean.shape == image.shape:
            return region.visible(self.mean)
        if self.mean.shape == (region.height, region.width, image.shape[2]):
            return self.mean
        raise ShapeError(
            f"The mean in {self._param.mean_file} has the height, width and channels "
            f"{self.mean.shape}, but the image has {image.shape}."
        )


def _bytes(image: Array, field: str) -> Array:
    if image.dtype != np.uint8:
        raise DataError(f"{field} needs 8-bit images, but this one holds {image.dtype}.")
    return image


def _check(param: TransformationParameter) -> None:
    if param.HasField("mean_file") and param.mean_value:
        raise ModelError("Give mean_file or mean_value, not both.")
    if param.force_color and param.force_gray:
        raise ModelError("Give force_color or force_gray, not both.")
    if not param.crop_size and bool(param.crop_h) != bool(param.crop_w):
        raise ModelError("Give crop_h and crop_w together.")
    if not 1 <= (ratio := param.expand_param.max_expand_ratio) < math.inf:
        raise ModelError(f"max_expand_ratio must be at least 1, not {ratio:g}.")
    _check_distortion(param.distort_param)


def _check_distortion(param: DistortionParameter) -> None:
    for name in ("brightness", "hue"):
        delta = getattr(param, f"{name}_delta")
        if getattr(param, f"{name}_prob") > 0 and not 0 <= delta < math.inf:
            raise ModelError(f"{name}_delta must be 0 or more, not {delta:g}.")
    for name in ("contrast", "saturation"):
        lower, upper = getattr(param, f"{name}_lower"), getattr(param, f"{name}_upper")
        if getattr(param, f"{name}_prob") > 0 and not 0 <= lower <= upper < math.inf:
            raise ModelError(
                f"Expected 0 <= {name}_lower <= {name}_upper, but found {lower:g} and {upper:g}."
            )
