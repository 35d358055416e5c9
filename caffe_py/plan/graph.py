"""Layers' descriptions as a graph in which every value is written once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..blob import Blob
from ..runtime.device import Shape
from ..runtime.memory import Memory
from . import ops


class Description(NamedTuple):
    name: str
    op: ops.Op
    bottom: Sequence[Blob]
    top: Sequence[Blob]


@dataclass(eq=False)
class Value:
    """One state of a blob. An in-place layer makes a new value in the same blob."""

    blob: Blob

    @property
    def shape(self) -> Shape:
        return self.blob.shape


@dataclass(eq=False)
class Step:
    """An operator, followed by what has been fused into it, in the order of these fields."""

    name: str
    op: ops.Op
    inputs: list[Value]
    outputs: list[Value]
    index: int | None = None
    """Which description it comes from."""
    affines: tuple[ops.Affine, ...] = ()
    residual: Value | None = None
    activation: ops.Activation | None = None
    pool: "Step | None" = None
    feeds_pointwise: bool = False
    """A depthwise convolution that only a 1x1 convolution reads."""
    siblings: tuple["Step", ...] = ()
    """Convolutions of the same input, to be computed as further channels of this one."""

    @property
    def reads(self) -> list[Value]:
        if isinstance(self.op, ops.Constant):
            return []
        return self.inputs if self.residual is None else [*self.inputs, self.residual]

    @property
    def writes(self) -> list[Value]:
        own = self.outputs if self.pool is None else self.pool.outputs
        return own + [value for sibling in self.siblings for value in sibling.outputs]


class Graph:
    """Follows storage, not names: as in Caffe, writing to a blob changes those that share it."""

    def __init__(self, descriptions: Iterable[Description]) -> None:
        self.steps: list[Step] = []
        self.inputs: dict[Memory, Value] = {}
        """What each memory that comes from outside holds at the start."""
        self.written: dict[Memory, Value] = {}
        """What each memory that a step writes holds at the end."""
        self._views: dict[Memory, dict[Blob, Value]] = {}
        for index, description in enumerate(descriptions):
            self._add(index, description)

    def _add(self, index: int, description: Description) -> None:
        name, op, bottom, top = description
        inputs = [self._read(blob) for blob in bottom]
        outputs = [Value(blob) for blob in top]
        source = bottom[0].data_memory if bottom else None
        if all(blob.data_memory is source and blob not in bottom for blob in top):
            self._views[bottom[0].data_memory].update(zip(top, outputs, strict=True))
        else:
            for blob, value in zip(top, outputs, strict=True):
                self.written[blob.data_memory] = value
                self._views[blob.data_memory] = {blob: value}
        self.steps.append(Step(name, op, inputs, outputs, index))

    def _read(self, blob: Blob) -> Value:
        memory = blob.data_memory
        if memory not in self._views:
            self.inputs[memory] = Value(blob)
            self._views[memory] = {blob: self.inputs[memory]}
        views = self._views[memory]
        if blob not in views:
            latest, views[blob] = next(iter(views.values())), Value(blob)
            self.steps.append(Step("view", ops.Reshape(), [latest], [views[blob]]))
        return views[blob]
