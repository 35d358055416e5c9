"""Classifies whole images."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.device import Array
from ..runtime.files import StrPath
from . import io
from .preprocessing_net import PreprocessingNet
from .resampling import Size, resize_image


class Classifier(PreprocessingNet):
    """Resizes images to `image_dims`, by default the input's size, and crops the input from them.

    The other options are `caffe.io.Transformer`'s.
    """

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        image_dims: Size | None = None,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.crop_dims = np.array(self.blobs[self.inputs[0]].shape[2:])
        self.image_dims = self.crop_dims if image_dims is None else image_dims

    def predict(self, inputs: Iterable[Array], oversample: bool = True) -> Array:
        """Scores, (N, classes), for (H, W, K) images: the mean of ten crops', or the centre's."""
        smooth = self.transformer.anti_aliasing
        images = [resize_image(image, self.image_dims, anti_aliasing=smooth) for image in inputs]
        if not oversample:
            return self._scores(io.center_crop(image, self.crop_dims) for image in images)
        scores = self._scores(io.oversample(images, self.crop_dims))
        mean: Array = scores.reshape(len(images), 10, -1).mean(axis=1)
        return mean
