"""What Classifier and Detector share."""

from collections.abc import Iterable, Sequence

from numpy.typing import ArrayLike

from ..errors import ModelError
from ..net import Net
from ..runtime.device import Array
from ..runtime.files import StrPath
from .transformer import Transformer


class PreprocessingNet(Net):
    """A TEST net with a `transformer` for its input."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        mean: ArrayLike | None,
        input_scale: float | None,
        raw_scale: float | None,
        channel_swap: Sequence[int] | None,
    ) -> None:
        super().__init__(model_file, weights=pretrained_file)
        if not self.inputs:
            raise ModelError(f"{model_file} has no input. Use the model's deploy prototxt.")
        name = self.inputs[0]
        self.transformer = Transformer({name: self.blobs[name].shape})
        self.transformer.set_transpose(name, (2, 0, 1))
        if mean is not None:
            self.transformer.set_mean(name, mean)
        if input_scale is not None:
            self.transformer.set_input_scale(name, input_scale)
        if raw_scale is not None:
            self.transformer.set_raw_scale(name, raw_scale)
        if channel_swap is not None:
            self.transformer.set_channel_swap(name, channel_swap)

    def _scores(self, images: Iterable[Array]) -> Array:
        """The first output for each (H, W, K) image."""
        name = self.inputs[0]
        batch = [self.transformer.preprocess(name, image) for image in images]
        return self.forward_all(None, **{name: batch})[self.outputs[0]]
