"""SSD's two classification losses, on logits whose last axis is the classes."""

from collections.abc import Callable

import numpy as np

from caffe_py.device import Array, array_module
from caffe_py.proto.caffe_pb2 import MultiBoxLossParameter
from caffe_py.softmax import sigmoid, softmax

_LEAST_PROBABILITY = float(np.finfo(np.float32).tiny)


def _softmax_loss(logits: Array, targets: Array) -> tuple[Array, Array]:
    xp = array_module(logits)
    probabilities = softmax(logits, -1)
    of_target = xp.einsum("...c,...c->...", probabilities, targets)
    return -xp.log(xp.maximum(of_target, _LEAST_PROBABILITY)), probabilities


def _logistic_loss(logits: Array, targets: Array) -> tuple[Array, Array]:
    xp = array_module(logits)
    terms = xp.log1p(xp.exp(-xp.abs(logits))) - logits * (targets - (logits >= 0))
    return terms.sum(axis=-1), sigmoid(logits)


CONFIDENCE_LOSSES: dict[int, Callable[[Array, Array], tuple[Array, Array]]] = {
    MultiBoxLossParameter.SOFTMAX: _softmax_loss,
    MultiBoxLossParameter.LOGISTIC: _logistic_loss,
}
"""From logits and 0-or-1 targets to each row's loss, and the probabilities. The gradient of either
loss is the probabilities minus the targets."""
