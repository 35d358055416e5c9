"""Reduces a net's operator graph to the steps that an ONNX model needs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...backends.fusion import combined, only_needed, without_identities
from ...blob import Blob
from ...errors import UnsupportedError
from ...net.node import Node
from ...plan import ops
from ...plan.graph import Description, Graph, Step, Value
from ...runtime.device import Array
from .builder import NO_WRITER


class Steps:
    """What computes the blobs `outputs`. A step's index is that of its node."""

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[Blob]) -> None:
        self.nodes = [node for node in nodes if node.type != "Input"]
        graph = Graph([*map(_description, self.nodes), Description("", ops.Op(), outputs, [])])
        self.inputs = list(graph.inputs.values())
        *steps, reader = only_needed(graph.steps)
        for step in steps:
            if type(step.op) is ops.Op and step.index is not None:
                with self.nodes[step.index].declaration:
                    raise UnsupportedError(NO_WRITER)
        self.shaping_nodes = _ancestors(self.nodes, [*steps, reader])
        self.constants: dict[Value, Array] = {}
        steps = [step for step in steps if not self._evaluate(step)]
        *self.steps, reader = _with_affines_folded(without_identities([*steps, reader]))
        self.results = reader.inputs

    def _evaluate(self, step: Step) -> bool:
        """Compute the step now, if no input's values affect it."""
        op = step.op
        if isinstance(op, ops.Detect) or any(v not in self.constants for v in step.reads):
            return False
        if isinstance(op, ops.Weights):
            arrays = [op.values]
        elif isinstance(op, ops.Reshape) or step.index is None:
            arrays = [self.constants[step.inputs[0]].reshape(v.shape) for v in step.outputs]
        else:
            arrays = self._forward(self.nodes[step.index], step)
        self.constants.update(zip(step.outputs, arrays, strict=True))
        return True

    def _forward(self, node: Node, step: Step) -> list[Array]:
        """Run the layer on blobs of its own, so that the net's stay as they are."""
        bottom = [Blob(value.shape, value.blob.dtype) for value in step.inputs]
        top = [Blob(value.shape, value.blob.dtype) for value in step.outputs]
        for blob, value in zip(bottom, step.reads, strict=False):
            blob.load(self.constants[value])
        with node.declaration:
            node.layer.reshape(bottom, top)
            node.layer.forward(bottom, top)
        return [blob.host_array() for blob in top]


def _description(node: Node) -> Description:
    op = node.layer.describe(node.bottom, node.top)
    return Description(node.name, op or ops.Op(), node.bottom, node.top)


def _ancestors(nodes: Sequence[Node], steps: Sequence[Step]) -> list[Node]:
    """The nodes that the shapes of the steps' values depend on."""
    needed = {value.blob for step in steps for value in (*step.inputs, *step.outputs)}
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.top):
            needed.update(node.bottom)
            kept.append(node)
    return kept[::-1]


def _with_affines_folded(steps: list[Step]) -> list[Step]:
    """Only a BatchNorm or Scale that works in place is folded, so that no blob's name is lost."""
    readers = Counter(value for step in steps for value in step.reads)
    writer: dict[Value, Step] = {}
    kept = []
    for step in steps:
        host = step
        if isinstance(step.op, ops.Affine) and readers[x := step.inputs[0]] == 1 and x in writer:
            folded = _folded(writer[x].op, step.op) if x.blob is step.outputs[0].blob else None
            if folded is not None:
                host = writer[x]
                host.op, host.outputs = folded, step.outputs
        if host is step:
            kept.append(step)
        writer.update(dict.fromkeys(step.outputs, host))
    return kept


def _folded(op: ops.Op, affine: ops.Affine) -> ops.Op | None:
    """`op` and then `affine` as one operator, in float64."""
    if isinstance(op, ops.Affine):
        return ops.Affine(*combined([op, affine]))
    if isinstance(op, ops.Convolution) or (isinstance(op, ops.Dense) and op.axis == 1):
        bias = np.zeros(len(op.weights)) if op.bias is None else op.bias
        scale, shift = combined([ops.Affine(shift=bias), affine])
        per_output = np.reshape(scale, (-1,) + (1,) * (op.weights.ndim - 1))
        return replace(op, weights=op.weights * per_output, bias=shift)
    return None
