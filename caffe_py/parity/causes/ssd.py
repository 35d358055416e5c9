"""The known ways in which ports differ from Caffe in PriorBox and DetectionOutput."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ...blob import Blob
from ...maths.boxes import pairwise_iou
from ...net.node import Node
from ...proto.caffe_pb2 import LayerParameter
from ...runtime.device import Array
from ..judging.group import variant
from ..running import Run, run
from ..sources.rows import COLUMNS, detection_rows
from .change import Change, setting, then

OLD_FORK = "the SSD fork before November 2016"
_COMMON_TOP_K = (10, 20, 50, 100, 200, 400, 1000)
_SUBPIXELS = 1000
_MOST_BOXES = 2000


def in_old_fork(node: Node) -> Run | None:
    """The layer as that fork ran it, where that differs."""
    param = node.layer.layer_param
    if param.HasField("prior_box_param"):
        clips = param.prior_box_param.clip or not param.prior_box_param.HasField("clip")
        return partial(_untruncated, node, clips)
    return _clipping(node) if param.HasField("detection_output_param") else None


def prior_box(node: Node, reference: Array | None) -> Iterator[Change]:
    param = node.layer.layer_param.prior_box_param
    wording = "does not clip its boxes" if param.clip else "clips its boxes to the image"
    toggled = setting(node, "prior_box_param", clip=not param.clip)
    yield Change("prior_box_clip", f"PriorBox {wording}", toggled)
    wording = f"PriorBox keeps its sizes untruncated, as OpenCV and {OLD_FORK} do"
    yield Change("prior_box_untruncated", wording, partial(_untruncated, node, param.clip))
    for wording, order in _prior_orders(node, reference):
        reordered = then(partial(run, node), partial(_reorder_priors, order))
        yield Change("prior_box_order", f"another PriorBox order: {wording}", reordered)
    for offset in (0.0, 0.5):
        moved = setting(node, "prior_box_param", offset=offset)
        yield Change("prior_box_offset", f"PriorBox's offset is {offset:g}", moved)


def _untruncated(node: Node, clip: bool, bottoms: list[Blob]) -> list[Blob]:
    """In thousandths of a pixel, truncation takes nothing away."""

    def edit(layer: LayerParameter) -> None:
        param = layer.prior_box_param
        height, width = param.img_h or param.img_size, param.img_w or param.img_size
        height, width = (height, width) if height else bottoms[-1].nchw[2:]
        param.ClearField("img_size")
        param.img_h, param.img_w, param.clip = height * _SUBPIXELS, width * _SUBPIXELS, clip
        for lengths in (param.min_size, param.max_size, param.width, param.height):
            lengths[:] = [round(length * _SUBPIXELS) for length in lengths]
        for step in ("step", "step_h", "step_w"):
            if getattr(param, step):
                setattr(param, step, getattr(param, step) * _SUBPIXELS)

    return variant(node, edit)(bottoms)


def _prior_orders(node: Node, reference: Array | None) -> Iterator[tuple[str, list[int]]]:
    """Orders of the priors within a cell."""
    param, cells = node.layer.layer_param.prior_box_param, math.prod(node.bottom[0].shape[2:])
    count = node.top[0].count // (8 * max(cells, 1))
    per_size, squares = count // max(len(param.min_size), 1), 1 + bool(param.max_size)
    ratios = list(range(squares, per_size))
    flipped = [squares + ((i - squares) ^ 1) for i in ratios] if len(ratios) % 2 == 0 else ratios
    for wording, order in (
        ("the max_size square comes last", [0, *ratios, *range(1, squares)]),
        ("tall boxes come before wide ones", [*range(squares), *flipped]),
        (
            "all wide boxes come before the tall ones",
            [*range(squares), *ratios[::2], *ratios[1::2]],
        ),
    ):
        yield wording, [start + i for start in range(0, count, per_size or 1) for i in order]
    if reference is not None and reference.size == node.top[0].count and 0 < count <= _MOST_BOXES:
        middle = cells // 2
        ours, theirs = (
            array.reshape(2, cells, count, 4)[0, middle]
            for array in (node.top[0].host_array(), reference)
        )
        order = np.abs(theirs[:, np.newaxis] - ours).max(2).argmin(1).tolist()
        if len(set(order)) == count:
            yield f"each cell has Caffe's priors {order}", order


def _reorder_priors(order: list[int], priors: Array) -> Array:
    if not order or priors.size % (8 * len(order)):
        return priors
    return priors.reshape(2, -1, len(order), 4)[:, :, order].reshape(priors.shape)


def detection_output(node: Node, reference: Array | None) -> Iterator[Change]:
    param = node.layer.layer_param.detection_output_param
    limits = partial(setting, node, "detection_output_param")
    nms = partial(setting, node, "detection_output_param.nms_param")
    yield Change("clipped_boxes", "the boxes are clipped to the image", _clipping(node))
    yield Change(
        "clipped_boxes", "the boxes are clipped to the image before NMS", limits(clip=True)
    )
    rows = None if reference is None else detection_rows(reference)
    if rows is None or not len(rows) or not np.isfinite(rows).all():
        return
    # The least threshold that keeps the reference's boxes, and round numbers above it.
    least, stated = _largest_overlap(rows), param.nms_param.nms_threshold
    above = [math.ceil(least * 20 + extra) / 20 for extra in range(3)]
    for value in dict.fromkeys([*above, math.ceil(least * 100) / 100, least + 1e-5, 1.0]):
        wording = f"another NMS threshold: {value:.3g} gives these boxes, and {stated:.3g} does not"
        yield Change("nms_threshold", wording, nms(nms_threshold=value))
    lowest = float(rows[:, 2].min())
    wording = f"a lower confidence_threshold: the lowest score is {lowest:.3g}"
    if lowest > param.confidence_threshold:
        wording = f"scores below {lowest:.3g} are cut, by confidence_threshold, keep_top_k or top_k"
    # By count, because the port's lowest score may be a little above or below our own.
    best = then(limits(confidence_threshold=lowest / 2), partial(_best_rows, len(rows)))
    yield Change("confidence_threshold", wording, best)
    most = int(np.unique(rows[:, 0], return_counts=True)[1].max())
    wording = f"another keep_top_k: {most} gives these boxes, and {param.keep_top_k} does not"
    yield Change("keep_top_k", wording, limits(keep_top_k=most))
    for count in _COMMON_TOP_K:
        yield Change("top_k", f"another top_k: {count} gives these boxes", nms(top_k=count))


def _best_rows(count: int, output: Array) -> Array:
    scores = output[0, 0, :, 2]
    return np.asarray(output[:, :, scores >= np.sort(scores)[-count:][0]])


def _clipping(node: Node) -> Run:
    def clipped(output: Array) -> Array:
        is_corner = (np.arange(COLUMNS) > 2) & (output[..., 1:2] >= 0)
        return np.where(is_corner, output.clip(0, 1), output)

    return then(partial(run, node), clipped)


def _largest_overlap(rows: Array) -> float:
    rows = rows[:_MOST_BOXES]
    is_pair = np.triu((rows[:, np.newaxis, :2] == rows[:, :2]).all(2), 1)
    overlaps = np.nan_to_num(pairwise_iou(rows[:, 3:], rows[:, 3:]))
    return float(overlaps[is_pair].max(initial=0).clip(0, 1))
