"""Operators whose number of rows is known only after they have run."""

import numpy as np

from ....plan import ops
from ....runtime.device import Array
from ...buffers import Buffer, Offsets
from ...detection import COLUMNS, has_one_stage, predictions_of
from ...fusion import FusedStep
from ...views import View, row_major
from .. import detection
from ..lowering import Lowering, lowers


@lowers(ops.Detect, when=has_one_stage)
def _detect(cpu: Lowering, step: FusedStep, op: ops.Detect) -> View:
    given, rules = predictions_of(cpu, step, op), op.rules(*step.input_shapes)
    rows, found = detection.room_for(given.images, given.count, given.classes, rules)
    y = row_major(step.outputs[0].shape, Buffer(contents=rows))
    detection.detect(cpu.builder, given, rules, rows.shape, y.at, Offsets(Buffer(contents=found)))
    nothing = np.full((given.images, COLUMNS), -1, np.float32)
    nothing[:, 0] = range(given.images)

    def fetch_rows() -> Array:
        filled = detection.filled(rows, found)
        return (filled if len(filled) else nothing)[None, None]

    cpu.builder.fetch_rows = fetch_rows
    return y
