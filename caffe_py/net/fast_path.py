"""A whole-net pass: runs of describable layers become fused programs, and the rest run as usual."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..blob import Blob
from ..plan.ops import Op
from .node import Node

if TYPE_CHECKING:
    from .segment import Segment


class FastPath:
    def __init__(self, nodes: list[Node], outputs: list[Blob]) -> None:
        self._nodes, self._outputs = nodes, outputs
        self._inputs = [blob for node in nodes if node.type == "Input" for blob in node.top]
        self._input_shapes = [blob.shape for blob in self._inputs]
        self.stages: list[Segment | Node] = []
        self._segments: list[Segment] = []

    def run(self, keep: Sequence[Blob]) -> float:
        """Run the net and return the objective. `keep` will certainly be read afterwards."""
        if not self.stages:
            self._divide()
        self._input_shapes = [blob.shape for blob in self._inputs]
        for blob in keep:
            for segment in self._segments:
                segment.skipped.expect_read(blob.data_memory)
        return sum([stage.forward() for stage in self.stages], 0.0)

    def discard(self) -> None:
        """Give up the values that the last pass skipped, because another pass follows."""
        for segment in self._segments:
            segment.skipped.discard()

    def settle(self) -> None:
        """Leave every blob and layer as a layer-by-layer pass would have."""
        for segment in self._segments:
            segment.skipped.fill()
            segment.skipped.shapes_are_stale = True

    def before_reshape(self) -> None:
        """What follows a resized input loses its meaning. Every other blob keeps its values."""
        shapes = zip(self._inputs, self._input_shapes, strict=True)
        resized = {blob for blob, shape in shapes if blob.shape != shape}
        for node in self._nodes:
            if not resized.isdisjoint(node.bottom):
                resized.update(node.top)
        for segment in self._segments:
            follows = [not resized.isdisjoint(node.bottom) for node in segment.nodes]
            if all(follows):
                segment.skipped.discard()
            elif any(follows):
                segment.skipped.fill()
            segment.skipped.shapes_are_stale = True

    def reset(self) -> None:
        """Start anew, because blobs are about to get other storage."""
        self.settle()
        self.stages, self._segments = [], []

    def _divide(self) -> None:
        from .segment import Segment, description_of  # imports Numba

        described: list[tuple[Node, Op | None]] = [(n, description_of(n)) for n in self._nodes]
        runs = [
            (fused, [node for node, _ in run])
            for fused, run in itertools.groupby(described, key=lambda pair: pair[1] is not None)
        ]
        read_later = {blob.data_memory for blob in self._outputs}
        stages: list[Segment | Node] = []
        for fused, nodes in reversed(runs):
            if fused:
                self._segments.append(Segment(nodes, read_later))
                stages.append(self._segments[-1])
            else:
                stages += [node for node in reversed(nodes) if node.type != "Input"]
            read_later.update(blob.data_memory for node in nodes for blob in node.bottom)
        self.stages = stages[::-1]
