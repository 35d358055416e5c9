"""Classifies windows of images, as R-CNN does."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError
from ..runtime.device import Array
from ..runtime.extras import require
from ..runtime.files import StrPath
from .io import load_image
from .preprocessing_net import PreprocessingNet
from .resampling import resize_image


class Detector(PreprocessingNet):
    """Warps each window to the input's size, with `context_pad` pixels of its surroundings.

    A window is ymin, xmin, ymax, xmax. The other options are `caffe.io.Transformer`'s.
    """

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        """Set the context, and `crop_mean`: what becomes zero in preprocessing."""
        name = self.inputs[0]
        channels, height, width = self.blobs[name].shape[1:]
        if context_pad and 2 * context_pad >= min(height, width):
            raise DataError(f"A context_pad of {context_pad} fills the {height} x {width} input.")
        self.context_pad = context_pad
        self.crop_dims = np.array([height, width, channels])
        blank = np.zeros((channels, height, width), np.float32)
        self.crop_mean = self.transformer.deprocess(name, blank).reshape(self.crop_dims)

    def detect_windows(
        self, images_windows: Iterable[tuple[StrPath, Iterable[ArrayLike]]]
    ) -> list[dict[str, Any]]:
        """A `filename`, `window` and `prediction` for each window of each (file, windows) pair."""
        detections: list[dict[str, Any]] = []
        for filename, given in images_windows:
            if windows := list(given):
                image = load_image(filename)
                scores = self._scores(self.crop(image, window) for window in windows)
                detections += (
                    {"window": window, "prediction": prediction, "filename": filename}
                    for window, prediction in zip(windows, scores, strict=True)
                )
        return detections

    def detect_selective_search(self, image_fnames: Iterable[StrPath]) -> list[dict[str, Any]]:
        """As `detect_windows`, with the windows that the MATLAB selective search proposes."""
        search = require("selective_search_ijcv_with_python", "Selective search")
        paths = [str(Path(name).absolute()) for name in image_fnames]
        windows = search.get_windows(paths, cmd="selective_search_rcnn")
        return self.detect_windows(zip(paths, windows, strict=True))

    def crop(self, im: Array, window: ArrayLike) -> Array:
        """The window; with context, at the input's size, and `crop_mean` outside the image."""
        corners = np.reshape(window, (2, 2))
        if not self.context_pad:
            return im[_region(*corners)]
        size = self.crop_dims[:2]
        half = (corners[1] - corners[0] + 1) / 2
        reach = half * (size / (size - 2 * self.context_pad))
        first, last = np.round([corners[0] + half - reach, corners[0] + half + reach])
        zoom = size / (last - first + 1)
        start = np.round(np.maximum(-first, 0) * zoom)
        first, last = np.clip([first, last], 0, im.shape[:2])
        stop = np.minimum(start + np.round((last - first + 1) * zoom), size)
        canvas = self.crop_mean.copy()
        canvas[_region(start, stop)] = resize_image(
            im[_region(first, last)], stop - start, anti_aliasing=self.transformer.anti_aliasing
        )
        return canvas


def _region(start: Array, stop: Array) -> tuple[slice, ...]:
    return tuple(slice(int(a), int(b)) for a, b in zip(start, stop, strict=True))
