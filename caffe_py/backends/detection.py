"""What the back ends' kernels for SSD's detections are given."""

from collections.abc import Sequence
from typing import NamedTuple

from ..plan import ops
from ..runtime.device import Shape
from .buffers import Pointer
from .builder import Builder
from .epilogue import per_channel
from .fusion import FusedStep
from .lowering import Lowering

COLUMNS = 7


class Predictions(NamedTuple):
    """Contiguous, and laid out as for `suppression.detect`. One variance may serve all priors."""

    offsets: Pointer
    scores: Pointer
    priors: Pointer
    variances: Pointer
    images: int
    count: int  # type: ignore[assignment]
    classes: int
    box_classes: int
    prior_sets: int
    variance_rows: int

    @staticmethod
    def given(
        arrays: Sequence[Pointer], offsets: Shape, scores: Shape, priors: Shape
    ) -> "Predictions":
        """The four arrays that `suppression.detect` takes, and the shapes of the first three."""
        (images, count, classes), (moves, ratings, anchors, factors) = scores, arrays
        sizes = images, count, classes, offsets[2], priors[0], count
        return Predictions(moves, ratings, anchors, factors, *sizes)


def has_one_stage(op: ops.Detect, *inputs: Shape) -> bool:
    return len(inputs) < ops.REFINEDET_INPUTS


def predictions_of(lowering: Lowering[Builder], step: FusedStep, op: ops.Detect) -> Predictions:
    views, classes = (lowering.views[value] for value in step.inputs[:3]), op.param.num_classes
    offsets, scores, priors = map(lowering.builder.contiguous, views)
    images, count = step.inputs[0].shape[0], step.inputs[2].shape[2] // 4
    is_encoded = op.param.variance_encoded_in_target
    variances = per_channel(1.0, 4) if is_encoded else priors + 4 * count
    sizes = images, count, classes, 1 if op.param.share_location else classes
    return Predictions(offsets, scores, priors, variances, *sizes, 1, 1 if is_encoded else count)
