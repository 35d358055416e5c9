"""The starting values of parameters."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from .. import limits
from ..errors import ModelError, ShapeError, did_you_mean
from ..proto.caffe_pb2 import FillerParameter, LayerParameter
from ..runtime import random
from ..runtime.device import Array, Shape


def _constant(param: FillerParameter, shape: Shape, rng: Generator) -> Array:
    return np.broadcast_to(np.float32(param.value), shape)


def _between(low: float, high: float, shape: Shape, rng: Generator) -> Array:
    return np.asarray(low + (high - low) * rng.random(shape, np.float32))


def _uniform(param: FillerParameter, shape: Shape, rng: Generator) -> Array:
    return _between(param.min, param.max, shape, rng)


def _gaussian(param: FillerParameter, shape: Shape, rng: Generator) -> Array:
    values = np.asarray(param.mean + param.std * rng.standard_normal(shape, np.float32))
    if param.sparse >= 0 and shape:
        values *= rng.random(shape, np.float32) * shape[0] < param.sparse
    return values


def _positive_unitball(param: FillerParameter, shape: Shape, rng: Generator) -> Array:
    values = _between(0, 1, shape, rng)
    return np.asarray(values / values.sum(tuple(range(1, len(shape))), keepdims=True))


def _fan(param: FillerParameter, shape: Shape) -> float:
    count = max(math.prod(shape), 1)
    outputs, inputs = (max(size, 1) for size in (*shape, 1, 1)[:2])
    fan_in, fan_out = count / outputs, count / inputs
    return {param.FAN_IN: fan_in, param.FAN_OUT: fan_out, param.AVERAGE: (fan_in + fan_out) / 2}[
        param.variance_norm
    ]


def _xavier(param: FillerParameter, shape: Shape, rng: Generator) -> Array:
    bound = math.sqrt(3 / _fan(param, shape))
    return _between(-bound, bound, shape, rng)


def _msra(param: FillerParameter, shape: Shape, rng: Generator) -> Array:
    return np.asarray(math.sqrt(2 / _fan(param, shape)) * rng.standard_normal(shape, np.float32))


def _bilinear(param: FillerParameter, shape: Shape, rng: Generator) -> Array:
    size = shape[-1]
    reach = math.ceil(size / 2)
    # The SSD fork's is off centre for the sizes 2, 3, 6, 7 and so on.
    span = 2 * reach - reach % 2 if param.fork == LayerParameter.SSD else size
    tent = 1 - np.abs(np.arange(size) - (span - 1) / 2) / reach
    return np.broadcast_to(np.outer(tent, tent).astype(np.float32), shape)


_RULES: dict[str, Callable[[FillerParameter, Shape, Generator], Array]] = {
    "constant": _constant,
    "uniform": _uniform,
    "gaussian": _gaussian,
    "positive_unitball": _positive_unitball,
    "xavier": _xavier,
    "msra": _msra,
    "bilinear": _bilinear,
}


class Filler:
    """Makes the same values each time it is called, so they need not exist until they are used.

    `default` is the constant that applies where the file gives no filler.
    """

    def __init__(self, param: FillerParameter | None, shape: Shape, default: float = 0) -> None:
        stated = param is not None and bool(param.ListFields())
        self._param = param if param is not None and stated else FillerParameter(value=default)
        self._shape = shape
        self._seed = random.new_seed()
        kind = self._param.type
        if kind not in _RULES:
            raise ModelError(f'There is no filler "{kind}".{did_you_mean(kind, _RULES)}')
        if kind == "bilinear" and (len(shape) != 4 or shape[2] != shape[3]):
            raise ShapeError(f"The bilinear filler needs square 2-D kernels, not {shape}.")
        self.is_deliberate = stated and kind in ("constant", "bilinear")
        """Whether the file spells out these very values, so that they can stand in for weights."""

    def __call__(self) -> Array:
        limits.require_memory(3 * 4 * math.prod(self._shape))  # the blob and two temporaries
        rule = _RULES[self._param.type]
        return rule(self._param, self._shape, np.random.default_rng(self._seed))
