"""A whole-net pass: runs of describable layers become fused programs, and the rest run as usual."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...backends.workspace import Workspace
from ...blob import Blob
from ...runtime import device
from ...runtime.turns import Turns
from ..node import Node

if TYPE_CHECKING:
    from .segment import Segment


class FastPath:
    def __init__(
        self, nodes: list[Node], outputs: list[Blob], turns: Turns, workspace: Workspace
    ) -> None:
        self._nodes, self._outputs = nodes, outputs
        self._shared = turns, workspace
        self._inputs = [blob for node in nodes if node.is_input for blob in node.top]
        self._input_shapes = [blob.shape for blob in self._inputs]
        self._device = device.CPU
        self.stages: list[Segment | Node] = []
        self._segments: list[Segment] = []
        self._prefix: FastPath | None = None
        """For the first layers alone, as in feature extraction."""

    def run(self, keep: Sequence[Blob]) -> float:
        """Run the net and return the objective. `keep` will certainly be read afterwards."""
        if self._device is not device.current() or any(s.is_outdated for s in self._segments):
            self.reset()
        device.current().activate()
        if not self.stages:
            self._divide()
        self._input_shapes = [blob.shape for blob in self._inputs]
        for blob in keep:
            for segment in self._segments:
                segment.skipped.expect_read(blob.data_memory)
        objective = sum([stage.forward() for stage in self.stages], 0.0)
        if self._device.is_gpu:
            for stage in self.stages:
                stage.refresh_views()
        return objective

    def time_steps(self) -> dict[str, float]:
        """After a pass, run each stage again."""
        seconds: dict[str, float] = defaultdict(float)
        for stage in self.stages:
            if isinstance(stage, Node):
                start = time.perf_counter()
                stage.forward()
                self._device.wait()
                seconds[stage.name] += time.perf_counter() - start
            else:
                for label, duration in stage.time_steps():
                    seconds[label] += duration
        return seconds

    def prefix(self, last: int) -> "FastPath | None":
        """A path that is ready to run the layers up to `last`, unless that is a new request.

        Planning would not pay for a script that asks for each layer in turn.
        """
        if self._prefix is None or len(self._prefix._nodes) != last + 1:
            self.settle()
            self._prefix = FastPath(self._nodes[: last + 1], self._nodes[last].top, *self._shared)
            return None
        self._prefix.discard()
        self.settle(and_prefix=False)
        return self._prefix

    def discard(self) -> None:
        """Give up the values that the last pass skipped, because another pass follows."""
        if self._prefix:
            self._prefix.discard()
        for segment in self._segments:
            segment.skipped.discard()

    def settle(self, and_prefix: bool = True) -> None:
        """Leave every blob and layer as a layer-by-layer pass would have."""
        if self._prefix and and_prefix:
            self._prefix.settle()
        for segment in self._segments:
            segment.skipped.fill()
            segment.skipped.shapes_are_stale = True

    def before_reshape(self) -> None:
        """What follows a resized input loses its meaning. Every other blob keeps its values."""
        if self._prefix:
            self._prefix.before_reshape()
        shapes = zip(self._inputs, self._input_shapes, strict=True)
        resized = {blob for blob, shape in shapes if blob.shape != shape}
        for node in self._nodes:
            if not resized.isdisjoint(node.bottom):
                resized.update(node.top)
        for segment in self._segments:
            follows = [not resized.isdisjoint(node.bottom) for node in segment.nodes]
            if all(follows):
                segment.skipped.discard()
                for node in segment.nodes:
                    node.forget_forward()
            elif any(follows):
                segment.skipped.fill()
            segment.skipped.shapes_are_stale = True

    def reset(self) -> None:
        """Start anew, because blobs are about to get other storage."""
        self.settle()
        self.stages, self._segments, self._prefix = [], [], None

    def _divide(self) -> None:
        from .segment import Segment, runs_of  # imports Numba

        self._device = device.current()
        read_later = {blob.data_memory for blob in self._outputs}
        stages: list[Segment | Node] = []
        for run in reversed(list(runs_of(self._nodes, self._device))):
            if isinstance(run, list):
                self._segments.append(Segment(run, read_later, self._device, *self._shared))
                stages.append(self._segments[-1])
            elif not run.is_input:
                stages.append(run)
            nodes = run if isinstance(run, list) else [run]
            read_later.update(blob.data_memory for node in nodes for blob in node.bottom)
        self.stages = stages[::-1]
