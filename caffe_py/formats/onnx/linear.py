"""Writers for the operators with a matrix of weights."""

import numpy as np

from ...maths.window import Window
from ...plan import ops
from .builder import INT64, Bottoms, Builder, Tensor, Tops, write
from .sizes import Dims


@write.register
def convolution(
    op: ops.Convolution | ops.Deconvolution, onnx: Builder, bottom: Bottoms, top: Tops
) -> str:
    return onnx.add(
        "Conv" if isinstance(op, ops.Convolution) else "ConvTranspose",
        bottom[0].name,
        op.weights,
        *([] if op.bias is None else [op.bias]),
        kernel_shape=op.window.kernel,
        strides=op.window.stride,
        pads=op.window.pad * 2,
        dilations=op.window.dilation,
        group=op.groups,
    )


@write.register
def general_convolution(
    op: ops.GeneralConvolution, onnx: Builder, bottom: Bottoms, top: Tops
) -> list[str]:
    each = op.each
    if not each.window.kernel:  # ONNX needs a spatial axis
        window = Window((1,), (1,), (0,), (1,))
        each = type(each)(each.weights[..., np.newaxis], each.bias, window, each.groups)

    def batched(dims: Dims) -> Dims:
        samples = dims[0] if op.axis == 1 else "samples"
        return (samples, dims[op.axis], *(dims[op.axis + 1 :] or (1,)))

    results = []
    for x, dims in zip(bottom, top, strict=True):
        images = Tensor(onnx.view(x, batched(x.dims)), batched(x.dims))
        y = convolution(each, onnx, [images], [batched(dims)])
        results.append(onnx.reshape(y, dims, batched(dims)))
    return results


@write.register
def dense(op: ops.Dense, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    x, dims = bottom[0]
    if (op.axis, len(dims)) != (1, 2):
        x = onnx.add("Flatten", x, axis=op.axis)
    y = onnx.add("Gemm", x, op.weights, *([] if op.bias is None else [op.bias]), transB=1)
    return y if op.axis == 1 else onnx.reshape(y, top[0])


@write.register
def lookup(op: ops.Lookup, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    rows = onnx.add("Cast", bottom[-1].name, to=INT64)
    found = onnx.add("Gather", bottom[0].name if op.table is None else op.table, rows)
    return found if op.bias is None else onnx.add("Add", found, op.bias)
