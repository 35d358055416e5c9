"""The base class of every layer, built-in or a user's."""

import enum
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, TypeAlias, runtime_checkable

import numpy as np

from .blob import Blob
from .maths.fillers import Filler
from .maths.window import Window
from .plan.ops import Op, Weight
from .proto import caffe_pb2
from .proto.caffe_pb2 import FillerParameter, LayerParameter
from .runtime import device
from .runtime.device import Array, Shape

Blobs: TypeAlias = Sequence[Blob]


@dataclass(frozen=True)
class Count:
    """How many bottoms or tops a layer takes."""

    least: int
    most: int | None

    def __contains__(self, count: int) -> bool:
        return self.least <= count and (self.most is None or count <= self.most)

    def __str__(self) -> str:
        if self.most is None:
            return f"at least {self.least}"
        return str(self.least) if self.least == self.most else f"{self.least} to {self.most}"


def exactly(count: int) -> Count:
    return Count(count, count)


def between(least: int, most: int) -> Count:
    return Count(least, most)


def at_least(count: int) -> Count:
    return Count(count, None)


class Phase(enum.IntEnum):
    """A number, as in BVLC's pycaffe, that prints as its name, as in Faster R-CNN's."""

    TRAIN = caffe_pb2.TRAIN
    TEST = caffe_pb2.TEST

    def __str__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else self.name


class BlobVec(list[Blob]):
    """A layer's parameters."""

    dtype: np.dtype[Any] = np.dtype(np.float32)
    before_replacing: "weakref.WeakMethod[Callable[[], None]] | None" = None
    """Tells the net that a script gives the layer other blobs, such as another net's."""

    def add_blob(self, *dims: int) -> None:
        self.append(Blob(dims, self.dtype))

    def __setitem__(self, index: Any, blobs: Any) -> None:
        replacements = list(blobs) if isinstance(index, slice) else [blobs]
        if not all(isinstance(blob, Blob) for blob in replacements):
            raise TypeError("A parameter is a Blob. To set its values, use blob.data[...] = array.")
        if self.before_replacing and (tell := self.before_replacing()):
            tell()
        super().__setitem__(index, replacements if isinstance(index, slice) else blobs)


Sums: TypeAlias = Callable[[], tuple[Array, Array]]
"""Gives each channel's Σ dy and Σ dy·(x - center)."""


@runtime_checkable
class ChannelMap(Protocol):
    """y = (x - center)·scale + shift, with a vector of each along the channels."""

    uses_batch: bool
    """Whether those depend on x, as a `Standardizer`'s may."""

    def gain(self) -> Array:
        """The a of `derivative`."""

    def coefficients(self, x: Array) -> tuple[Array, Array, Array]:
        """The three vectors. Each forward pass asks once."""

    def derivative(self, sums: Sums, count: int) -> tuple[Array, ...]:
        """(a,) or (a, b, c) for dx = dy·a + (x - center)·b + c, if a channel has `count` values.

        Each backward pass asks once, and so it adds to the parameters' gradients too.
        """


@runtime_checkable
class Standardizer(ChannelMap, Protocol):
    """Its center is the mean, and its scale 1 / sqrt(variance + eps). It learns nothing."""

    eps: float

    def take_moments(self, mean: Array, variance: Array, count: int) -> None:
        """In place of `coefficients`, if the batch has been measured elsewhere."""


class MaxPooler(Protocol):
    window: Window
    cells: Array | None
    """Where the last forward pass found each maximum."""

    def new_cells(self, y: Array) -> Array:
        """Make `cells` an array like `y`, to be filled."""


class _ArrayModule:
    """Unlike a property, it lets users' layers have an attribute of the same name."""

    def __get__(self, layer: object, owner: type) -> Any:
        return device.current().xp


class Layer:
    """Caffe's layer contract: `setup` once, then `reshape` before each `forward`.

    Raise plain messages: the net puts the file, line, name and type in front of them.
    """

    bottom_count: ClassVar[Count] = at_least(0)
    top_count: ClassVar[Count] = at_least(0)
    is_loss: ClassVar[bool] = False
    """The first top has loss weight 1 unless the file says otherwise, and may go unnamed."""
    works_in_place: ClassVar[bool] = True
    """Whether a top may be the same blob as its bottom."""
    differentiable_bottoms: ClassVar[int | None] = None
    """How many bottoms have a gradient, where the last ones, such as labels, have none."""
    learns_by_gradient: ClassVar[bool] = True
    """False for parameters that the layer updates itself, such as BatchNorm's statistics."""

    role: ClassVar[Literal["input", "data", "split", "silence"] | None] = None
    """For the layers that only connect a net: to the caller, to a data set, or within itself."""
    has_own_threads: ClassVar[bool] = False
    """Whether `forward` may wait for other threads that use its blobs."""
    is_random: bool = False
    """Whether `forward` draws random numbers."""

    dtype: np.dtype[Any] = np.dtype(np.float32)
    xp = _ArrayModule()
    """The array module of the current device: NumPy or CuPy."""

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass that adds anything may compute something else, and inherits no operator."""
        super().__init_subclass__(**options)
        for method in ("describe", "training_form"):
            describer = next(each for each in cls.__mro__ if method in vars(each))
            later = cls.__mro__[: cls.__mro__.index(describer)]
            adds = any(not name.startswith("__") for each in later for name in vars(each))
            if adds and issubclass(describer, Layer) and describer is not Layer:
                setattr(cls, method, getattr(Layer, method))

    def __init__(self, layer_param: LayerParameter | None = None) -> None:
        if "blobs" in vars(self):  # a Python layer is given its attributes before it is made
            return
        self.layer_param = LayerParameter() if layer_param is None else layer_param
        self.type = self.layer_param.type
        self.phase: int = Phase(self.layer_param.phase)
        self.param_str = self.param_str_ = self.layer_param.python_param.param_str
        self.blobs = BlobVec()
        self.param_propagate_down: list[bool] = []
        """For each parameter, whether `backward` owes it a gradient. The net fills this in."""

    def __repr__(self) -> str:
        return f"<{self.type} layer {getattr(self.layer_param, 'name', '')!r}>"

    def for_scripts(self) -> "Layer":
        """What `net.layers` holds for this layer."""
        return self

    def add_parameter(
        self, shape: Shape, filler: FillerParameter | None = None, default: float = 0
    ) -> Blob:
        """Append a blob to `blobs`. It holds `default` if the file gives no filler."""
        blob = Blob(shape, self.blobs.dtype)
        values = Filler(filler, shape, default)
        blob.data_memory.initializer = values if blob.count else None
        self.blobs.append(blob)
        return blob

    def weight(self, index: int) -> Weight:
        """A parameter for an operator, which does not read or fill it yet."""
        blobs, name = self.blobs, f"{self.layer_param.name}.{index}"
        return Weight(name, blobs[index].shape, lambda: blobs[index].host_array())

    def check_sources(self, sources: Sequence["Layer"]) -> None:
        """Refuse a bottom by the layer that computes it. Splits are looked through."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        """Read and check `layer_param`, and add parameters. The bottoms have shapes, no values."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        """Check the bottoms' shapes and set the tops'."""

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        """Compute the tops. Copy anything that `backward` needs and a top may overwrite."""

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        """Overwrite the gradients of the flagged bottoms, and add to those of the parameters."""

    def working_values(self, bottom: Blobs, top: Blobs) -> int:
        """About how many values a pass allocates: its results, and temporaries of their size."""
        return 3 * max((blob.count for blob in (*bottom, *top, *self.blobs)), default=0)

    def allows_force_backward(self, bottom_index: int) -> bool:
        """Whether a bottom has a gradient."""
        return self.differentiable_bottoms is None or bottom_index < self.differentiable_bottoms

    def describe(self, bottom: Blobs, top: Blobs) -> Op | None:
        """This layer's inference as an operator of the plan, or None to have `forward` called.

        The description may depend on parameters and on the bottoms' ranks, but on no size that
        an input can change. It promises that `forward` has no state and no side effect.
        """
        return None

    def training_form(self, bottom: Blobs) -> Op | ChannelMap | MaxPooler | None:
        """What `forward` and `backward` both do, if `net/training_path` can run it instead."""
        return None

    def multiply_adds(self, bottom: Blobs, top: Blobs) -> int:
        """With a matrix or kernel of weights, in one forward pass."""
        op = self.describe(bottom, top)
        return op.multiply_adds(*(blob.shape for blob in bottom)) if op else 0

    def resume(self, passes: int) -> None:
        """Take the state that `passes` forward passes would have left, when training resumes."""


class Detector(Layer):
    """Its top has a row for each detection: image, label, score, xmin, ymin, xmax, ymax."""


class Evaluator(Layer):
    """Its top marks detections as right or wrong, in the rows that a solver computes mAP from."""

    images: Blob | None = None
    """The blob of an input or data layer from which the first bottom descends."""
