"""Consecutive layers that run as one fused program, without anyone being able to tell.

The program writes only the blobs that are known to be needed; skipped.py supplies the others.
"""

from collections.abc import Set

from ...backends.cpu.lowering import FilterCache, filters_key, lower, supports
from ...backends.cpu.program import Program
from ...backends.fusion import fuse
from ...backends.workspace import Programs, Workspace
from ...blob import Blob
from ...plan.graph import Description, Graph, Value
from ...plan.ops import Op
from ...runtime.device import CPU, Array, Shape
from ...runtime.memory import Memory
from ...runtime.threads import get_num_threads
from ...runtime.turns import Turns
from ..node import Node
from ..wiring import check_size
from .skipped import FusedPass, SkippedBlobs
from .sources import Sources


def description_of(node: Node) -> Op | None:
    """The layer's operator, if a program can hold it."""
    op = None if any(node.loss_weights) else node.layer.describe(node.bottom, node.top)
    return op if op is not None and supports(op, node.bottom) else None


class Segment:
    def __init__(
        self, nodes: list[Node], read_later: Set[Memory], turns: Turns, workspace: Workspace
    ) -> None:
        self.nodes = nodes
        self._outside: list[Blob] = []
        inside: set[Blob] = set()
        for node in nodes:
            self._outside += [blob for blob in node.bottom if blob not in inside]
            inside.update(node.bottom, node.top)
        self._ranks = [blob.ndim for blob in self._outside]
        self._shapes: list[Shape] = []
        self._describe()
        written = self._graph.written
        required = {m for m in written if m in read_later or m in self._graph.inputs}
        self.skipped = SkippedBlobs(nodes, written, required, turns, workspace)

    def _describe(self) -> None:
        """Take the layers' descriptions, which hold their weights, anew."""
        self._wanted: Set[Memory] | None = None
        self._filters: FilterCache = {}
        self._graph = Graph(
            Description(node.name, description_of(node) or Op(), node.bottom, node.top)
            for node in self.nodes
        )
        weights = (blob.data_memory for node in self.nodes for blob in node.layer.blobs)
        self._sources = Sources(self._graph.inputs, weights)

    def forward(self) -> float:
        try:
            self.skipped.is_paused = True  # cheaper than `with paused()`
            program = self._prepare()
            if program is None:
                for node in self.nodes:
                    node.forward()
            else:
                self._sources.begin_pass()
                program.run(*self._arrays())
                self.skipped.left_by(
                    FusedPass(self._outside, self._shapes, self._sources, self._kept)
                )
        finally:
            self.skipped.is_paused = False
        return 0.0

    def time_steps(self) -> list[tuple[str, float]]:
        """After a pass, the seconds that each step of its program takes."""
        with self.skipped.paused():
            program = self._prepare()
            return [] if program is None else program.time_steps(*self._arrays())

    def _prepare(self) -> Program | None:
        """The program for the present shapes and weights. None if the layers have to do it."""
        shapes = [blob.shape for blob in self._outside]
        if shapes != self._shapes or self.skipped.shapes_are_stale:
            self.skipped.shapes_are_stale = True
            for node in self.nodes:
                node.reshape()
            blobs = (blob for node in self.nodes for blob in (*node.bottom, *node.top))
            if [len(shape) for shape in shapes] != self._ranks or not all(b.count for b in blobs):
                return None
            self._shapes, self.skipped.shapes_are_stale = shapes, False
        if self._sources.weights_changed():
            self._describe()
        if (wanted := self.skipped.wanted()) != self._wanted:
            self._plan_for(wanted)
        return self._programs.get((get_num_threads(), *shapes), self._lower)

    def _plan_for(self, wanted: Set[Memory]) -> None:
        self._wanted = None  # in case of an interrupt
        written = self._graph.written
        self._kept = [memory for memory in written if memory in wanted]
        self._plan = fuse(self._graph.steps, [written[memory] for memory in self._kept])
        keys = {filters_key(step) for step in self._plan.steps}
        self._filters = {key: self._filters[key] for key in keys & self._filters.keys()}
        self._programs: Programs[Program] = Programs()
        self._wanted = wanted

    def _lower(self) -> Program:
        check_size(self.nodes)
        return lower(
            self._plan, list(self._graph.inputs.values()), self._constants(), self._filters
        )

    def _constants(self) -> dict[Value, Array]:
        """Have the layers compute what depends on shapes alone."""
        plan = self._plan
        needed = {*plan.results, *(value for step in plan.steps for value in step.reads)}
        constants: dict[Value, Array] = {}
        for step in plan.constant_steps:
            if step.index is not None:
                self.nodes[step.index].forward()
            constants |= {v: v.blob.host_array().copy() for v in step.outputs if v in needed}
        return constants

    def _arrays(self) -> list[Array]:
        written = self._graph.written
        inputs = [
            self._sources.remember(memory) if memory in written else memory.read(CPU)
            for memory in self._graph.inputs
        ]
        return inputs + [memory.write(CPU) for memory in self._kept]
