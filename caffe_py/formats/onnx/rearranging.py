"""Writers for the operators that move values without changing them."""

from itertools import accumulate, pairwise

from ...plan import ops
from .builder import END, Bottoms, Builder, Tops, fixed, writes


@writes(ops.Reshape)
def reshape(op: ops.Reshape, onnx: Builder, bottom: Bottoms, top: Tops) -> list[str]:
    return [onnx.view(bottom[0], dims) for dims in top]


@writes(ops.Transpose)
def transpose(op: ops.Transpose, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    return onnx.add("Transpose", bottom[0].name, perm=op.order)


@writes(ops.Concat)
def concat(op: ops.Concat, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    return onnx.add("Concat", *(x.name for x in bottom), axis=op.axis)


@writes(ops.Slice)
def split(op: ops.Slice, onnx: Builder, bottom: Bottoms, top: Tops) -> list[str]:
    x, sizes = bottom[0].name, tuple(dims[op.axis] for dims in top)
    if len(set(sizes)) == 1:
        return onnx.add_several(len(top), "Split", x, axis=op.axis)
    if isinstance(sizes[-1], int):
        return onnx.add_several(len(top), "Split", x, fixed(sizes), axis=op.axis)
    edges = [0, *accumulate(fixed(sizes[:-1])), END]
    return [onnx.cut(x, op.axis, start, stop) for start, stop in pairwise(edges)]


@writes(ops.Crop)
def crop(op: ops.Crop, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    x, dims = bottom[0]
    axes = [axis for axis, size in enumerate(dims) if size != top[0][axis]]
    starts, sizes = [op.offsets[a] for a in axes], fixed(tuple(top[0][a] for a in axes))
    stops = [start + size for start, size in zip(starts, sizes, strict=True)]
    return onnx.add("Slice", x, starts, stops, axes) if axes else x


@writes(ops.Tile)
def tile(op: ops.Tile, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    copies = [op.copies if axis == op.axis else 1 for axis in range(len(top[0]))]
    return onnx.add("Tile", bottom[0].name, copies)


@writes(ops.Reorg)
def reorg(op: ops.Reorg, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    batch, s = top[0][0], op.stride
    channels, height, width = (*fixed(bottom[0].dims[1:]), 1, 1, 1)[:3]
    if op.reverse:
        image = onnx.view(bottom[0], (batch, channels, height, width))
        return onnx.add("DepthToSpace", image, blocksize=s)
    wide = onnx.view(bottom[0], (batch, channels // s**2, height * s, width * s))
    return onnx.reshape(onnx.add("SpaceToDepth", wide, blocksize=s), top[0], (batch,))
