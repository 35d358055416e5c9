"""The models that are ported, and the images that they are fed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import caffe_py
from caffe_py import demo

RESIDUAL = Path(__file__).with_name("residual.prototxt")


@dataclass(frozen=True)
class Subject:
    name: str
    deploy: Path
    weights: Path
    picture: Callable
    """picture(rng) is a preprocessed image of shape (C, H, W)."""

    def image(self, rng):
        """A batch of one. One in three lies between blank bars, of its darkest value or zero."""
        image = np.array(self.picture(rng), np.float32, order="C")
        if rng.random() < 1 / 3:
            lines = image.swapaxes(1, rng.choice([1, 2]))
            bar = max(1, int(lines.shape[1] * rng.uniform(0.08, 0.25)))
            lines[:, :bar] = lines[:, -bar:] = rng.choice([image.min(), 0])
        return image[np.newaxis]


def given(deploy, weights, pictures):
    """`pictures` is an .npy of preprocessed images, (N, C, H, W). They set the input's size."""
    deploy, weights = Path(deploy).resolve(), Path(weights).resolve()
    return Subject(deploy.parent.name, deploy, weights, partial(_varied, np.load(pictures)))


def own(folder):
    """The demo's trained SSD, and a seeded net whose weights are written to `folder`."""
    weights = folder.resolve() / "residual.caffemodel"
    _seeded_residual().save(weights)
    return [
        Subject("shapes", demo.DEPLOY, demo.WEIGHTS, partial(_shapes, 128)),
        Subject("residual", RESIDUAL, weights, partial(_shapes, 48)),
    ]


def _varied(pictures, rng):
    """One of the pictures, cropped, perhaps mirrored, and with less contrast."""
    picture = pictures[rng.integers(len(pictures))].transpose(1, 2, 0)
    size = np.array(picture.shape[:2])
    height, width = (size * rng.uniform(0.65, 1, 2)).astype(int)
    top, left = rng.integers(size - (height, width) + 1)
    crop = picture[top : top + height, left : left + width][:, :: rng.choice([1, -1])]
    resized = cv2.resize(crop, size[::-1].tolist()).reshape(picture.shape)
    faded = resized.mean() + (resized - resized.mean()) * rng.uniform(0.7, 1)
    return faded.transpose(2, 0, 1)


def _shapes(size, rng):
    """What the demo's SSD was trained to find: bright shapes on a dim, smooth ground."""
    ground = rng.integers(0, 128, (4, 4, 3), np.uint8)
    canvas = cv2.resize(ground, (160, 160), interpolation=cv2.INTER_CUBIC)
    for quarter in rng.permutation(4)[: rng.integers(1, 5)]:
        extent = rng.integers(26, 72, 2)
        corner = 80 * np.array(divmod(quarter, 2)) + rng.integers(80 - extent)
        turn = np.linspace(0, 2 * np.pi, 40)
        outlines = (
            np.stack([np.cos(turn), np.sin(turn)], axis=1) / 2 + 0.5,
            [(0, 0), (1, 0), (1, 1), (0, 1)],
            [(0, 1), (1, 1), (rng.random(), 0)],
        )
        points = corner + extent * np.array(outlines[rng.integers(3)])
        cv2.fillPoly(canvas, [points.astype(np.int32)], rng.integers(110, 256, 3).tolist())
    noisy = np.clip(canvas + rng.normal(0, 6, canvas.shape), 0, 255)
    return ((cv2.resize(noisy, (size, size)) - demo.MEAN) * demo.SCALE).transpose(2, 0, 1)


def _seeded_residual():
    """Like a trained net, it has its images' statistics, and channels of unequal size."""
    rng = np.random.default_rng(0)
    net = caffe_py.Net(RESIDUAL, caffe_py.TEST)
    net.accept_unfilled()
    images = np.stack([_shapes(48, rng) for _ in range(16)])
    net.blobs["data"].reshape(*images.shape)
    net.blobs["data"].data[...] = images
    net.reshape()
    for node in net.nodes:
        blobs = [blob.data for blob in node.layer.blobs]
        for blob, values in zip(blobs, _seeded_values(node, blobs, rng), strict=False):
            blob[...] = values
        node.forward()
    return net


def _seeded_values(node, blobs, rng):
    match node.type:
        case "Convolution" | "InnerProduct":
            spread = blobs[0][0].size ** -0.5
            return rng.normal(0, spread, blobs[0].shape), rng.normal(0, 0.3, len(blobs[0]))
        case "BatchNorm":
            x, factor = node.bottom[0].data, 999.98
            return x.mean((0, 2, 3)) * factor, x.var((0, 2, 3)) * factor, factor
        case "Scale":
            gains = rng.lognormal(0, 0.6, blobs[0].shape)
            return gains, gains * rng.normal(0.1, 0.4, gains.shape)
        case "Normalize":
            return [rng.uniform(4, 8, blobs[0].shape)]
        case "PReLU":
            return [rng.uniform(0.05, 0.4, blobs[0].shape)]
    return []
