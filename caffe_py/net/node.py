"""A layer in its place in a net."""

from dataclasses import dataclass, field

from ..blob import Blob
from ..device import Shape
from ..errors import CaffeError, ModelError
from ..layer import Layer
from ..proto.caffe_pb2 import LayerParameter


@dataclass(frozen=True)
class Declaration:
    """A layer as its file gives it."""

    param: LayerParameter
    source: str
    line: int | None = None

    def __str__(self) -> str:
        place = self.source if self.line is None else f"{self.source}:{self.line}"
        return f'{place}: layer "{self.param.name}" ({self.param.type})'

    def __enter__(self) -> None:
        """As a context, it puts the file, line and layer in front of our errors' messages."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, CaffeError):
            error.args = (f"{self}: {error}",)


@dataclass(eq=False)
class Node:
    declaration: Declaration
    layer: Layer
    bottom: list[Blob]
    top: list[Blob]
    bottom_names: list[str]
    top_names: list[str]
    loss_weights: list[float]
    """One for each top."""
    needs_backward: bool = False
    propagate_down: list[bool] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.name, self.type = self.declaration.param.name, self.declaration.param.type
        self._forward_shapes: list[Shape] | None = None
        self._weighted_counts = {i: -1 for i, weight in enumerate(self.loss_weights) if weight}

    def reshape(self) -> None:
        with self.declaration:
            self.layer.reshape(self.bottom, self.top)
        for i, count in self._weighted_counts.items():
            # Caffe keeps a loss weight in the top's gradient, where scripts may change it.
            if count != self.top[i].count:
                self._weighted_counts[i] = self.top[i].count
                self.top[i].grad = self.loss_weights[i]

    def forward(self) -> float:
        """Reshape and run the layer, and return its share of the objective."""
        self.reshape()
        with self.declaration:
            self.layer.forward(self.bottom, self.top)
        self._forward_shapes = [blob.shape for blob in self.bottom]
        losses = (self.top[i] for i in self._weighted_counts)
        return sum((float((top.array * top.grad).sum()) for top in losses), 0.0)

    def backward(self) -> None:
        if self.needs_backward:
            with self.declaration:
                if self._forward_shapes != [blob.shape for blob in self.bottom] and self.bottom:
                    raise ModelError("Run forward first, with the bottoms' present shapes.")
                self.layer.backward(self.top, self.propagate_down, self.bottom)
