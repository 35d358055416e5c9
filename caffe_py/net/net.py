"""The Net class, in the shape of pycaffe's."""

import functools
import logging
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..backends.workspace import Workspace
from ..blob import Blob
from ..errors import LimitError, ModelError, WeightsError, out_of_memory
from ..formats.prototxt import NetFile, read_net
from ..formats.weights import WeightsFile
from ..plan.graph import Graph
from ..proto.caffe_pb2 import TEST, TRAIN, NetParameter
from ..registry import Factory, create_layer
from ..runtime import device
from ..runtime.device import Array, Shape
from ..runtime.files import ScriptPath
from ..runtime.turns import Turns
from .audit import Pairing, WeightsAudit
from .batches import Arrays, in_batches
from .fast_path.path import FastPath
from .gradients import mark_backward
from .index import NetIndex
from .node import Node
from .parameters import collect_parameters
from .rewriting import insert_splits, layers_left_out, select_layers, tops_left_out
from .tracing import Trace
from .weights import load_weights, save_caffemodel, save_hdf5, share_weights
from .wiring import wire

if TYPE_CHECKING:
    from .training_path.path import TrainingPath

_log = logging.getLogger("caffe_py")

PRECISIONS = "float32", "bfloat16"

Callback = Callable[[int], object]
"""Is given the index of a layer."""

_Method = TypeVar("_Method", bound=Callable[..., object])


def _in_turn(method: _Method) -> _Method:
    @functools.wraps(method)
    def wrapper(net: "Net", /, *args: object, **kwargs: object) -> object:
        with net._turns.lock, net._workspace:
            return method(net, *args, **kwargs)

    return cast(_Method, wrapper)


class Net(NetIndex):
    """A net, built from a prototxt file or an already parsed definition.

    `Net(prototxt, phase)`, `Net(prototxt, weights, phase)` and `Net(prototxt, phase, weights=...)`
    all work as in pycaffe. The phase defaults to TEST. `factory` makes each layer.
    """

    def __init__(
        self,
        network_file: ScriptPath | NetFile | NetParameter,
        *positional: Any,
        phase: int = TEST,
        level: int = 0,
        stages: Iterable[str] | None = None,
        weights: ScriptPath | WeightsFile | None = None,
        dtype: DTypeLike = np.float32,
        factory: Factory = create_layer,
    ) -> None:
        if positional and isinstance(positional[0], str | bytes | os.PathLike):
            weights, positional = positional[0], positional[1:]
        by_keyword = (phase, level, stages, weights)
        phase, level, stages, weights = positional + by_keyword[len(positional) :]
        if phase not in (TRAIN, TEST):
            raise ModelError(f"The phase must be caffe.TRAIN or caffe.TEST, not {phase!r}.")
        self.definition = _definition(network_file)
        self.phase = phase
        selected = select_layers(self.definition, phase, level, stages or ())
        elsewhere = tops_left_out(self.definition, selected)
        nodes, blobs = wire(insert_splits(selected, elsewhere), np.dtype(dtype), factory)
        absent = layers_left_out(self.definition, selected)
        super().__init__(self.definition.param.name, nodes, blobs, elsewhere, absent)
        self.learnable = collect_parameters(self.nodes)
        mark_backward(self.nodes, self.definition.param.force_backward)
        self._callbacks: dict[str, list[Callback]] = {}
        self._turns, self._workspace = Turns(), Workspace()
        self._guard_blobs()
        outputs = [blobs[name] for name in self.outputs]
        self._fast_path = FastPath(self.nodes, outputs, self._turns, self._workspace)
        self._training_path: TrainingPath | None = None
        for parameters in self.params.values():
            parameters.before_replacing = weakref.WeakMethod(self._fast_path.reset)
        self._backward_followed = [False, False]
        """For each of the last two forward passes."""
        self._is_float32 = np.dtype(dtype) == np.float32
        self._runs_fast = phase == TEST and self._is_float32
        self.audit = WeightsAudit(self.nodes)
        self._unchecked_shapes: list[Shape] | None = self._input_shapes()
        if weights is not None:
            self.copy_from(weights)

    @_in_turn
    def graph(self, outputs: Sequence[str] | None = None) -> Graph:
        """The net at its inputs' present shapes. A step's `layers` are indices of `nodes`."""
        names = self.outputs if outputs is None else outputs
        self.check_names(names)
        self.reshape()
        return Trace(self.nodes).graph((name, self.blobs[name]) for name in names)

    def _guard_blobs(self) -> None:
        for node in sorted(self.nodes, key=lambda node: node.layer.has_own_threads):
            for blob in (*node.bottom, *node.top, *node.layer.blobs):
                blob.turns = None if node.layer.has_own_threads else self._turns

    @property
    def declared_nodes(self) -> list[Node]:
        """The layers of the definition, without the Splits that were added between them."""
        names = {layer.name for layer in self.definition.param.layer}
        return [node for node in self.nodes if node.name in names]

    @_in_turn
    def forward(
        self,
        blobs: Sequence[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: ArrayLike,
    ) -> Arrays:
        """Run the layers from `start` to `end`, and return the outputs and the named `blobs`."""
        first, last = self._position(start, 0), self._position(end, len(self.nodes) - 1)
        wanted = [*(self.outputs if end is None else self.top_names[end]), *(blobs or ())]
        self.check_names(wanted)
        if inputs:
            self._check_arrays(inputs, self.inputs, "inputs")
        path = None
        if start is None and end is None:
            path = self._fast_path
            path.discard()
        elif start is None and self._runs_fast:
            path = self._fast_path.prefix(last)
        for name, values in inputs.items():
            self.blobs[name].writable_host_array()[...] = values
        self._run(path, first, last, keep=[self.blobs[name] for name in blobs or ()])
        return {name: self.blobs[name].data for name in wanted}

    @_in_turn
    def forward_loss(self, keep: Sequence[Blob] = ()) -> float:
        """Run the whole net on the inputs that it holds, and return the objective."""
        self._fast_path.discard()
        return self._run(self._fast_path, 0, len(self.nodes) - 1, keep)

    @_in_turn
    def time_steps(self) -> dict[str, float]:
        """Run the net, and give the seconds of each fused step and each layer that runs alone."""
        self.forward()
        return self._fast_path.time_steps()

    def _run(self, path: FastPath | None, first: int, last: int, keep: Sequence[Blob]) -> float:
        is_training = all(self._backward_followed)  # backward needs every blob anyway
        self._backward_followed = [self._backward_followed[1], False]
        if path is None or is_training or not self._runs_fast:
            return self.forward_layers(first, last)
        try:
            self._check_before_running(self.nodes[: last + 1])
            if self._training_path:
                self._training_path.forget()
            return path.run(keep)
        except MemoryError as error:
            raise LimitError(f"{self.definition.source}: {out_of_memory(error)}") from error

    @_in_turn
    def forward_layers(self, start: int, end: int) -> float:
        """Run layers `start` to `end`, inclusive, one by one."""
        self._check_before_running(self.nodes[start : end + 1])
        self._fast_path.settle()
        device.current().activate()
        indices = range(start, end + 1)
        if path := self._usable_training_path():
            return path.forward(indices)
        loss = sum((node.forward() for node in self._visit(indices, "forward")), 0.0)
        self.refresh_views()
        return loss

    @_in_turn
    def backward(
        self,
        diffs: Sequence[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **top_diffs: ArrayLike,
    ) -> Arrays:
        """Run backward from `start` down to `end`, and return the inputs' and named gradients."""
        first, last = self._position(start, len(self.nodes) - 1), self._position(end, 0)
        wanted = [*(self.inputs if end is None else self.bottom_names[end]), *(diffs or ())]
        if end is not None and end in self.blobs:  # what the SSD fork returns
            wanted.append(end)
        self.check_names(wanted)
        if top_diffs:
            self._check_arrays(top_diffs, self.outputs, "outputs")
        for name, values in top_diffs.items():
            self.blobs[name].diff[...] = values
        self.backward_layers(first, last)
        return {name: self.blobs[name].diff for name in wanted}

    @_in_turn
    def backward_layers(self, start: int, end: int) -> None:
        """Run layers `start` down to `end`, inclusive."""
        self._fast_path.settle()
        self._backward_followed[1] = True
        device.current().activate()
        indices = range(start, end - 1, -1)
        if path := self._usable_training_path():
            path.backward(indices)
            return
        for node in self._visit(indices, "backward"):
            node.backward()
        self.refresh_views()

    _forward, _backward = forward_layers, backward_layers  # pycaffe's names

    def _usable_training_path(self) -> "TrainingPath | None":
        if self._callbacks or device.current().is_gpu or not self._is_float32:
            if self._training_path:
                self._training_path.undo()
            return None
        from .training_path.path import TrainingPath  # imports Numba

        self._training_path = self._training_path or TrainingPath(self.nodes)
        return self._training_path

    def _visit(self, indices: range, direction: str) -> Iterator[Node]:
        """Yield each node between its callbacks."""
        before, after = (self._callbacks.get(f"{x}_{direction}", ()) for x in ("before", "after"))
        for index in indices:
            for callback in before:
                callback(index)
            yield self.nodes[index]
            for callback in after:
                callback(index)

    def _add_callback(self, moment: str, callback: Callback) -> None:
        self._callbacks.setdefault(moment, []).append(callback)
        self._runs_fast = False  # the fast path has no moments between layers

    before_forward = functools.partialmethod(_add_callback, "before_forward")
    after_forward = functools.partialmethod(_add_callback, "after_forward")
    before_backward = functools.partialmethod(_add_callback, "before_backward")
    after_backward = functools.partialmethod(_add_callback, "after_backward")

    @_in_turn
    def forward_all(self, blobs: Sequence[str] | None = None, **inputs: ArrayLike) -> Arrays:
        """As `forward`, for any number of samples."""
        size = self._blobs[0].shape[0]
        return in_batches(inputs, size, lambda batch: self.forward(blobs, None, None, **batch))[0]

    @_in_turn
    def forward_backward_all(
        self,
        blobs: Sequence[str] | None = None,
        diffs: Sequence[str] | None = None,
        **arrays: ArrayLike,
    ) -> tuple[Arrays, Arrays]:
        """Values and gradients for any number of samples, given inputs and outputs' gradients."""

        def forward(batch: Arrays) -> Arrays:
            inputs = {name: batch.pop(name) for name in self.inputs if name in batch}
            return self.forward(blobs, None, None, **inputs)

        def backward(top_diffs: Arrays) -> Arrays:
            return self.backward(diffs, None, None, **top_diffs)

        values, gradients = in_batches(arrays, self._blobs[0].shape[0], forward, backward)
        return values, gradients

    @_in_turn
    def reshape(self) -> None:
        """Carry the inputs' shapes through the net without running it."""
        self._fast_path.before_reshape()
        for node in self.nodes:
            node.reshape()

    @_in_turn
    def forget_plan(self) -> None:
        """Give up the fused plan, and the values that it skipped, to connect the nodes anew."""
        self._fast_path.discard()
        self._fast_path.reset()
        self._training_path = None

    @_in_turn
    def set_precision(self, precision: str) -> str:
        """Allow "bfloat16" products in convolutions, or go back to "float32".

        Returns the precision that counts from now on: a CPU without bfloat16 keeps float32.
        """
        from ..backends.cpu.target import HAS_BFLOAT16  # imports Numba

        if precision not in PRECISIONS:
            raise ModelError(f"The precision must be {' or '.join(PRECISIONS)}, not {precision!r}.")
        self._fast_path.reset()
        self._workspace.uses_bfloat16 = precision == "bfloat16" and HAS_BFLOAT16
        return precision if HAS_BFLOAT16 else PRECISIONS[0]

    @_in_turn
    def set_input_arrays(self, data: Array, labels: Array) -> None:
        """Give the leading MemoryData layer its samples."""
        set_arrays = getattr(self.layers[0], "set_arrays", None)
        if set_arrays is None:
            raise ModelError("set_input_arrays needs a net whose first layer is MemoryData.")
        with self.nodes[0].declaration:
            set_arrays(data, labels)

    _set_input_arrays = set_input_arrays

    def clear_param_diffs(self) -> None:
        for parameter in self.learnable:
            parameter.blob.grad = 0

    def refresh_views(self) -> None:
        """Bring what a GPU has written into the NumPy views that users hold."""
        if device.current().is_gpu:
            for blob in (*self.blobs.values(), *(p.blob for p in self.learnable)):
                blob.data_memory.refresh_views()
                blob.diff_memory.refresh_views()

    @_in_turn
    def copy_from(self, weights: ScriptPath | WeightsFile) -> None:
        """Load a caffemodel or HDF5 file into the layers of the same names."""
        file = Pairing(weights, self.nodes, self.learnable)
        load_weights(file)
        self.audit.record(file)
        if file.merging and not file.merging.in_weights:  # no layer is left unfilled to show it
            _log.warning("%s: %s", file.source, file.merging.message)

    load_hdf5 = copy_from

    @_in_turn
    def share_with(self, other: "Net") -> None:
        """Use the very weights of `other`'s layers of the same names."""
        self._fast_path.reset()
        shared = share_weights(self.nodes, other.nodes)
        self.audit.follow(other.audit, shared, is_training=other.phase == TRAIN)

    @_in_turn
    def save(self, path: ScriptPath, with_diffs: bool = False) -> None:
        save_caffemodel(os.fsdecode(path), self.name, self.nodes, with_diffs)

    @_in_turn
    def save_hdf5(self, path: ScriptPath, with_diffs: bool = False) -> None:
        save_hdf5(os.fsdecode(path), self.learnable, self.nodes, with_diffs)

    def accept_unfilled(self) -> None:
        """Let the net run although its weights file left some layers at their filler values."""
        self.audit.unchecked.clear()

    def _check_before_running(self, nodes: list[Node]) -> None:
        if self._unchecked_shapes == self._input_shapes():  # else the tops' shapes are stale
            for node in self.nodes:
                with node.declaration:
                    node.require_memory()
        self._unchecked_shapes = None
        if self.audit.unchecked:
            self.require_weights(nodes)

    def _input_shapes(self) -> list[Shape]:
        return [self.blobs[name].shape for name in self.inputs]

    def require_weights(self, nodes: list[Node]) -> None:
        """Refuse, or in TRAIN warn of, layers that the weights files left unfilled."""
        if unfilled := self.audit.unfilled(node for node in nodes if node in self.audit.unchecked):
            problem = self.audit.explain(unfilled)
            merging = self.audit.merging
            if merging and any(node.name in merging.layers for node in unfilled):
                problem += f" {merging.summary}."
            if self.phase == TEST:
                raise WeightsError(
                    f"{problem} The output would be meaningless. Use the prototxt that these "
                    "weights belong to, or set the missing ones through net.params."
                )
            _log.warning("%s They start from their fillers.", problem)
        self.audit.unchecked.difference_update(nodes)


def _definition(network: ScriptPath | NetFile | NetParameter) -> NetFile:
    if isinstance(network, NetParameter):
        return NetFile.of(network, network.name or "<net>")
    return network if isinstance(network, NetFile) else read_net(os.fsdecode(network))
