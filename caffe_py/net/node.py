"""A layer in its place in a net."""

from contextlib import suppress
from dataclasses import dataclass, field

from .. import limits
from ..blob import Blob
from ..errors import CaffeError, LimitError, ModelError, out_of_memory
from ..layer import Layer
from ..plan import ops
from ..proto.caffe_pb2 import LayerParameter
from ..runtime import device
from ..runtime.device import Shape

_EAGER_WEIGHTS = 1 << 16
"""A larger top gets its loss weight only when it is run: building a net allocates nothing."""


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
        elif isinstance(error, MemoryError):
            raise LimitError(f"{self}: {out_of_memory(error)}") from error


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
    bottom_shapes: list[Shape] = field(default_factory=list)
    top_shapes: list[Shape] = field(default_factory=list)
    """Both as they were at the last `reshape`."""
    overwritten_bottoms: list[int] = field(default_factory=list)
    """Those that an earlier layer changes through another blob, once a check has looked."""

    def __post_init__(self) -> None:
        self.name, self.type = self.declaration.param.name, self.declaration.param.type
        self.is_input, self.is_split = self.layer.role == "input", self.layer.role == "split"
        self._forward_shapes: list[Shape] | None = None
        self._has_gradients = False
        self._weighted_counts = {i: -1 for i, weight in enumerate(self.loss_weights) if weight}

    def operator(self) -> ops.Op:
        """What the layer describes itself as, if that gives the shapes that the layer does."""
        tops = tuple(self.top_shapes)
        op = ops.Input(tops) if self.is_input else self.layer.describe(self.bottom, self.top)
        with suppress(CaffeError):
            if op and (op.rows_axis is not None or op.shapes(*self.bottom_shapes) == list(tops)):
                return op
        return ops.Opaque(tops)

    def reshape(self) -> None:
        with self.declaration:
            shapes = [blob.shape for blob in self.bottom]
            self.layer.reshape(self.bottom, self.top)
        self.bottom_shapes, self.top_shapes = shapes, [blob.shape for blob in self.top]
        if self._weighted_counts:
            self._store_loss_weights(most=_EAGER_WEIGHTS)

    def resume_shapes(self, bottom_shapes: list[Shape], top_shapes: list[Shape]) -> None:
        """Those of an earlier `reshape`, without asking the layer. `forward` will ask it."""
        self.bottom_shapes, self.top_shapes = bottom_shapes, top_shapes
        for blob, shape in zip(self.top, top_shapes, strict=True):
            blob.reshape(*shape)

    def _store_loss_weights(self, most: int = limits.BLOB_ELEMENTS) -> None:
        for i, count in self._weighted_counts.items():
            # Caffe keeps a loss weight in the top's gradient, where scripts may change it.
            if count != self.top[i].count <= most:
                self._weighted_counts[i] = self.top[i].count
                self.top[i].grad = self.loss_weights[i]

    def forward(self) -> float:
        """Reshape and run the layer, and return its share of the objective."""
        self.begin_forward()
        with self.declaration:
            self.layer.forward(self.bottom, self.top)
            self.end_forward()
            losses = (self.top[i] for i in self._weighted_counts)
            return sum((float((top.array * top.grad).sum()) for top in losses), 0.0)

    def begin_forward(self) -> None:
        self.reshape()
        with self.declaration:
            if self.bottom_shapes != self._forward_shapes:
                self.require_memory()
                self._has_gradients = False
            self._store_loss_weights()

    def end_forward(self) -> None:
        self._forward_shapes = [blob.shape for blob in self.bottom]

    @property
    def has_run_forward(self) -> bool:
        """With the bottoms' present shapes."""
        return self._forward_shapes == [blob.shape for blob in self.bottom]

    def refresh_views(self) -> None:
        """Bring what `forward` has written on a GPU into the NumPy views that users hold."""
        for blob in (*self.top, *self.layer.blobs):
            blob.data_memory.refresh_views()

    def forget_forward(self) -> None:
        """The last pass was of other shapes, so `backward` has nothing to go by."""
        self._forward_shapes = []

    def require_memory(self) -> None:
        """Refuse a step that the host cannot hold. A GPU's allocator refuses by itself."""
        if not device.current().is_gpu:
            values = self.layer.working_values(self.bottom, self.top)
            limits.require_memory(values * self.layer.dtype.itemsize)

    def begin_backward(self) -> None:
        if not self._has_gradients:
            self.require_memory()
            self._has_gradients = True

    def backward(self) -> None:
        if not self.needs_backward:
            return
        with self.declaration:
            if self._forward_shapes not in (None, [blob.shape for blob in self.bottom]):
                raise ModelError("Run forward first, with the bottoms' present shapes.")
            self.begin_backward()
            try:
                self.layer.backward(self.top, self.propagate_down, self.bottom)
            except (AttributeError, ValueError) as error:
                # Scripts may skip forward, which works unless the layer keeps state from it.
                if self._forward_shapes is None:
                    raise ModelError("Run forward first.") from error
                raise
