"""The Net class, in the shape of pycaffe's."""

import logging
import os
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import device
from ..blob import Blob
from ..device import Array
from ..errors import ModelError, ShapeError, WeightsError, did_you_mean
from ..files import StrPath
from ..formats.prototxt import NetFile, read_net
from ..formats.upgrade import upgrade_net
from ..proto.caffe_pb2 import TEST, TRAIN, NetParameter, NetState
from .batches import Arrays, in_batches
from .fast_path import FastPath
from .gradients import mark_backward
from .node import Declaration
from .parameters import collect_parameters
from .rewriting import insert_splits, select_layers
from .weights import WeightsAudit, load_weights, save_caffemodel, save_hdf5, share_weights
from .wiring import UNNAMED_TOP, wire

_log = logging.getLogger("caffe_py")


class Net:
    """A net, built from a prototxt file or an already parsed definition.

    `Net(prototxt, phase)`, `Net(prototxt, weights, phase)` and `Net(prototxt, phase, weights=...)`
    all work as in pycaffe. The phase defaults to TEST.
    """

    def __init__(
        self,
        network_file: StrPath | NetFile | NetParameter,
        *positional: Any,
        phase: int = TEST,
        level: int = 0,
        stages: Iterable[str] | None = None,
        weights: StrPath | None = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        if positional and isinstance(positional[0], str | os.PathLike):
            weights, positional = positional[0], positional[1:]
        phase, level, stages, weights = (
            *positional,
            *(phase, level, stages, weights)[len(positional) :],
        )
        if phase not in (TRAIN, TEST):
            raise ModelError(f"The phase must be caffe.TRAIN or caffe.TEST, not {phase!r}.")
        self.definition = _definition(network_file)
        self.name, self.phase = self.definition.param.name, phase
        self.nodes, blobs = wire(self._declarations(level, stages or ()), np.dtype(dtype))
        self.learnable = collect_parameters(self.nodes)
        mark_backward(self.nodes, self.definition.param.force_backward)
        self._index(blobs)
        self._fast_path = FastPath(self.nodes, [blobs[name] for name in self.outputs])
        self._runs_fast = phase == TEST and np.dtype(dtype) == np.float32
        self.audit = WeightsAudit(self.nodes)
        self._must_audit = False
        if weights is not None:
            self.copy_from(weights)

    def _declarations(self, level: int, stages: Iterable[str]) -> list[Declaration]:
        file = self.definition
        state = NetState(level=level, stage=[*file.param.state.stage, *stages])
        state.phase = TRAIN if self.phase == TRAIN else TEST
        layers = zip(file.param.layer, file.lines, strict=True)
        declared = (Declaration(param, file.source, line) for param, line in layers)
        return insert_splits(select_layers(declared, state))

    def _index(self, blobs: dict[str, Blob]) -> None:
        nodes = self.nodes
        self.blobs = OrderedDict(blobs)
        self.layers = [node.layer for node in nodes]
        self._layer_names = [node.name for node in nodes]
        self._blob_names = list(blobs)
        self.layer_dict = OrderedDict((node.name, node.layer) for node in nodes)
        self.params = OrderedDict((n.name, n.layer.blobs) for n in nodes if n.layer.blobs)
        self.top_names = OrderedDict((node.name, node.top_names) for node in nodes)
        self.bottom_names = OrderedDict((node.name, node.bottom_names) for node in nodes)
        self.inputs = [name for node in nodes if node.type == "Input" for name in node.top_names]
        self.blob_loss_weights: OrderedDict[str, float] = OrderedDict()
        unread: set[str] = set()
        for node in nodes:
            unread.difference_update(node.bottom_names)
            unread.update(node.top_names)
            self.blob_loss_weights.update(zip(node.top_names, node.loss_weights, strict=True))
        self.outputs = sorted(unread - {UNNAMED_TOP})

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name} {self.blobs[name].shape}" for name in self.inputs)
        outputs = ", ".join(self.outputs)
        return f"<Net {self.name!r}: {len(self.layers)} layers, [{inputs}] -> [{outputs}]>"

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
        self._check_names(wanted)
        if inputs:
            self._check_arrays(inputs, self.inputs, "inputs")
        if start is None and end is None:
            self._fast_path.discard()
        for name, values in inputs.items():
            self.blobs[name].data[...] = values
        if start is None and end is None:
            self.forward_loss(keep=[self.blobs[name] for name in blobs or ()])
        else:
            self._forward(first, last)
        return {name: self.blobs[name].data for name in wanted}

    def forward_loss(self, keep: Sequence[Blob] = ()) -> float:
        """Run the whole net on the inputs that it holds, and return the objective."""
        self._fast_path.discard()
        if not self._runs_fast or device.current().is_gpu:
            return self._forward(0, len(self.nodes) - 1)
        self._refuse_garbage()
        return self._fast_path.run(keep)

    def _forward(self, start: int, end: int) -> float:
        """Run layers `start` to `end`, inclusive, one by one."""
        self._refuse_garbage()
        self._fast_path.settle()
        device.current().activate()
        loss = sum((node.forward() for node in self.nodes[start : end + 1]), 0.0)
        self.refresh_views()
        return loss

    def backward(
        self,
        diffs: Sequence[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **top_diffs: ArrayLike,
    ) -> Arrays:
        """Run backward from `start` down to `end`, and return the inputs' and named gradients."""
        first, last = self._position(start, len(self.nodes) - 1), self._position(end, 0)
        ends = self.inputs if end is None else [end] if end in self.blobs else self.top_names[end]
        wanted = [*ends, *(diffs or ())]
        self._check_names(wanted)
        if top_diffs:
            self._check_arrays(top_diffs, self.outputs, "outputs")
        for name, values in top_diffs.items():
            self.blobs[name].diff[...] = values
        self._backward(first, last)
        return {name: self.blobs[name].diff for name in wanted}

    def _backward(self, start: int, end: int) -> None:
        self._fast_path.settle()
        self._runs_fast = False  # a net that runs backward needs every blob anyway
        device.current().activate()
        for node in reversed(self.nodes[end : start + 1]):
            node.backward()
        self.refresh_views()

    def forward_all(self, blobs: Sequence[str] | None = None, **inputs: ArrayLike) -> Arrays:
        """As `forward`, for any number of samples."""
        return in_batches(
            lambda batch: self.forward(blobs, None, None, **batch), inputs, self._batch_size
        )

    def forward_backward_all(
        self,
        blobs: Sequence[str] | None = None,
        diffs: Sequence[str] | None = None,
        **arrays: ArrayLike,
    ) -> tuple[Arrays, Arrays]:
        """Values and gradients for any number of samples, given inputs and outputs' gradients."""

        def run(batch: Arrays) -> Arrays:
            inputs = {name: batch.pop(name) for name in self.inputs if name in batch}
            values = {
                f"v{k}": v.copy() for k, v in self.forward(blobs, None, None, **inputs).items()
            }
            return values | {
                f"d{k}": v for k, v in self.backward(diffs, None, None, **batch).items()
            }

        joined = in_batches(run, arrays, self._batch_size)
        values, gradients = ({k[1:]: v for k, v in joined.items() if k[0] == tag} for tag in "vd")
        return values, gradients

    @property
    def _batch_size(self) -> int:
        return next(iter(self.blobs.values())).shape[0]

    def reshape(self) -> None:
        """Carry the inputs' shapes through the net without running it."""
        self._fast_path.before_reshape()
        for node in self.nodes:
            node.reshape()

    def set_input_arrays(self, data: Array, labels: Array) -> None:
        """Give the leading MemoryData layer its samples."""
        set_arrays = getattr(self.layers[0], "set_arrays", None)
        if set_arrays is None:
            raise ModelError("set_input_arrays needs a net whose first layer is MemoryData.")
        with self.nodes[0].declaration:
            set_arrays(data, labels)

    def clear_param_diffs(self) -> None:
        for parameter in self.learnable:
            parameter.blob.grad = 0

    def refresh_views(self) -> None:
        """Bring what a GPU has written into the NumPy views that users hold."""
        if device.current().is_gpu:
            for blob in (*self.blobs.values(), *(p.blob for p in self.learnable)):
                blob.data_memory.refresh_views()
                blob.diff_memory.refresh_views()

    def copy_from(self, weights: StrPath) -> None:
        """Load a caffemodel or HDF5 file into the layers of the same names."""
        load_weights(weights, self.audit)
        self._must_audit = True

    load_hdf5 = copy_from

    def share_with(self, other: "Net") -> None:
        """Use the very weights of `other`'s layers of the same names."""
        self._fast_path.reset()
        share_weights(self.nodes, other.nodes)

    def save(self, path: StrPath, with_diffs: bool = False) -> None:
        save_caffemodel(path, self.name, self.nodes, with_diffs)

    def save_hdf5(self, path: StrPath) -> None:
        save_hdf5(path, self.nodes)

    def accept_unfilled(self) -> None:
        """Let the net run although its weights file left some layers at their filler values."""
        self._must_audit = False

    def _refuse_garbage(self) -> None:
        if self._must_audit and (unfilled := self.audit.unfilled()):
            problem = self.audit.explain(unfilled)
            if self.phase == TEST:
                raise WeightsError(
                    f"{problem} The output would be meaningless. Use the prototxt that these "
                    "weights belong to, or set the missing ones through net.params."
                )
            _log.warning("%s They start from their fillers.", problem)
        self._must_audit = False

    def _position(self, layer: str | None, default: int) -> int:
        if layer is None:
            return default
        if layer not in self.layer_dict:
            hint = did_you_mean(layer, self.layer_dict)
            raise ModelError(f'The net has no layer "{layer}".{hint}')
        return self._layer_names.index(layer)

    def _check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.blobs:
                raise ModelError(f'The net has no blob "{name}".{did_you_mean(name, self.blobs)}')

    def _check_arrays(self, arrays: Mapping[str, ArrayLike], names: list[str], role: str) -> None:
        if arrays.keys() != set(names):
            raise ModelError(f"The net's {role} are {names}, but {list(arrays)} were given.")
        for name, values in arrays.items():
            given, shape = np.shape(values), self.blobs[name].shape
            if given[:1] != shape[:1] or not _broadcasts(given, shape):
                raise ShapeError(
                    f'"{name}" has the shape {shape}, but an array of shape {given} was given. '
                    f'To change its size, call net.blobs["{name}"].reshape(...) first.'
                )


def _broadcasts(given: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(reversed(given), reversed(shape), strict=False)
    return given == shape or (len(given) <= len(shape) and all(a in (1, b) for a, b in pairs))


def _definition(network: StrPath | NetFile | NetParameter) -> NetFile:
    if isinstance(network, NetParameter):
        param = upgrade_net(network)
        return NetFile(param, param.name or "<net>", [None] * len(param.layer))
    return network if isinstance(network, NetFile) else read_net(network)
