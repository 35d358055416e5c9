"""SSD's augmentation as plain functions, and `Transformer`, which runs them in Caffe's order.

An image is (height, width, channels) in BGR. Boxes are float32 (N, 4 or more): xmin, ymin, xmax
and ymax as fractions of the image, then any columns of your own, which are carried along. No
function changes its arguments, and all randomness comes from the generator passed in.
"""

from .color import distort
from .geometry import crop, expand, mirror, project
from .noise import add_noise
from .resizing import resize
from .sampler import CropSampler
from .transformer import Transformed, Transformer

__all__ = [
    "CropSampler",
    "Transformed",
    "Transformer",
    "add_noise",
    "crop",
    "distort",
    "expand",
    "mirror",
    "project",
    "resize",
]
