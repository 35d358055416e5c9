"""Writers for the operators that pool or resample images."""

import math

import numpy as np

from ...maths.window import LOWEST, Window
from ...plan import ops
from .builder import FLOAT, INT64, Bottoms, Builder, Tops, fixed, writes
from .sizes import Dims


class _Windows:
    """Caffe's windows without ONNX's `ceil_mode`, whose rules differ between runtimes.

    A last window that overhangs gets more padding at the far side. One that lies wholly past the
    image is left out, and its row or column is added afterwards.
    """

    def __init__(self, window: Window, image: Dims, pooled: Dims) -> None:
        size, counts = np.array(fixed(image[2:])), np.array(fixed(pooled[2:]))
        kernel, stride, pad, _ = map(np.array, window)
        self._is_past = (counts - 1) * stride - pad >= size
        self.counts = counts - self._is_past
        self.overhang = np.maximum((self.counts - 1) * stride + kernel - size - 2 * pad, 0)
        self.attributes = {
            "kernel_shape": window.kernel,
            "strides": window.stride,
            "pads": [*window.pad, *(pad + self.overhang).tolist()],
        }

    def completed(self, onnx: Builder, y: str, filling: float) -> str:
        pads = np.concatenate([np.zeros(6, int), self._is_past])
        return onnx.add("Pad", y, pads, filling) if pads.any() else y


@writes(ops.Pool)
def pool(op: ops.Pool, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    x, dims = bottom[0]
    if op.window is None:
        return onnx.add("GlobalMaxPool" if op.method == "max" else "GlobalAveragePool", x)
    windows = _Windows(op.window, dims, top[0])
    if op.method == "max":
        return windows.completed(onnx, onnx.add("MaxPool", x, **windows.attributes), LOWEST)
    counts_padding = op.method == "average" and any(op.window.pad)
    y = onnx.add("AveragePool", x, count_include_pad=int(counts_padding), **windows.attributes)
    if counts_padding:  # ONNX has counted the overhang too, which Caffe does not
        rows, columns = factors = [np.ones(count) for count in windows.counts]
        for side, kernel, overhang in zip(factors, op.window.kernel, windows.overhang, strict=True):
            side[-1] = kernel / (kernel - overhang)
        y = onnx.affine(y, np.outer(rows, columns))
    return windows.completed(onnx, y, 0.0)


@writes(ops.PoolWithPositions)
def pool_with_positions(
    op: ops.PoolWithPositions, onnx: Builder, bottom: Bottoms, top: Tops
) -> list[str]:
    size = fixed(bottom[0].dims[2:])
    windows = _Windows(op.window or Window.whole(size), bottom[0].dims, top[0])
    y, indices = onnx.add_several(2, "MaxPool", bottom[0].name, **windows.attributes)
    positions = onnx.add("Cast", onnx.add("Mod", indices, math.prod(size)), to=FLOAT)
    return [windows.completed(onnx, y, LOWEST), windows.completed(onnx, positions, -1.0)]


def _shape_with(onnx: Builder, x: str, size: tuple[int, ...]) -> str:
    """The batch size and channels of `x`, followed by `size`."""
    return onnx.add("Concat", onnx.add("Shape", x, end=2), size, axis=0)


@writes(ops.Unpool)
def unpool(op: ops.Unpool, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    planes = top[0][:2]
    x, mask = (onnx.view(tensor, (*planes, math.prod(fixed(tensor.dims[2:])))) for tensor in bottom)
    zeros = onnx.full(_shape_with(onnx, x, (math.prod(fixed(top[0][2:])),)), 0)
    spread = onnx.add("ScatterElements", zeros, onnx.add("Cast", mask, to=INT64), x, axis=2)
    return onnx.reshape(spread, top[0], planes)


@writes(ops.LocalResponse, when=lambda op, x: op.across_channels)
def local_response(op: ops.LocalResponse, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    return onnx.add("LRN", bottom[0].name, size=op.size, alpha=op.alpha, beta=op.beta, bias=op.k)


@writes(ops.Repeat)
def repeat(op: ops.Repeat, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    rules = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    scales = np.array([1, 1, *op.factors], np.float32)
    return onnx.add("Resize", bottom[0].name, "", scales, mode="nearest", **rules)


@writes(ops.Interpolate)
def interpolate(op: ops.Interpolate, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    (x, dims), (before, after) = bottom[0], op.margins
    if before or after:
        x = onnx.add("Slice", x, [before] * 2, [size - after for size in fixed(dims[2:])], [2, 3])
    shape = _shape_with(onnx, x, fixed(top[0][2:]))
    rules = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    return onnx.add("Resize", x, "", "", shape, **rules)
