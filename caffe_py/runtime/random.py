"""The one source of randomness, so that a seed fixes a whole run."""

import numpy as np

from . import device
from .device import Array, Shape

_generator = np.random.default_rng()


def set_random_seed(seed: int) -> None:
    global _generator
    _generator = np.random.default_rng(seed)


def generator() -> np.random.Generator:
    return _generator


def new_seed() -> int:
    """A seed for a stream that is drawn from later, or elsewhere."""
    return int(_generator.integers(1 << 63))


def uniform(shape: Shape) -> Array:
    """Values in [0, 1) on the current device."""
    values: Array = device.current().xp.random.default_rng(new_seed()).random(shape, np.float32)
    return values
