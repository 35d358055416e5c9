"""Bilinear samples of RoIs, with a thread for each channel of each bin."""

from ...runtime.device import Array
from ..cpu.kernels.roi_align import Samples
from .launch import launch


def sample_bins(
    features: Array, images: Array, rows: Samples, columns: Samples, pooled: Array
) -> None:
    _interpolate(False, features, pooled, images, *rows, *columns)


def spread_bins(
    features: Array, images: Array, rows: Samples, columns: Samples, pooled: Array
) -> None:
    features.fill(0)
    _interpolate(True, features, pooled, images, *rows, *columns)


def _interpolate(backward: bool, features: Array, pooled: Array, *rois: Array) -> None:
    sizes = pooled.size, *features.shape[1:], *pooled.shape[2:]
    arrays = features, *rois, pooled
    launch("roi_align.interpolate", features.dtype, pooled.size, *sizes, backward, *arrays)
