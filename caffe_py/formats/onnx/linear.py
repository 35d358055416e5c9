"""Writers for the operators with a matrix of weights."""

import numpy as np

from ...maths.window import Window
from ...plan import ops
from .builder import INT64, Bottoms, Builder, Operand, Tops, writes
from .sizes import Dims


def _operands(op: ops.Linear, weights: ops.Learned) -> list[Operand]:
    return [weights] if op.bias is None else [weights, op.bias]


def _weights(op: ops.Linear) -> ops.Learned:
    return op.weights if np.all(op.scale == 1) else op.scaled_weights()


@writes(ops.Convolution, ops.Deconvolution)
def convolution(
    op: ops.Convolution | ops.Deconvolution, onnx: Builder, bottom: Bottoms, top: Tops
) -> list[str]:
    window, weights, axis = op.window, _weights(op), len(top[0]) - len(op.window.kernel) - 1
    if not window.kernel:  # ONNX needs a spatial axis
        window, weights = Window.whole((1,)), np.asarray(weights)[..., np.newaxis]

    def batched(dims: Dims) -> Dims:
        samples = dims[0] if axis == 1 else "samples"
        return (samples, dims[axis], *(dims[axis + 1 :] or (1,)))

    results = []
    for x, dims in zip(bottom, top, strict=True):
        y = onnx.add(
            "Conv" if isinstance(op, ops.Convolution) else "ConvTranspose",
            onnx.view(x, batched(x.dims)),
            *_operands(op, weights),
            kernel_shape=window.kernel,
            strides=window.stride,
            pads=window.pad * 2,
            dilations=window.dilation,
            group=op.groups,
        )
        results.append(onnx.reshape(y, dims, batched(dims)))
    return results


@writes(ops.Dense)
def dense(op: ops.Dense, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    x, dims = bottom[0]
    if (op.axis, len(dims)) != (1, 2):
        x = onnx.add("Flatten", x, axis=op.axis)
    y = onnx.add("Gemm", x, *_operands(op, _weights(op)), transB=1)
    return y if op.axis == 1 else onnx.reshape(y, top[0])


@writes(ops.Lookup)
def lookup(op: ops.Lookup, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    rows = onnx.add("Cast", bottom[-1].name, to=INT64)
    found = onnx.add("Gather", bottom[0].name if op.table is None else op.table, rows)
    return found if op.bias is None else onnx.add("Add", found, op.bias)
