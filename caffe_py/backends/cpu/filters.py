"""A convolution's weights, in the packed forms that its kernels read."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ...plan.ops import Activation
from ...plan.passes import sums_exactly
from ...runtime.device import Array, Shape
from ...runtime.pixels import aligned_zeros
from ..buffers import Buffer, Pointer, ceil_div
from ..epilogue import epilogue_for, padded_table
from ..views import View
from ..workspace import Workspace
from . import contraction, packing, winograd, winograd_repair
from .contraction import Panels
from .peaks import channel_peaks
from .program import ProgramBuilder
from .target import LANES

WIDE_PANEL = 512


class Form(NamedTuple):
    name: Literal["bias", "scale", "plain", "peaks", "panels", "pairs", "wide", "taps", "winograd"]
    group: int = 0
    tile_size: int = 0

    @property
    def is_panels(self) -> bool:
        return self.name in ("panels", "pairs", "wide", "winograd")


class Filters:
    """Weights (outputs, channels / groups, *kernel), each filter times its scale.

    A packed form is made when it is first needed, and kept for other input sizes.
    """

    is_packed_for_each_run = False

    def __init__(
        self,
        weights: Array,
        groups: int = 1,
        scale: Array | float = 1.0,
        bias: Array | float = 0.0,
        activation: Activation | None = None,
    ) -> None:
        self.weights, self.groups = weights, groups
        self.outputs, self.channels = weights.shape[:2]
        self.per_group = self.outputs // groups
        self.is_depthwise = groups > 1 and self.per_group == self.channels == 1
        self.width = LANES if self.is_depthwise else contraction.panel_width(self.per_group)
        self._scale, self._bias = np.full(self.outputs, scale, np.float32), bias
        self._padding = (self.outputs, 1 if self.is_depthwise else groups, self.width)
        self.epilogue = epilogue_for(activation, *self._padding)
        self.is_transposed = _is_transposed(weights.shape, weights.strides)
        self._packed: dict[Form, Pointer] = {}

    @functools.cached_property
    def are_finite(self) -> bool:
        with np.errstate(all="ignore"):
            return bool(np.isfinite(self.weights.sum() * self._scale.sum()))

    @functools.cached_property
    def allow_shortcuts(self) -> bool:
        """Whether a depthwise kernel may skip the padding, or another use Winograd's algorithm."""
        if self.is_depthwise:
            return self.are_finite  # 0·NaN has to give NaN
        return not sums_exactly(self.weights) and all(peaks is not None for peaks in self._peaks)

    @functools.cached_property
    def _peaks(self) -> list[Array | None]:
        weights = self.weights.reshape(self.groups, self.per_group, self.channels, -1)
        scales = self._scale.reshape(self.groups, -1)
        return [channel_peaks(weights[i], scales[i]) for i in range(self.groups)]

    def table(self, form: Form) -> Array:
        """A form that is not one of panels."""
        match form.name:
            case "bias":
                return padded_table(self._bias, *self._padding)
            case "scale":
                width = WIDE_PANEL if self.groups == 1 else self.width
                return padded_table(self._scale, *self._padding[:2], width)
            case "peaks":
                return np.array(self._peaks)
            case "taps":
                taps = self.weights.reshape(self.outputs, -1).T * self._scale
                return padded_table(taps, taps.size, len(taps), LANES)
        filters = self.weights.reshape(self.outputs, self.channels, -1)
        return np.asarray(filters, np.float32, order="F" if self.is_transposed else "C")

    def packed(self, form: Form) -> Pointer:
        if form not in self._packed:
            self._packed[form] = self._pack(form) if form.is_panels else _held(self.table(form))
        return self._packed[form]

    def _pack(self, form: Form) -> Pointer:
        builder = ProgramBuilder()
        panels = self._add_packing(builder, form, lambda size: _held(aligned_zeros(size)))
        with Workspace():
            builder.build().run()
        return panels

    def _add_packing(
        self, builder: ProgramBuilder, form: Form, room: Callable[[int], Pointer]
    ) -> Pointer:
        kernel, shares = self.weights.shape[2:], None
        taps, width = math.prod(kernel), WIDE_PANEL if form.name == "wide" else self.width
        layout = packing.Layout(self.groups, self.per_group, self.channels, taps, width, 1, taps)
        if form.name == "winograd":
            shares = winograd.weight_transform(*kernel, form.tile_size)
            layout = layout._replace(groups=1, planes=winograd.PLANES, blocks=shares.shape[1])
        if form.name == "pairs":
            layout = layout._replace(channels_per_place=2)
        layout = layout._replace(is_transposed=self.is_transposed)
        first, panels = form.group * self.per_group, room(layout.size)
        filters = self.packed(Form("plain")) + first * self.channels * taps
        packing.pack(builder, layout, filters, self.packed(Form("scale")) + first, shares, panels)
        return panels

    def panels(self) -> Panels:
        depth = math.prod(self.weights.shape[1:])
        return self._panels(Form("panels"), self.groups, depth)

    def pairs(self) -> Panels:
        depth = math.prod(self.weights.shape[1:]) // 2
        return self._panels(Form("pairs"), self.groups, depth)._replace(has_pairs=True)

    def transformed(self, group: int, tiling: winograd.Tiling) -> Panels:
        form = Form("winograd", group, tiling.size)
        return self._panels(form, winograd.PLANES, tiling.blocks * self.channels)

    def plain(self, group: int) -> winograd_repair.Weights:
        first = group * self.per_group
        return winograd_repair.Weights(
            at=self.packed(Form("plain")) + first * math.prod(self.weights.shape[1:]),
            scale=self.packed(Form("scale")) + first,
            bias=self.packed(Form("bias")) + first,
            peaks=self.packed(Form("peaks")) + group * self.channels,
        )

    def _panels(self, form: Form, groups: int, depth: int) -> Panels:
        per_group = ceil_div(self.per_group, self.width)
        return Panels(self.packed(form), groups, per_group, depth, self.width)


def _is_transposed(shape: Shape, strides: Shape) -> bool:
    """Whether they are a matrix that lies column by column."""
    return (
        shape[0] * shape[1] == math.prod(shape) and min(shape[:2]) > 1 and strides[0] < strides[1]
    )


def _held(contents: Array) -> Pointer:
    return Pointer(Buffer(contents=contents, holds_weights=True))


class ReversedFilters(Filters):
    """Those that take a convolution of one group and stride 1 backward.

    They are its own, transposed and flipped. The plain table is left as it is, for a kernel to do.
    """

    def __init__(self, weights: Array) -> None:
        super().__init__(weights.swapaxes(0, 1)[..., ::-1, ::-1])
        self._given = np.ascontiguousarray(weights)

    @functools.cached_property
    def _peaks(self) -> list[Array | None]:
        return [channel_peaks(self._given, np.ones(self.channels, np.float32), transposed=True)]

    def table(self, form: Form) -> Array:
        return self._given if form.name == "plain" else super().table(form)


class ChangingFilters(Filters):
    """Filters of some shape. Each run of the program is given their tables, and packs them."""

    is_packed_for_each_run = True

    def __init__(
        self,
        builder: ProgramBuilder,
        shape: Shape,
        groups: int,
        shortcuts: bool,
        tables: Sequence[View],
    ) -> None:
        super().__init__(np.broadcast_to(np.float32(0), shape), groups)
        self._builder, self.allow_shortcuts = builder, shortcuts
        self.is_transposed = not self.is_depthwise and _is_transposed(shape, tables[1].strides)
        forms = self.forms(self.is_depthwise, shortcuts)
        self._packed = {form: table.at for form, table in zip(forms, tables, strict=True)}
        if not self.is_depthwise and len(tables[1].shape) == 4:  # see ReversedFilters
            self._packed[Form("plain")] = packing.reversed_filters(builder, tables[1])

    @staticmethod
    def forms(is_depthwise: bool, shortcuts: bool) -> list[Form]:
        """Those of the tables."""
        if is_depthwise:
            return [Form("bias"), Form("taps")]
        return [Form("bias"), Form("plain"), *[Form("peaks")] * shortcuts]

    def _pack(self, form: Form) -> Pointer:
        return self._add_packing(self._builder, form, lambda size: Pointer(Buffer(size)))
