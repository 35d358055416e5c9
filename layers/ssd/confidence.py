"""SSD's two classification losses, on logits of shape (rows, classes)."""

from collections.abc import Callable

import numpy as np

from caffe_py.maths.softmax import logistic_loss, sigmoid, softmax
from caffe_py.proto.caffe_pb2 import MultiBoxLossParameter
from caffe_py.runtime.device import Array, array_module

_LEAST_PROBABILITY = float(np.finfo(np.float32).tiny)


def _softmax_loss(logits: Array, targets: Array) -> tuple[Array, Array]:
    xp = array_module(logits)
    by_class = logits.T.copy()  # a class to a row, so that each step runs along many priors
    softmax(by_class, 0, out=by_class)
    of_target = xp.einsum("cr,rc->r", by_class, targets)
    return -xp.log(xp.maximum(of_target, _LEAST_PROBABILITY)), by_class.T


def _logistic_loss(logits: Array, targets: Array) -> tuple[Array, Array]:
    return logistic_loss(logits, targets).sum(axis=-1), sigmoid(logits)


CONFIDENCE_LOSSES: dict[int, Callable[[Array, Array], tuple[Array, Array]]] = {
    MultiBoxLossParameter.SOFTMAX: _softmax_loss,
    MultiBoxLossParameter.LOGISTIC: _logistic_loss,
}
"""From logits and 0-or-1 targets to each row's loss, and the probabilities. The gradient of either
loss is the probabilities minus the targets."""
