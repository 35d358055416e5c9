"""Layers that join, cut, repeat or reorder values without changing them."""

from collections.abc import Sequence

from caffe_py.blob import Blob, sections
from caffe_py.errors import ModelError, UnalignedError
from caffe_py.layer import Blobs, at_least, exactly
from caffe_py.plan import ops
from caffe_py.registry import register
from caffe_py.runtime.chunks import copy, in_chunks
from caffe_py.runtime.pixels import has_channels_last

from .support import Operation, fit, share


@register("Concat")
class Concat(Operation):
    """Joins the bottoms along `axis`."""

    bottom_count = at_least(1)
    works_in_place = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.concat_param
        if param.HasField("axis") and param.HasField("concat_dim"):
            raise ModelError("Give axis or concat_dim, not both.")
        if len(bottom) > 1 and top[0] in bottom:
            raise ModelError("It cannot work in place. Give its top another name than its bottom.")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        param, first = self.layer_param.concat_param, bottom[0]
        self.axis = first.axis(param.concat_dim if param.HasField("concat_dim") else param.axis)
        self.op = ops.Concat(self.axis) if len(bottom) > 1 else ops.Identity()
        fit(top, self.op, bottom)
        if len(bottom) == 1:
            share(top[0], first)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if len(bottom) > 1:
            y = top[0].new_array(any(has_channels_last(part.strided_array) for part in bottom))
            for part, section in sections(y, self.axis, bottom):
                copy(section, part.strided_array)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        parts = sections(top[0].strided_grad, self.axis, bottom)
        for (part, section), wanted in zip(parts, propagate_down, strict=True):
            if wanted and len(bottom) > 1:
                copy(part.new_grad(has_channels_last(part.strided_array)), section)

    def training_form(self, bottom: Blobs) -> ops.Op | None:
        return self.op if len(bottom) > 1 else None


@register("Slice")
class Slice(Operation):
    """Cuts the bottom along `axis`, at each `slice_point` or into equal parts."""

    top_count = at_least(1)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.slice_param
        if param.HasField("axis") and param.HasField("slice_dim"):
            raise ModelError("Give axis or slice_dim, not both.")
        if len(param.slice_point) not in (0, len(top) - 1):
            raise ModelError(f"Give no slice_point, or {len(top) - 1} for the {len(top)} tops.")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.slice_param
        self.axis = bottom[0].axis(param.slice_dim if param.HasField("slice_dim") else param.axis)
        points = tuple(param.slice_point)
        self.op = ops.Slice(self.axis, points, len(top)) if len(top) > 1 else ops.Identity()
        fit(top, self.op, bottom)
        if len(top) == 1:
            share(top[0], bottom[0])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if len(top) > 1:
            for part, section in sections(bottom[0].array, self.axis, top):
                copy(part.writable_array(), section)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0] and len(top) > 1:
            for part, section in sections(bottom[0].writable_grad(), self.axis, top):
                copy(section, part.grad)


@register("Crop")
class Crop(Operation):
    """The part of the first bottom that starts at `offset` and, from `axis` on, has the second's
    sizes. It never centres."""

    bottom_count = exactly(2)

    _PADDED_INPUT_MARGIN = 32

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        if not self.layer_param.HasField("crop_param") and self._undoes_input_padding(*bottom):
            raise UnalignedError(
                f"It crops a map of shape {bottom[0].shape} to the image's {bottom[1].shape} with "
                "no crop_param, as do HED's and early FCN's forks, which derive the offset from "
                "the net. Caffe would crop from the corner, which shifts the result."
            )

    def _undoes_input_padding(self, source: Blob, image: Blob) -> bool:
        if not (source.ndim == image.ndim == 4 and source.channels != image.channels == 3):
            return False
        margin = min(source.height - image.height, source.width - image.width)
        return margin >= self._PADDED_INPUT_MARGIN

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        param, source = self.layer_param.crop_param, bottom[0]
        axis = source.axis(param.axis)
        cropped = source.ndim - axis
        if len(param.offset) not in (0, 1, cropped):
            raise ModelError(f"Give one offset, or one for each of the {cropped} cropped axes.")
        offsets = (0,) * axis + (tuple(param.offset or [0]) * cropped)[:cropped]
        self.op = ops.Crop(offsets, axis)
        fit(top, self.op, bottom)
        self.region = tuple(slice(o, o + n) for o, n in zip(offsets, top[0].shape, strict=True))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        top[0].array = bottom[0].array[self.region]

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            bottom[0].grad = 0
            bottom[0].writable_grad()[self.region] = top[0].grad
        if propagate_down[1]:
            bottom[1].grad = 0


@register("Tile")
class Tile(Operation):
    """`tiles` copies of the bottom, joined along `axis`."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.tile_param
        if param.tiles < 1:
            raise ModelError("tiles must be given, and be above 0.")
        axis = bottom[0].axis(param.axis)
        outer, size, inner = bottom[0].around(axis)
        self.view = outer, param.tiles, size * inner
        self.op = ops.Tile(axis, param.tiles)
        fit(top, self.op, bottom)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        once = bottom[0].array.reshape(ops.resized(self.view, 1, 1))
        copy(top[0].writable_array().reshape(self.view), once)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dy, dx = top[0].grad.reshape(self.view), bottom[0].writable_grad()
            in_chunks(
                lambda tiles, total: tiles.sum(axis=1, out=total), dy, dx.reshape(self.view[::2])
            )


@register("ShuffleChannel")
class ShuffleChannel(Operation):
    """ShuffleNet's: view the channels as (group, rest), and transpose them."""

    works_in_place = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        groups = self.layer_param.shuffle_channel_param.group
        outer, channels, inner = bottom[0].around(1)
        self.op = ops.ShuffleChannels(groups, bottom[0].ndim)
        fit(top, self.op, bottom)
        self.before = outer, groups, channels // groups, inner
        self.after = outer, channels // groups, groups, inner

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        shuffled = bottom[0].array.reshape(self.before).swapaxes(1, 2)
        top[0].array = shuffled.reshape(top[0].shape)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            bottom[0].grad = top[0].grad.reshape(self.after).swapaxes(1, 2).reshape(top[0].shape)
