"""Pooling over whole cells of RoIs, with a thread for each pooled value."""

import numpy as np

from ...runtime.device import Array
from .launch import launch


def max_of_bins(
    features: Array, images: Array, rows: Array, columns: Array, pooled: Array, winners: Array
) -> None:
    lowest = float(np.finfo(features.dtype).min)
    _run("max_of_bins", features, images, pooled, rows, columns, lowest, winners)


def spread_to_winners(features: Array, images: Array, winners: Array, pooled: Array) -> None:
    features.fill(0)
    _run("spread_to_winners", features, images, pooled, winners)


def mean_of_own_channel(
    features: Array, images: Array, rows: Array, columns: Array, pooled: Array
) -> None:
    _run("own_channel", features, images, pooled, rows, columns, False)


def spread_to_own_channel(
    features: Array, images: Array, rows: Array, columns: Array, pooled: Array
) -> None:
    features.fill(0)
    _run("own_channel", features, images, pooled, rows, columns, True)


def _run(name: str, features: Array, images: Array, pooled: Array, *others: Array | float) -> None:
    sizes = pooled.size, *features.shape[1:], *pooled.shape[1:]
    arguments = (*sizes, features, images, pooled, *others)
    launch(f"roi_pooling.{name}", features.dtype, pooled.size, *arguments)
