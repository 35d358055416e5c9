"""The parameters that a solver sees: one for each blob, however many layers share it."""

from dataclasses import dataclass

from ..blob import Blob
from ..errors import ModelError, ShapeError
from ..proto.caffe_pb2 import ParamSpec
from .node import Node


@dataclass(eq=False)
class Parameter:
    blob: Blob
    owner: Node
    index: int
    """Its place among the owner's blobs."""
    spec: ParamSpec

    @property
    def lr_mult(self) -> float:
        return self.spec.lr_mult

    @property
    def decay_mult(self) -> float:
        return self.spec.decay_mult


def collect_parameters(nodes: list[Node]) -> list[Parameter]:
    """Make blobs with one name share storage, and tell each layer which gradients it owes."""
    owned: list[Parameter] = []
    named: dict[str, Parameter] = {}
    for node in nodes:
        with node.declaration:
            specs = _specs(node)
            node.layer.param_propagate_down[:] = [spec.lr_mult != 0 for spec in specs]
            for index, (blob, spec) in enumerate(zip(node.layer.blobs, specs, strict=True)):
                if spec.name in named:
                    _share(named[spec.name], blob, spec)
                    continue
                owned.append(Parameter(blob, node, index, spec))
                if spec.name:
                    named[spec.name] = owned[-1]
    return owned


def _specs(node: Node) -> list[ParamSpec]:
    stated, blobs = node.declaration.param.param, node.layer.blobs
    if len(stated) > len(blobs):
        raise ModelError(f"It has {len(stated)} param entries, but only {len(blobs)} blob(s).")
    specs = [ParamSpec() for _ in blobs]
    for spec, entry in zip(specs, stated, strict=False):
        spec.CopyFrom(entry)
    if not node.layer.learns_by_gradient:
        for spec in specs:
            spec.lr_mult = spec.decay_mult = 0
    return specs


def _share(parameter: Parameter, blob: Blob, spec: ParamSpec) -> None:
    owner = parameter.blob
    permissive = spec.share_mode == ParamSpec.PERMISSIVE
    if blob.count != owner.count if permissive else blob.shape != owner.shape:
        raise ShapeError(
            f'It needs the shape {blob.shape} for the shared parameter "{spec.name}", '
            f'which layer "{parameter.owner.name}" gave the shape {owner.shape}.'
        )
    for field in ("lr_mult", "decay_mult"):
        if spec.HasField(field):
            value = getattr(spec, field)
            if parameter.spec.HasField(field) and getattr(parameter.spec, field) != value:
                raise ModelError(f'The shared parameter "{spec.name}" has two values of {field}.')
            setattr(parameter.spec, field, value)
    blob.share_data(owner)
    blob.share_diff(owner)
