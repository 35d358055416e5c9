"""Box geometry in ONNX nodes. A box is (xmin, ymin, xmax, ymax) along a tensor's last axis.

`pixel` is 1 where a box includes its last row and column, and otherwise 0.
"""

from ...proto.caffe_pb2 import PriorBoxParameter
from .builder import Builder


def halves(onnx: Builder, boxes: str) -> list[str]:
    return onnx.add_several(2, "Split", boxes, axis=-1)


def decoded(onnx: Builder, offsets: str, priors: str, code_type: int, pixel: float = 0) -> str:
    """Boxes by the formulas of `boxes.CODINGS`. The offsets include the variance."""
    add, affine = onnx.add, onnx.affine
    if code_type == PriorBoxParameter.CORNER:
        return add("Add", priors, offsets)
    low, high = halves(onnx, priors)
    size = affine(add("Sub", high, low), 1, pixel)
    if code_type == PriorBoxParameter.CORNER_SIZE:
        return add("Add", priors, add("Mul", offsets, add("Concat", size, size, axis=-1)))
    shift, growth = halves(onnx, offsets)
    middle = affine(affine(add("Add", low, high), 1, pixel), 0.5)
    centre = add("Add", add("Mul", shift, size), middle)
    reach = add("Mul", add("Exp", growth), affine(size, 0.5))
    return add("Concat", add("Sub", centre, reach), add("Add", centre, reach), axis=-1)


def for_suppression(onnx: Builder, boxes: str, pixel: float) -> str:
    """Boxes that overlap in NonMaxSuppression as these do in Caffe.

    ONNX would turn an inverted box round. In Caffe it overlaps nothing, like an empty one.
    """
    low, high = halves(onnx, boxes)
    return onnx.add("Concat", low, onnx.add("Max", onnx.affine(high, 1, pixel), low), axis=-1)
