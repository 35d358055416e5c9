"""The known ways in which ports differ from Caffe on particular layer types."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...blob import Blob
from ...net.node import Node
from ...plan import ops
from ...plan.graph import Step
from ...proto.caffe_pb2 import PoolingParameter
from ...runtime.device import Array
from ..judging.group import Group, variant
from ..result import Cause
from ..running import Run, run, to_blob
from ..sources.arrays import Stored
from . import ssd
from .change import Change, setting
from .trial import Trial, fit

_COMMON_EPS = (1e-3, 1e-4, 1e-5, 2e-5, 1e-6, 1e-2, 0.0)


def _pooling(node: Node) -> Iterator[Change]:
    param = node.layer.layer_param.pooling_param
    pooling = partial(setting, node, "pooling_param")
    if param.round_mode == PoolingParameter.CEIL and param.ceil_mode:
        floor = pooling(round_mode=PoolingParameter.FLOOR)
        yield Change("floor_pooling", "floor pooling: the output size is rounded down", floor)
    else:
        ceil = pooling(round_mode=PoolingParameter.CEIL, ceil_mode=True)
        yield Change("ceil_pooling", "the output size is rounded up, not down", ceil)
    average = pooling(pool=PoolingParameter.AVE)
    if param.pool == PoolingParameter.MAX:
        yield Change("pooling_method", "average pooling instead of max pooling", average)
        return
    maximum = pooling(pool=PoolingParameter.MAX)
    yield Change("pooling_method", "max pooling instead of average pooling", maximum)
    for wording, change in (
        ("padding is not counted", pooling(pool=PoolingParameter.AVE_EXC_PAD)),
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


def _batch_norm(node: Node) -> Iterator[Change]:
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
    live = setting(node, "batch_norm_param", use_global_stats=False)
    yield Change("batch_statistics", "BatchNorm uses the batch's statistics, as in training", live)


def _with_factor(change: Callable[[Array], Array], arrays: list[Array]) -> list[Array]:
    return [*arrays[:2], change(arrays[2]), *arrays[3:]]


def _other_eps(node: Node, eps: float) -> Change:
    stated = node.layer.layer_param.batch_norm_param.eps
    change = setting(node, "batch_norm_param", eps=eps)
    return Change("batch_norm_eps", f"BatchNorm's eps is {eps:.3g}, not {stated:.3g}", change)


def _bias(node: Node) -> Iterator[Change]:
    if len(node.layer.blobs) == 2:
        zeroed = variant(node, weights=lambda arrays: [arrays[0], np.zeros_like(arrays[1])])
        yield Change("missing_bias", "the bias is left out", zeroed)


def _roi_align(node: Node) -> Iterator[Change]:
    param = node.layer.layer_param.roi_align_param
    wording = (
        f"{'no ' * param.aligned}half-pixel RoIAlign (aligned: {str(not param.aligned).lower()})"
    )
    yield Change("half_pixel", wording, setting(node, "roi_align_param", aligned=not param.aligned))
    for ratio in (-1, 1, 2):
        change = setting(node, "roi_align_param", sampling_ratio=ratio)
        yield Change("sampling_ratio", f"RoIAlign's sampling_ratio is {ratio}", change)


def _changes(node: Node, op: ops.Op, reference: Array | None) -> Iterator[Change]:
    """`reference` is the value of the layer's top, if the reference has that."""
    match op:
        case ops.Pool() | ops.PoolWithPositions():
            yield from _pooling(node)
        case ops.RoIAlign():
            yield from _roi_align(node)
        case ops.Detect():
            yield from ssd.detection_output(node, reference)
        case ops.Priors():
            yield from ssd.prior_box(node, reference)
        case _ if _is_batch_norm(node):
            yield from _batch_norm(node)
        case ops.Linear() | ops.Affine():
            yield from _bias(node)


def _is_batch_norm(node: Node) -> bool:
    """Its operator is any layer's scale and shift, but it alone keeps three running sums."""
    return not node.layer.learns_by_gradient and len(node.layer.blobs) == 3


def trials(group: Group, stored: Stored) -> Iterator[Trial]:
    """Each change in all layers that it fits at once, and in each of them alone."""
    nodes = group.graph.nodes
    alike: dict[str, dict[Step, Change]] = {}
    for step in group.steps:
        reference = stored.array if step == group.last else None
        for change in _changes(nodes[step], step.op, reference):
            alike.setdefault(change.description, {})[step] = change
    if old := {step: layer for step in group.steps if (layer := ssd.in_old_fork(nodes[step]))}:
        wording = f"untruncated priors and clipping, as in {ssd.OLD_FORK}"
        yield Trial(Cause("old_ssd_fork", wording, next(iter(old)).name), partial(group.run, old))
    yield from (_trial(group, changes) for changes in alike.values() if len(changes) > 1)
    # A long group has many BatchNorm layers, which must not use up the trials of the others.
    for changes in sorted(alike.values(), key=len):
        yield from (_trial(group, {step: change}) for step, change in changes.items())
    normalising = [step for step in group.steps if _is_batch_norm(nodes[step])]
    if len(normalising) == 1:
        yield from _fitted_eps(group, normalising[0], stored)


def _trial(group: Group, changes: dict[Step, Change]) -> Trial:
    step, (kind, description, _) = next(iter(changes.items()))
    name = step.name
    if len(changes) > 1:
        description += f" (in {len(changes)} layers)"
    elif len(group.steps) > 1:
        description += f' (in "{name}")'
    runs = {step: change.run for step, change in changes.items()}
    return Trial(Cause(kind, description, name), partial(group.run, runs))


def _fitted_eps(group: Group, step: Step, stored: Stored) -> Iterator[Trial]:
    node = group.graph.nodes[step]

    def output(eps: float) -> Array:
        return group.run({step: _other_eps(node, abs(eps)).run})

    if values := fit(output, [1e-3], 1e-4, stored.array):
        yield _trial(group, {step: _other_eps(node, abs(values[0]))})
