"""Consecutive layers that run as one fused program, without anyone being able to tell.

The program writes only the blobs that are known to be needed; skipped.py supplies the others.
"""

import importlib
from collections.abc import Iterator, Sequence, Set
from typing import cast

from ...backends.fusion import fuse
from ...backends.lowering import Backend, FilterCache, Program, filters_key
from ...backends.workspace import Programs, Workspace
from ...errors import ModelError
from ...plan.graph import Graph
from ...plan.passes import decomposed, parts_of
from ...runtime.device import Array, Device, Shape
from ...runtime.memory import Memory
from ...runtime.threads import get_num_threads
from ...runtime.turns import Turns
from ..node import Node
from ..tracing import Trace
from ..wiring import check_size
from .skipped import FusedPass, SkippedBlobs
from .sources import Sources

_MOST_KNOWN_SIZES = 64


def _backend(device: Device) -> Backend:
    name = f"caffe_py.backends.{'cuda' if device.is_gpu else 'cpu'}.rules"
    return cast(Backend, importlib.import_module(name))


def runs_of(nodes: Sequence[Node], device: Device) -> Iterator[list[Node] | Node]:
    """Each run of layers that can be fused, and each other layer. A detector ends its run."""
    lowers, run = _backend(device).lowers, []
    for node in nodes:
        step = Trace([node]).layers[0] if node.bottom and not any(node.loss_weights) else None
        fuses = step and all(part in lowers or part.op.evaluate for part in parts_of(step, lowers))
        if fuses:
            run.append(node)
        if run and not (step and fuses and step.op.rows_axis is None):
            yield run
            run = []
        if not fuses:
            yield node
    if run:
        yield run


class Segment:
    def __init__(
        self,
        nodes: list[Node],
        read_later: Set[Memory],
        device: Device,
        turns: Turns,
        workspace: Workspace,
    ) -> None:
        self.nodes, self._device, self._backend = nodes, device, _backend(device)
        self._describe()
        self._outside = list(self._trace.inputs)
        self._ranks = [blob.ndim for blob in self._outside]
        self._shapes: list[Shape] = []
        self._known_shapes: dict[tuple[Shape, ...], list[tuple[list[Shape], list[Shape]]]] = {}
        """Each layer's bottoms and tops, for sizes that recur as in an image pyramid."""
        written = self._trace.written
        required = {m for m in written if m in read_later or m in self._input_memories}
        has_rows = self._trace.layers[-1].op.rows_axis is not None
        self._rows = nodes[-1].top[0] if has_rows else None
        """Where a detector's rows go, which the program returns."""
        if self._rows:
            required.add(self._rows.data_memory)
        self.skipped = SkippedBlobs(nodes, written, required, turns, workspace)

    def _describe(self) -> None:
        """Take the layers' descriptions, which hold their weights, anew."""
        self._wanted: Set[Memory] | None = None
        self._filters: FilterCache = {}
        self._trace = Trace(self.nodes)
        self._input_memories = [blob.data_memory for blob in self._trace.inputs]
        weights = (blob.data_memory for node in self.nodes for blob in node.layer.blobs)
        self._sources = Sources(self._input_memories, weights, self._device)

    @property
    def is_outdated(self) -> bool:
        """Whether its detector has been told to save its results, which only the layer can."""
        last = self.nodes[-1]
        return bool(self._rows) and last.layer.describe(last.bottom, last.top) is None

    def forward(self) -> float:
        try:
            self.skipped.is_paused = True  # cheaper than `with paused()`
            program = self._prepare()
            if program is None:
                for node in self.nodes:
                    node.forward()
            else:
                self._sources.begin_pass({blob.data_memory: blob.count for blob in self._outside})
                rows = program.run(*self._arrays())
                if self._rows and rows is not None:
                    self._rows.reshape(*rows.shape)
                    self._rows.load(rows)
                self.skipped.left_by(
                    FusedPass(self._outside, self._shapes, self._sources, self._kept)
                )
        finally:
            self.skipped.is_paused = False
        return 0.0

    def refresh_views(self) -> None:
        """Bring what a GPU has written into the NumPy views that users hold."""
        for memory in self.skipped.wanted():
            memory.refresh_views()

    def time_steps(self) -> list[tuple[str, float]]:
        """After a pass, the seconds that each step of its program takes."""
        with self.skipped.paused():
            program = self._prepare()
            return [] if program is None else program.time_steps(*self._arrays())

    def _prepare(self) -> Program | None:
        """The program for the present shapes and weights. None if the layers have to do it."""
        shapes = [blob.shape for blob in self._outside]
        weights_changed = self._sources.weights_changed()
        if weights_changed:
            self._known_shapes.clear()
            self.skipped.shapes_are_stale = True  # the layers check their weights' sizes
        if shapes != self._shapes or self.skipped.shapes_are_stale:
            self.skipped.shapes_are_stale = True
            if not self._reshape(shapes):
                return None
            self._shapes, self.skipped.shapes_are_stale = shapes, False
        if weights_changed:
            self._describe()
        if (wanted := self.skipped.wanted()) != self._wanted:
            self._plan_for(wanted)
        return self._programs.get((get_num_threads(), *shapes), self._lower)

    def _reshape(self, shapes: list[Shape]) -> bool:
        """Carry the inputs' shapes through the layers, and tell whether a program can take them."""
        if known := self._known_shapes.get(key := tuple(shapes)):
            for node, (bottom_shapes, top_shapes) in zip(self.nodes, known, strict=True):
                node.resume_shapes(bottom_shapes, top_shapes)
            return True
        for node in self.nodes:
            node.reshape()
        blobs = (blob for node in self.nodes for blob in (*node.bottom, *node.top))
        if [len(shape) for shape in shapes] != self._ranks or not all(b.count for b in blobs):
            return False
        if len(self._known_shapes) == _MOST_KNOWN_SIZES:
            self._known_shapes.clear()
        self._known_shapes[key] = [(node.bottom_shapes, node.top_shapes) for node in self.nodes]
        return True

    def _plan_for(self, wanted: Set[Memory]) -> None:
        self._wanted = None  # in case of an interrupt
        written = self._trace.written
        self._kept = [memory for memory in written if memory in wanted]
        self._stored = [m for m in self._kept if not (self._rows and m is self._rows.data_memory)]
        self._graph = decomposed(self._resized(self._trace.graph()), self._backend.lowers)
        self._plan = fuse(self._graph, [written[memory] for memory in self._kept])
        keys = {filters_key(step) for step in self._plan.steps}
        self._filters = {key: self._filters[key] for key in keys & self._filters.keys()}
        self._programs: Programs[Program] = Programs()
        self._wanted = wanted

    def _resized(self, graph: Graph) -> Graph:
        graph.resize({value: blob.shape for blob, value in self._trace.inputs.items()})
        return graph

    def _lower(self) -> Program:
        check_size(self.nodes)
        self._resized(self._graph)
        for node, step in zip(self.nodes, self._trace.layers, strict=True):
            shapes = [value.shape for value in step.outputs]
            if step.op.rows_axis is None and shapes != [blob.shape for blob in node.top]:
                raise ModelError(f"{node.declaration}: Its operator gives other shapes than it.")
        return self._backend.lower(self._plan, list(self._trace.inputs.values()), self._filters)

    def _arrays(self) -> list[Array]:
        written = self._trace.written
        inputs = [
            self._sources.remember(memory) if memory in written else self._sources.seen(memory)
            for memory in self._input_memories
        ]
        return inputs + [memory.overwrite(self._device) for memory in self._stored]
