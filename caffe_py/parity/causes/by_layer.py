"""The known ways in which ports differ from Caffe on particular layer types."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...blob import Blob
from ...boxes import pairwise_iou
from ...device import Array
from ...net.node import Node
from ...proto.caffe_pb2 import LayerParameter, PoolingParameter
from ..arrays import Stored
from ..graph import Run, run, to_blob
from ..group import Group, variant
from ..result import Cause
from ..rows import detection_rows
from .trial import Trial, fit

_OLD_FORK = "the SSD fork before November 2016"
_COMMON_EPS = (1e-3, 1e-4, 1e-5, 2e-5, 1e-6, 1e-2, 0.0)
_SUBPIXELS = 1000
_MOST_BOXES = 2000


class Change(NamedTuple):
    kind: str
    description: str
    run: Run


def _setting(node: Node, message: str, **fields: object) -> Run:
    def edit(layer: LayerParameter) -> None:
        param = layer
        for part in message.split("."):
            param = getattr(param, part)
        for field, value in fields.items():
            setattr(param, field, value)

    return variant(node, edit)


def _then(first: Run, change: Callable[[Array], Array]) -> Run:
    return lambda bottoms: [to_blob(change(top.host_array())) for top in first(bottoms)]


def _pooling(node: Node, reference: Array | None) -> Iterator[Change]:
    param = node.layer.layer_param.pooling_param
    setting = partial(_setting, node, "pooling_param")
    if param.round_mode == PoolingParameter.CEIL and param.ceil_mode:
        floor = setting(round_mode=PoolingParameter.FLOOR)
        yield Change("floor_pooling", "floor pooling: the output size is rounded down", floor)
    else:
        ceil = setting(round_mode=PoolingParameter.CEIL, ceil_mode=True)
        yield Change("ceil_pooling", "the output size is rounded up, not down", ceil)
    average = setting(pool=PoolingParameter.AVE)
    if param.pool == PoolingParameter.MAX:
        yield Change("pooling_method", "average pooling instead of max pooling", average)
        return
    maximum = setting(pool=PoolingParameter.MAX)
    yield Change("pooling_method", "max pooling instead of average pooling", maximum)
    for wording, change in (
        ("padding is not counted", setting(pool=PoolingParameter.AVE_EXC_PAD)),
        ("padding is counted", average),
        ("always the whole kernel's area", partial(_whole_kernel_average, node, average)),
    ):
        yield Change("average_divisor", f"another average divisor: {wording}", change)


def _whole_kernel_average(node: Node, average: Run, bottoms: list[Blob]) -> list[Blob]:
    """With a kernel's worth of zeros beyond the far edges, no window is cut short."""
    param = node.layer.layer_param.pooling_param
    height, width = run(node, bottoms)[0].shape[2:]
    margin = (0, max(param.kernel_size, param.kernel_h, param.kernel_w))
    padded = np.pad(bottoms[0].host_array(), ((0, 0), (0, 0), margin, margin))
    return [to_blob(average([to_blob(padded)])[0].host_array()[:, :, :height, :width])]


def _batch_norm(node: Node, reference: Array | None) -> Iterator[Change]:
    eps = node.layer.layer_param.batch_norm_param.eps
    for value in _COMMON_EPS:
        yield _other_eps(node, value)
    for wording, factor in (
        ("ignored", np.ones_like),
        ("multiplied by, not divided by", np.reciprocal),
    ):
        weights = variant(node, weights=partial(_with_factor, factor))
        yield Change("batch_norm_scale_factor", f"BatchNorm's scale factor is {wording}", weights)

    def outside_root(arrays: list[Array]) -> list[Array]:
        mean, variance, factor, *rest = arrays
        return [mean, (np.sqrt(variance / factor) + eps) ** 2 * factor, factor, *rest]

    no_eps = variant(node, lambda layer: setattr(layer.batch_norm_param, "eps", 0), outside_root)
    yield Change("batch_norm_eps", "BatchNorm's eps is added outside the square root", no_eps)
    live = _setting(node, "batch_norm_param", use_global_stats=False)
    yield Change("batch_statistics", "BatchNorm uses the batch's statistics, as in training", live)


def _with_factor(change: Callable[[Array], Array], arrays: list[Array]) -> list[Array]:
    return [*arrays[:2], change(arrays[2]), *arrays[3:]]


def _other_eps(node: Node, eps: float) -> Change:
    stated = node.layer.layer_param.batch_norm_param.eps
    change = _setting(node, "batch_norm_param", eps=eps)
    return Change("batch_norm_eps", f"BatchNorm's eps is {eps:.3g}, not {stated:.3g}", change)


def _prior_box(node: Node, reference: Array | None) -> Iterator[Change]:
    param = node.layer.layer_param.prior_box_param
    wording = "does not clip its boxes" if param.clip else "clips its boxes to the image"
    toggled = _setting(node, "prior_box_param", clip=not param.clip)
    old_default = "" if param.HasField("clip") else f", as {_OLD_FORK} does by default"
    yield Change("prior_box_clip", f"PriorBox {wording}{old_default}", toggled)
    wording = f"PriorBox keeps its sizes untruncated, as {_OLD_FORK} does"
    yield Change("prior_box_untruncated", wording, partial(_untruncated, node, param.clip))
    wording = f"{_OLD_FORK}: PriorBox clips, and keeps its sizes untruncated"
    yield Change("old_ssd_fork", wording, partial(_untruncated, node, True))
    for wording, order in _prior_orders(node, reference):
        reordered = _then(partial(run, node), partial(_reorder_priors, order))
        yield Change("prior_box_order", f"another PriorBox order: {wording}", reordered)
    for offset in (0.0, 0.5):
        moved = _setting(node, "prior_box_param", offset=offset)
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


def _detection_output(node: Node, reference: Array | None) -> Iterator[Change]:
    def clipped(rows: Array) -> Array:
        return np.concatenate([rows[..., :3], rows[..., 3:].clip(0, 1)], -1)

    wording = f"the boxes are clipped to the image, as {_OLD_FORK} does"
    yield Change("old_ssd_fork", wording, _then(partial(run, node), clipped))
    rows = None if reference is None else detection_rows(reference)
    if rows is None or not np.isfinite(rows).all():
        return
    param = node.layer.layer_param.detection_output_param
    # The least threshold that keeps the reference's boxes, and round numbers above it.
    least = _largest_overlap(rows)
    above = [math.ceil(least * 20 + extra) / 20 for extra in range(3)]
    for value in dict.fromkeys([*above, math.ceil(least * 100) / 100, least + 1e-5, 1.0]):
        stated = param.nms_param.nms_threshold
        change = _setting(node, "detection_output_param.nms_param", nms_threshold=value)
        wording = f"another NMS threshold: {value:.3g} gives these boxes, and {stated:.3g} does not"
        yield Change("nms_threshold", wording, change)
    if len(rows):
        lowest = float(rows[:, 2].min())
        change = _setting(node, "detection_output_param", confidence_threshold=lowest - 1e-6)
        wording = f"another confidence_threshold or keep_top_k: the lowest score is {lowest:.3g}"
        yield Change("confidence_threshold", wording, change)
        most = int(np.unique(rows[:, 0], return_counts=True)[1].max())
        change = _setting(node, "detection_output_param", keep_top_k=most)
        yield Change("keep_top_k", f"keep_top_k is {most}, not {param.keep_top_k}", change)


def _largest_overlap(rows: Array) -> float:
    rows = rows[:_MOST_BOXES]
    is_pair = np.triu((rows[:, np.newaxis, :2] == rows[:, :2]).all(2), 1)
    overlaps = np.nan_to_num(pairwise_iou(rows[:, 3:], rows[:, 3:]))
    return float(overlaps[is_pair].max(initial=0).clip(0, 1))


def _roi_align(node: Node, reference: Array | None) -> Iterator[Change]:
    param = node.layer.layer_param.roi_align_param
    wording = (
        f"{'no ' * param.aligned}half-pixel RoIAlign (aligned: {str(not param.aligned).lower()})"
    )
    yield Change(
        "half_pixel", wording, _setting(node, "roi_align_param", aligned=not param.aligned)
    )
    for ratio in (-1, 1, 2):
        change = _setting(node, "roi_align_param", sampling_ratio=ratio)
        yield Change("sampling_ratio", f"RoIAlign's sampling_ratio is {ratio}", change)


_CHANGES: dict[str, Callable[[Node, Array | None], Iterator[Change]]] = {
    "Pooling": _pooling,
    "BatchNorm": _batch_norm,
    "PriorBox": _prior_box,
    "DetectionOutput": _detection_output,
    "ROIAlign": _roi_align,
}
"""Each gets the layer, and the reference's value of its top if the reference has that."""


def trials(group: Group, stored: Stored) -> Iterator[Trial]:
    """Each change in one layer, and in all layers of its type at once."""
    nodes = group.graph.nodes
    alike: dict[str, dict[int, Change]] = {}
    alone: list[tuple[int, Change]] = []
    for index in group.nodes:
        if changes := _CHANGES.get(nodes[index].type):
            for change in changes(nodes[index], stored.array if index == group.end.node else None):
                alone.append((index, change))
                alike.setdefault(change.description, {})[index] = change
    normalising = [index for index in group.nodes if nodes[index].type == "BatchNorm"]
    # A long group has many BatchNorm layers, which must not use up the trials of the others.
    yield from (_trial(group, {i: change}) for i, change in alone if i not in normalising)
    yield from (_trial(group, changes) for changes in alike.values() if len(changes) > 1)
    old = [changes for description, changes in alike.items() if _OLD_FORK in description]
    for first, second in combinations(old, 2):
        runs = {index: change.run for index, change in (first | second).items()}
        cause = Cause("old_ssd_fork", _OLD_FORK, nodes[min(runs)].name)
        yield Trial(cause, partial(group.run, runs))
    yield from (_trial(group, {i: change}) for i, change in alone if i in normalising)
    if len(normalising) == 1:
        yield from _fitted_eps(group, normalising[0], stored)


def _trial(group: Group, changes: dict[int, Change]) -> Trial:
    index, (kind, description, _) = next(iter(changes.items()))
    name = group.graph.nodes[index].name
    if len(changes) > 1:
        description += f" (in {len(changes)} layers)"
    elif len(group.nodes) > 1:
        description += f' (in "{name}")'
    runs = {index: change.run for index, change in changes.items()}
    return Trial(Cause(kind, description, name), partial(group.run, runs))


def _fitted_eps(group: Group, index: int, stored: Stored) -> Iterator[Trial]:
    node = group.graph.nodes[index]

    def output(eps: float) -> Array:
        return group.run({index: _other_eps(node, abs(eps)).run})

    if values := fit(output, [1e-3], 1e-4, stored.array):
        yield _trial(group, {index: _other_eps(node, abs(values[0]))})
