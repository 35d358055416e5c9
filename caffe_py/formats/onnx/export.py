"""Puts a net's steps, under its blobs' names, into an ONNX model."""

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from ...blob import Blob
from ...errors import ModelError
from ...net import Net
from ...plan.graph import Step, Value
from . import arithmetic, linear, rearranging, rois, spatial  # noqa: F401 (they register)
from . import detection_output as detection
from .builder import Builder, FreeSizeError, Names, Tensor, fixed, write
from .sizes import find_dims
from .steps import Steps

if TYPE_CHECKING:
    from onnx import ModelProto


def export_onnx(net: Net, outputs: Sequence[str] | None = None) -> "ModelProto":
    """The net, with its present weights and input sizes, as a float32 model.

    `outputs` names the blobs to end at; the layers and inputs that they do not need are left out.
    Each input's first axis is free, if the net allows that.
    """
    names = output_names(net, outputs)
    net._refuse_garbage(net.nodes)
    net.reshape()
    steps = Steps(net.nodes, [net.blobs[name] for name in names])
    try:
        return _Export(net, steps, free_batch=True).model(names, outputs is None)
    except FreeSizeError:
        return _Export(net, steps, free_batch=False).model(names, outputs is None)


def output_names(net: Net, outputs: Sequence[str] | None) -> list[str]:
    """The blobs that the model's outputs stand for. A net without any has its silenced ones."""
    if outputs is None:
        silenced = (name for n in net.nodes if n.type == "Silence" for name in n.bottom_names)
        outputs = net.outputs or list(silenced)
    names = [outputs] if isinstance(outputs, str) else list(dict.fromkeys(outputs))
    if not names:
        raise ModelError("There is nothing to export. Name the blobs to end at as the outputs.")
    net._check_names(names)
    return names


class _Export:
    def __init__(self, net: Net, steps: Steps, free_batch: bool) -> None:
        self._steps, self._blobs = steps, net.blobs
        self._inputs = {name: net.blobs[name] for name in net.inputs}
        shaping = {blob for node in steps.shaping_nodes for blob in node.bottom}
        shaping.update(value.blob for value in steps.results)
        self._dims = {blob: blob.shape for blob in self._inputs.values()} | find_dims(
            steps.shaping_nodes,
            {name: blob for name, blob in self._inputs.items() if blob in shaping},
            free_batch,
        )
        self._blob_names = {blob: name for name, blob in net.blobs.items()}
        self._names = Names(net.blobs)
        self._builder = Builder(net.name, self._names)
        self._tensors = {value: self._blob_names[value.blob] for value in steps.inputs}
        self._read: set[Blob] = set()
        """The blobs whose values some node reads."""
        values = itertools.chain(steps.constants, *(step.outputs for step in steps.steps))
        self._last = {value.blob: value for value in values}

    def model(self, outputs: Sequence[str], keeps_all_inputs: bool) -> "ModelProto":
        builder, graph = self._builder, self._builder.model.graph
        results = dict(zip(outputs, self._steps.results, strict=True))
        self._last.update({self._blobs[name]: value for name, value in results.items()})
        for value in self._steps.constants:
            fixed(self._dims[value.blob])
        for step in self._steps.steps:
            with nullcontext() if step.index is None else self._steps.nodes[step.index].declaration:
                self._write(step)
        for name, value in results.items():
            builder.begin(name)
            tensor = self._tensor(value)
            if tensor.name != name:
                lasting = self._names.new(f"{name}_out") if name in self._inputs else name
                builder.finish([tensor.name], [lasting])
                tensor = tensor._replace(name=lasting)
            graph.output.append(builder.declare(tensor))
        for name, blob in self._inputs.items():
            if keeps_all_inputs or blob in self._read:
                graph.input.append(builder.declare(Tensor(name, self._dims[blob])))
        return builder.model

    def _write(self, step: Step) -> None:
        self._builder.begin(step.name)
        bottom = [self._tensor(value) for value in step.inputs]
        results = write(step.op, self._builder, bottom, [self._dims[v.blob] for v in step.outputs])
        names = [self._name(value, step.name) for value in step.outputs]
        self._builder.finish([results] if isinstance(results, str) else results, names)

    def _tensor(self, value: Value) -> Tensor:
        if value not in self._tensors:
            self._builder.constant(self._steps.constants[value], self._name(value, "constant"))
        self._read.add(value.blob)
        return Tensor(self._tensors[value], self._dims[value.blob])

    def _name(self, value: Value, layer: str) -> str:
        """A blob's last value has its name, unless it is an input. Others add their layer's."""
        name = self._blob_names.get(value.blob, "")
        if not name or self._last[value.blob] is not value or name in self._inputs:
            name = self._names.new(f"{name}/{layer}")
        self._tensors[value] = name
        return name
