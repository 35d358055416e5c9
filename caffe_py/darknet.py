"""Running Darknet's YOLOv2 models: loading, letterboxing, and decoding to boxes."""

import numpy as np

from .errors import DataError, ModelError, ShapeError
from .formats.darknet import read_darknet
from .maths import boxes
from .maths.region import decoder_of
from .maths.suppression import nms
from .net import Net
from .runtime.device import Array, Shape
from .runtime.files import StrPath


def load_darknet(cfg: StrPath, weights: StrPath) -> Net:
    """A TEST net whose input, "data", is RGB from 0 to 1."""
    model = read_darknet(cfg, weights)
    net = Net(model.definition)
    for name, arrays in model.weights.items():
        for blob, array in zip(net.params[name], arrays, strict=True):
            blob.load(array)
    return net


def detect(net: Net, image: Array, threshold: float = 0.5, nms_threshold: float = 0.45) -> Array:
    """Letterbox an RGB image, run the net, and return the rows of `decode`."""
    data = net.blobs[net.inputs[0]]
    boxed = letterbox(image, data.height, data.width)
    if len(boxed) != data.channels:
        raise ShapeError(f"The net takes {data.channels} channel(s), but found {image.shape}.")
    data.reshape(1, *boxed.shape)
    data.load(boxed)
    net.forward()
    return decode(net, image.shape[:2], threshold, nms_threshold)


def letterbox(image: Array, height: int, width: int) -> Array:
    """Fit an image (h, w, C) into the middle of a grey (C, height, width), as Darknet does.

    Unsigned integers are scaled to run from 0 to 1. Floats are taken to be so already.
    """
    if image.ndim not in (2, 3) or image.size == 0:
        raise ShapeError(f"Expected an image (height, width, channels), but found {image.shape}.")
    if image.dtype not in (np.uint8, np.uint16) and image.dtype.kind != "f":
        raise DataError(f"Expected an image of uint8, uint16 or floats, but found {image.dtype}.")
    rows, columns = _fitted_size(image.shape[:2], (height, width))
    planes = _resample(_resample(np.atleast_3d(image).transpose(2, 0, 1), rows, 1), columns, 2)
    if image.dtype.kind == "u":
        planes /= np.iinfo(image.dtype).max
    boxed = np.full((len(planes), height, width), 0.5, np.float32)
    top, left = (height - rows) // 2, (width - columns) // 2
    boxed[:, top : top + rows, left : left + columns] = planes
    return boxed


def decode(
    net: Net,
    image_size: Shape | None = None,
    threshold: float = 0.5,
    nms_threshold: float = 0.45,
    *,
    image: int = 0,
    tree_threshold: float = 0.5,
) -> Array:
    """The detections of the last forward pass in one image of the batch, best first.

    A row is (class, score, centre x, centre y, width, height), in shares of the net's input, or
    of the image of `image_size` (height, width) that was letterboxed into it. NMS is per class.
    """
    for node in reversed(net.nodes):
        if decoder := decoder_of(node.layer):
            break
    else:
        raise ModelError(f"{net.definition.source} has no Region layer to take boxes from.")
    if node.layer.is_loss and len(node.top) < 2:
        raise ModelError(f"{node.declaration}: Give it a second top, for its activations.")
    activated = node.top[-1].host_array()
    if not 0 <= image < len(activated):
        raise DataError(f"There is no image {image} in a batch of {len(activated)}.")
    found, scores = decoder.candidates(activated[image], threshold, tree_threshold)
    if image_size is not None:
        found = _unletterbox(found, image_size, net.blobs[net.inputs[0]].shape[2:])
    return _best_of_each_class(found, scores, threshold, nms_threshold)


def _best_of_each_class(found: Array, scores: Array, threshold: float, overlap: float) -> Array:
    slots, labels = np.nonzero(scores > threshold)
    rows = np.column_stack([labels.astype(scores.dtype), scores[slots, labels], found[slots]])
    rows = rows[np.argsort(-rows[:, 1], kind="stable")]
    survives = np.zeros(len(rows), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(rows[:, 0] == label)
        survives[members[nms(boxes.to_corners(rows[members, 2:]), overlap)]] = True
    return rows[survives]


def _fitted_size(size: Shape, frame: Shape) -> tuple[int, int]:
    (height, width), (frame_height, frame_width) = size, frame
    if min(height, width) < 1:
        raise ShapeError(f"An image cannot have the size {tuple(size)}.")
    if frame_width * height < frame_height * width:
        return max(height * frame_width // width, 1), frame_width
    return frame_height, max(width * frame_height // height, 1)


def _unletterbox(found: Array, size: Shape, frame: Shape) -> Array:
    share = (np.array(_fitted_size(size, frame)) / frame)[::-1].astype(found.dtype)
    return boxes.join((found[:, :2] - (1 - share) / 2) / share, found[:, 2:] / share)


def _resample(planes: Array, size: int, axis: int) -> Array:
    """Linear interpolation along `axis`, with the first and last samples on the ends."""
    last = planes.shape[axis] - 1
    positions = np.linspace(0, last, size)
    low = positions.astype(np.intp)
    weights = np.float32(positions - low).reshape(-1, *[1] * (planes.ndim - 1 - axis))
    near, far = (planes.take(i, axis).astype(np.float32) for i in (low, np.minimum(low + 1, last)))
    resampled: Array = near + weights * (far - near)
    return resampled
