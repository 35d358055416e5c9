"""Consecutive layers that run as one fused program, without anyone being able to tell.

The program writes only the blobs that are known to be needed. Touching any other makes the layers
run one by one, on the inputs and weights that the program saw. A blob that is read after pass after
pass, or that has a live view, joins those that the program writes.
"""

from collections import OrderedDict
from collections.abc import Iterator, Set
from contextlib import ExitStack, contextmanager

from ..blob import Blob
from ..cpu.lowering import FilterCache, filters_key, lower, supports
from ..cpu.program import Program
from ..cpu.threads import get_num_threads
from ..device import CPU, Array, Shape
from ..memory import Access, Memory
from ..plan.fusion import fuse
from ..plan.graph import Description, Graph, Value
from ..plan.ops import Op
from .node import Node
from .sources import Sources
from .wiring import check_size

_PROGRAMS_KEPT = 32
"""Enough for the sizes of an image pyramid."""
_PASSES_REMEMBERED = 16
"""A blob that was not read for so long is fused away again."""


def description_of(node: Node) -> Op | None:
    """The layer's operator, if a program can hold it."""
    op = None if any(node.loss_weights) else node.layer.describe(node.bottom, node.top)
    return op if op is not None and supports(op, node.bottom) else None


class Segment:
    def __init__(self, nodes: list[Node], read_later: Set[Memory]) -> None:
        self.nodes = nodes
        self._outside: list[Blob] = []
        inside: set[Blob] = set()
        for node in nodes:
            self._outside += [blob for blob in node.bottom if blob not in inside]
            inside.update(node.bottom, node.top)
        self._ranks = [blob.ndim for blob in self._outside]
        self._describe()
        written = self._graph.written
        self._required = {m for m in written if m in read_later or m in self._graph.inputs}
        self._lent = {memory for memory in written if memory.is_lent}
        self._last_read: dict[Memory, int] = {}
        self._habitual: set[Memory] = set()
        self._passes = 0
        self._is_pending = self._is_busy = False
        self._shapes: list[Shape] = []
        self._has_shapes = False
        self._result_shapes: list[tuple[Blob, Shape]] = []
        for memory in written:
            memory.observe(self)

    def _describe(self) -> None:
        """Take the layers' descriptions, which hold their weights, anew."""
        self._graph = Graph(
            Description(node.name, description_of(node) or Op(), node.bottom, node.top)
            for node in self.nodes
        )
        weights = (blob.data_memory for node in self.nodes for blob in node.layer.blobs)
        self._sources = Sources(self._graph.inputs, weights)
        self._filters: FilterCache = {}
        self._kept: list[Memory] | None = None

    def forward(self) -> float:
        self._is_busy = True
        try:
            program = self._prepare()
            if program is None:
                for node in self.nodes:
                    node.forward()
            else:
                self._sources.begin_pass()
                program.run(*self._arrays())
                self._passes += 1
                self._is_pending = True
        finally:
            self._is_busy = False
        return 0.0

    def time_steps(self) -> list[tuple[str, float]]:
        """After a pass, the seconds that each step of its program takes."""
        with self._busy():
            program = self._prepare()
            return [] if program is None else program.time_steps(*self._arrays())

    def _prepare(self) -> Program | None:
        """The program for the present shapes and weights. None if the layers have to do it."""
        shapes = [blob.shape for blob in self._outside]
        if shapes != self._shapes or not self._has_shapes or self._results_were_reshaped():
            self._has_shapes = False
            for node in self.nodes:
                node.reshape()
            self._shapes, self._has_shapes = shapes, True
            if [len(shape) for shape in shapes] != self._ranks:
                self._has_shapes = False
                return None
        if self._sources.weights_changed():
            self._describe()
        if (
            self._kept is None
            or self._lent
            or self._habitual
            or len(self._kept) > len(self._required)
        ):
            self._choose_kept()
        key = (get_num_threads(), *shapes)
        if key not in self._programs:
            self._programs[key] = self._lower()
            if len(self._programs) > _PROGRAMS_KEPT:
                self._programs.popitem(last=False)
        self._programs.move_to_end(key)
        return self._programs[key]

    def _results_were_reshaped(self) -> bool:
        return any(blob.shape != shape for blob, shape in self._result_shapes)

    def _choose_kept(self) -> None:
        self._lent = {memory for memory in self._lent if memory.is_lent}
        recent = self._passes - _PASSES_REMEMBERED
        self._habitual = {memory for memory in self._habitual if self._last_read[memory] > recent}
        wanted = self._required | self._lent | self._habitual
        if self._kept is None or wanted != set(self._kept):
            written = self._graph.written
            self._kept = [memory for memory in written if memory in wanted]
            self._plan = fuse(self._graph.steps, [written[memory] for memory in self._kept])
            keys = {filters_key(step) for step in self._plan.steps}
            self._filters = {key: self._filters[key] for key in keys & self._filters.keys()}
            self._programs: OrderedDict[object, Program | None] = OrderedDict()

    def _lower(self) -> Program | None:
        check_size(self.nodes)
        if any(blob.count == 0 for node in self.nodes for blob in (*node.bottom, *node.top)):
            return None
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
        written, kept = self._graph.written, self._kept or []
        self._result_shapes = [(written[m].blob, written[m].shape) for m in kept]
        inputs = [
            self._sources.remember(memory) if memory in written else memory.read(CPU)
            for memory in self._graph.inputs
        ]
        return inputs + [memory.write(CPU) for memory in kept]

    def before(self, access: Access, memory: Memory) -> None:
        if self._is_busy or memory in self._required:
            return
        if access is Access.LEND:
            self._lent.add(memory)
        last = self._last_read.get(memory, -_PASSES_REMEMBERED)
        if self._passes and (access is Access.LEND or self._is_pending):
            if 0 < self._passes - last < _PASSES_REMEMBERED:
                self._habitual.add(memory)
            self._last_read[memory] = self._passes
        if self._is_pending and memory not in (self._kept or ()):
            self._replay()

    def expect_read(self, memory: Memory) -> None:
        if memory in self._graph.written:
            self._habitual.add(memory)
            self._last_read[memory] = self._passes

    def discard(self) -> None:
        self._is_pending = self._sources.needs_inputs = False

    def forget_shapes(self) -> None:
        self._has_shapes = False

    def settle(self) -> None:
        if self._is_pending:
            self._replay()
        self.forget_shapes()

    def _replay(self) -> None:
        """Fill the skipped blobs. Inputs, weights and the kept blobs stay as they are now."""
        self.discard()
        stand_ins = {memory: memory.peek().copy() for memory in self._kept or ()}
        stand_ins |= self._sources.earlier
        with self._busy(), ExitStack() as stack:
            for blob, shape in zip(self._outside, self._shapes, strict=True):
                stack.callback(blob.reshape, *blob.shape)
                blob.reshape(*shape)
            for memory, contents in stand_ins.items():
                stack.enter_context(memory.standing_in(contents))
            for node in self.nodes:
                node.forward()

    @contextmanager
    def _busy(self) -> Iterator[None]:
        self._is_busy = True
        try:
            yield
        finally:
            self._is_busy = False
