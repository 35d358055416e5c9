"""SSD's default boxes, and the shapes of the predictions that go with them."""

import math

import numpy as np

from ..errors import ShapeError
from ..runtime.device import Array, Shape


def lay_out_priors(
    sizes: Array, offsets: Array, cells: Shape, step: tuple[float, float], image: Shape
) -> Array:
    """Corners (H, W, K, 4) as fractions of the image. Centres round to float32, as in Caffe.

    `sizes` and `offsets` are (K, 2), as (x, y). The other pairs are (down, across).
    """
    corners = np.zeros((2, max(cells), len(sizes), 4), np.float32)
    index = np.arange(max(cells), dtype=np.float32)[:, None]
    for axis, (pace, extent) in enumerate(zip(step[::-1], image[::-1], strict=True)):
        centre = (index + offsets[:, axis]) * np.float32(pace)
        reach = sizes[:, axis, None] * np.array([-0.5, 0.5])
        corners[axis, :, :, axis::2] = (centre[:, :, None] + reach) / extent
    across, down = corners[0, : cells[1]], corners[1, : cells[0]]
    boxes: Array = down[:, None] + across
    return boxes


def count_priors(priors: Shape, needs_variances: bool = True) -> int:
    """How many boxes PriorBox's (1, 2, 4·P) holds."""
    images, channels, length, *rest = (*priors, 1, 1, 1)
    has_boxes = length and length % 4 == 0 and math.prod(rest) == 1
    if images < 1 or channels < 1 + needs_variances or not has_boxes:
        raise ShapeError(
            f"The third bottom should be priors of shape (1, 2, 4·count), but is {priors}. "
            "PriorBox tops are joined on axis 2."
        )
    return length // 4


def check_predictions(shape: Shape, role: str, images: int, priors: int, each: int) -> None:
    """`shape` must hold `each` values for each prior of each image."""
    if shape[:1] != (images,):
        raise ShapeError(f"Expected {role} for {images} images, but found the shape {shape}.")
    if math.prod(shape) != images * priors * each:
        found = math.prod(shape) // max(images, 1)
        raise ShapeError(
            f"{priors:,} priors need {priors * each:,} {role} an image ({each} each), "
            f"but the shape {shape} has {found:,}. {_likely_cause(role, found, priors, each)}"
        )


def _likely_cause(role: str, found: int, priors: int, each: int) -> str:
    if role == "scores" and found % priors == 0:
        return f"That fits num_classes: {found // priors}, which counts the background too."
    if found == 2 * priors * each:
        return (
            "That is twice as many, as in TextBoxes' files: that fork's PriorBox gives every prior "
            "a copy half a cell lower, and caffe-py runs SSD's."
        )
    forks = (
        " If the file is FaceBoxes', its PriorBox packs more priors into a cell than SSD's does, "
        "and caffe-py runs SSD's."
    )
    return (
        "Check each PriorBox's sizes, aspect_ratio and flip against its convolutions' num_output, "
        f"and share_location.{forks if found > priors * each else ''}"
    )
