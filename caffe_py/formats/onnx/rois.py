"""Writers for the operators that propose or pool regions of interest."""

import math

import numpy as np

from ...maths.window import LOWEST
from ...plan import ops
from ...proto.caffe_pb2 import PriorBoxParameter
from ...runtime.device import Array
from .boxes import decoded, for_suppression, halves
from .builder import FLOAT, INT64, Bottoms, Builder, Tensor, Tops, fixed, writes


def _roi_rows(onnx: Builder, rois: Tensor) -> Tensor:
    dims = (rois.dims[0], math.prod(fixed(rois.dims[1:])))
    return Tensor(onnx.view(rois, dims), dims)


@writes(ops.RoIPool)
def roi_pool(op: ops.RoIPool, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    operands = bottom[0].name, _roi_rows(onnx, bottom[1]).name
    bins = fixed(top[0][2:])
    return onnx.add("MaxRoiPool", *operands, pooled_shape=bins, spatial_scale=op.spatial_scale)


@writes(ops.RoIAlign)
def roi_align(op: ops.RoIAlign, onnx: Builder, bottom: Bottoms, top: Tops) -> str:
    corners, (_, columns) = _roi_rows(onnx, bottom[1])
    if columns == 4:
        images = onnx.full(onnx.add("Shape", corners, end=1), 0)
    else:
        images, corners = onnx.add("Gather", corners, 0, axis=1), onnx.cut(corners, 1, 1)
    return onnx.add(
        "RoiAlign",
        bottom[0].name,
        corners,
        onnx.add("Cast", images, to=INT64),
        output_height=top[0][2],
        output_width=top[0][3],
        sampling_ratio=op.sampling_ratio,
        spatial_scale=op.spatial_scale,
        coordinate_transformation_mode="half_pixel" if op.aligned else "output_half_pixel",
    )


@writes(ops.PositionSensitivePool)
def position_sensitive_pool(
    op: ops.PositionSensitivePool, onnx: Builder, bottom: Bottoms, top: Tops
) -> str:
    """Each bin's mean is a product with weights for the rows, and others for the columns."""
    add, (features, dims) = onnx.add, bottom[0]
    (channels, bins, _), (height, width) = fixed(top[0][1:]), fixed(dims[2:])
    # One more RoI, which is cut off again, because ONNX Runtime's Einsum crashes on none.
    rois = add("Pad", _roi_rows(onnx, bottom[1]).name, [0, 0, 1, 0])
    images, low, high = onnx.add_several(3, "Split", rois, [1, 2, 2], axis=1)
    low, high = (
        add("Mul", add("Sign", x), add("Floor", add("Add", add("Abs", x), 0.5)))
        for x in (low, high)
    )
    low, high = (onnx.affine(x, op.spatial_scale) for x in (low, add("Add", high, 1.0)))
    step = add("Div", add("Max", add("Sub", high, low), 0.1), float(bins))

    def weights(axis: int, extent: int) -> str:
        """(R, bins, extent)"""
        start, size = (add("Gather", x, [[axis]], axis=1) for x in (low, step))
        edges = add("Add", add("Mul", np.arange(bins + 1.0)[:, np.newaxis], size), start)
        first, stop = add("Floor", onnx.cut(edges, 1, 0, -1)), add("Ceil", onnx.cut(edges, 1, 1))
        cells = np.arange(extent, dtype=np.float32)
        inside = add("And", add("GreaterOrEqual", cells, first), add("Less", cells, stop))
        inside = add("Cast", inside, to=FLOAT)
        return add("Div", inside, add("Max", add("ReduceSum", inside, [2]), 1.0))

    batch = add("Range", 0, add("Gather", add("Shape", features), 0), 1)
    is_own = add("Cast", add("Equal", add("Cast", images, to=INT64), batch), to=FLOAT)
    rows = add("Einsum", is_own, weights(1, height), equation="rn,rih->rnih")
    x = onnx.view(bottom[0], (dims[0], channels, bins, bins, height, width))
    x = add("Einsum", x, weights(0, width), equation="ncijhw,rjw->rncijh")
    return onnx.cut(add("Einsum", x, rows, equation="rncijh,rnih->rcij"), 0, 0, -1)


@writes(ops.Propose)
def propose(op: ops.Propose, onnx: Builder, bottom: Bottoms, top: Tops) -> list[str]:
    add, size = onnx.add, fixed(bottom[0].dims[2:])

    def listed(tensor: Tensor, *leading: int) -> tuple[str, Array]:
        """The values in a row, and their indices as (H, W, *leading)."""
        count = math.prod(fixed(tensor.dims))
        indices = np.arange(count).reshape(*leading, *size)
        return onnx.view(tensor, (count,)), np.moveaxis(indices, (-2, -1), (0, 1))

    # The anchors are listed backwards, because the later of equal scores comes first.
    values, indices = listed(bottom[0], 2, len(op.anchors))
    scores = add("Gather", values, indices[:, :, 1].ravel()[::-1])
    values, indices = listed(bottom[1], len(op.anchors), 4)
    offsets = add("Gather", values, indices.reshape(-1, 4)[::-1])
    y, x = np.indices(size) * float(op.stride)
    grid = np.stack([x, y, x + 1, y + 1], axis=-1).reshape(-1, 1, 4)
    anchors = (grid + op.anchors).reshape(-1, 4)[::-1]
    boxes = decoded(onnx, offsets, onnx.constant(anchors), PriorBoxParameter.CENTER_SIZE)

    image = onnx.view(bottom[2], (math.prod(fixed(bottom[2].dims)),))
    last_pixel = add("Sub", add("Gather", image, [1, 0, 1, 0]), 1.0)
    boxes = add("Max", add("Min", boxes, last_pixel), 0.0)
    low, high = halves(onnx, boxes)
    side = add("ReduceMin", add("Add", add("Sub", high, low), 1.0), axes=[1], keepdims=0)
    is_large = add("GreaterOrEqual", side, onnx.affine(add("Gather", image, 2), op.min_size))
    count, most = (
        cut if cut > 0 else len(anchors) for cut in (op.cut_before_nms, op.cut_after_nms)
    )
    scores = add("Where", is_large, scores, -math.inf)
    scores, best = onnx.add_several(2, "TopK", scores, [min(count, len(anchors))])
    boxes = add("Gather", boxes, best)

    kept = add(
        "NonMaxSuppression",
        add("Unsqueeze", for_suppression(onnx, boxes, pixel=1), [0]),
        add("Unsqueeze", scores, [0, 1]),
        [most],
        [min(float(op.nms_threshold), 1.0)],
        [LOWEST],
    )
    kept = add("Gather", kept, 2, axis=1)
    rois = add("Pad", add("Gather", boxes, kept), [0, 1, 0, 0])
    return [rois] if len(top) == 1 else [rois, add("Unsqueeze", add("Gather", scores, kept), [1])]
