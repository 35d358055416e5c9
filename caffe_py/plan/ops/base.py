"""What every operator has, and those that stand at the edges of a graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from ...blob import nchw
from ...errors import ShapeError
from ...runtime.device import Array, Shape

V = TypeVar("V")


class Add(Protocol[V]):
    """Adds an operator to a graph, and returns its output."""

    def __call__(self, op: "Op", /, *inputs: V) -> V: ...


@dataclass(frozen=True, eq=False)
class Weight:
    """A learned input, by name. Its values are read only by `np.asarray`."""

    name: str
    shape: Shape
    read: Callable[[], Array]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        values = self.read().reshape(self.shape)
        return np.array(values, dtype) if copy else np.asarray(values, dtype)


Learned: TypeAlias = Weight | Array


@dataclass_transform(eq_default=False)
class Op:
    """Each subclass is a frozen dataclass."""

    reads: ClassVar[slice] = slice(None)
    """The inputs whose values matter. The others only lend their shapes."""
    decides: ClassVar[bool] = False
    """Whether rounding in the inputs can change the outputs by much."""
    rows_axis: ClassVar[int | None] = None
    """The outputs' axis whose size depends on the inputs' values. `shapes` gives it as 1."""
    evaluate: ClassVar[Any] = None
    """Where defined, the outputs for NumPy inputs, which lets constants be folded."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)

    def shapes(self, *inputs: Shape) -> list[Shape]:
        """The outputs' shapes. Raises ShapeError if the inputs do not fit."""
        return [inputs[0]]

    def multiply_adds(self, *inputs: Shape) -> int:
        """With a matrix or kernel of weights. Other arithmetic is left out."""
        return 0

    def parts(self, add: Add[V], *inputs: V) -> V | None:
        """The same in simpler operators, for whoever has no rule for this one."""
        return None


class Opaque(Op):
    """A layer that has no operator. Only its own `forward` can run it."""

    tops: tuple[Shape, ...] = ()

    def shapes(self, *inputs: Shape) -> list[Shape]:
        return list(self.tops)


class Input(Opaque):
    """Values that are given from outside."""


class Constant(Op):
    """The outputs depend on the inputs' shapes alone. A subclass says how."""

    reads = slice(0)

    def shapes(self, *inputs: Shape) -> list[Shape]:
        raise ShapeError("A constant has to define its shapes and its values.")


class Weights(Constant):
    """A learned array as a value."""

    values: Learned

    def shapes(self, *inputs: Shape) -> list[Shape]:
        return [self.values.shape]

    def evaluate(self) -> list[Array]:
        return [np.asarray(self.values)]


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def image(shape: Shape) -> tuple[int, int, int, int]:
    if len(shape) != 4:
        raise ShapeError(f"Expected the axes (N, C, H, W), but found the shape {shape}.")
    return nchw(shape)


def common(*shapes: Shape) -> Shape:
    if len(set(shapes)) > 1:
        raise ShapeError(f"Its bottoms must have one shape, but have the shapes {list(shapes)}.")
    return shapes[0]


def with_channels(shape: Shape, *operands: Array | float) -> Shape:
    """`shape`, if each operand is a number or has a value for each channel."""
    for operand in operands:
        if np.ndim(operand) and shape[1:2] != np.shape(operand):
            raise ShapeError(f"Expected {np.size(operand)} channels, but found the shape {shape}.")
    return shape
