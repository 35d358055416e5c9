"""Moves weights between a net and its files, and keeps track of the layers that got none."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..blob import Blob
from ..errors import WeightsError, nearest
from ..formats.caffemodel import LayerWeights, StoredBlob, read_weights, write_caffemodel
from ..formats.hdf5 import write_hdf5_weights
from ..maths.fillers import Filler
from ..proto.caffe_pb2 import NetParameter
from ..runtime.files import StrPath
from .node import Node
from .parameters import Parameter


@dataclass
class WeightsAudit:
    """What the weights files read so far did, and did not, give to a net."""

    nodes: list[Node]
    sources: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    """The files' layers with weights that the net has no layer for."""
    unchecked: set[Node] = field(default_factory=set)
    """Layers that have neither run nor been accepted since a file was read."""
    _unused_counts: list[list[int]] = field(default_factory=list)
    _trained_elsewhere: set[Node] = field(default_factory=set)

    def record(self, source: str, unused: Sequence[LayerWeights]) -> None:
        self.sources.append(source)
        self.unused += [layer.name for layer in unused]
        self._unused_counts += [[blob.array.size for blob in layer.blobs] for layer in unused]
        self.unchecked = set(self.nodes) - self._trained_elsewhere

    def follow(self, other: "WeightsAudit", shared: Mapping[Node, Node], is_training: bool) -> None:
        """Layers that use another net's weights are as doubtful as its own, unless it trains."""
        doubtful = {node for node, theirs in shared.items() if theirs in other.unchecked}
        self.unchecked -= shared.keys()
        if is_training:
            self._trained_elsewhere.update(shared)
        elif doubtful:
            self.unchecked |= doubtful
            self.sources += [source for source in other.sources if source not in self.sources]

    def unfilled(self, among: Iterable[Node] | None = None) -> list[Node]:
        """Layers that still hold filler values in all their blobs, and are not meant to."""
        nodes = self.nodes if among is None else among
        return [node for node in nodes if self._needs_weights(node) and _holds_fillers(node)]

    def _needs_weights(self, node: Node) -> bool:
        """Spelled-out values will do, unless a file seems to have learned ones by another name."""
        blobs, specs = node.layer.blobs, node.declaration.param.param
        if not blobs:
            return False
        filler = blobs[0].data_memory.initializer
        if not (isinstance(filler, Filler) and filler.is_deliberate):
            return True
        is_fixed = bool(specs) and specs[0].lr_mult == 0
        return not is_fixed and [blob.count for blob in blobs] in self._unused_counts

    def explain(self, unfilled: Sequence[Node], most: int = 8) -> str:
        names = []
        for node in unfilled[:most]:
            match = nearest(node.name, self.unused)
            names.append(f'"{node.name}"' + (f' (the file has "{match}")' if match else ""))
        more = f" and {len(unfilled) - most} more" if len(unfilled) > most else ""
        return f"{', '.join(self.sources)} has no weights for layer {', '.join(names)}{more}."


def _holds_fillers(node: Node) -> bool:
    return all(
        (filler := blob.data_memory.initializer) is not None
        and np.array_equal(blob.host_array(), filler())
        for blob in node.layer.blobs
    )


def load_weights(path: StrPath, owned: list[Parameter], audit: WeightsAudit) -> None:
    """Fill the layers that the file names. If any does not fit, none is changed."""
    by_name, owners = _by_name(audit.nodes), {parameter.blob for parameter in owned}
    unused = []
    pairs: list[tuple[Blob, StoredBlob]] = []
    for stored in read_weights(path):
        if stored.blobs and stored.name not in by_name:
            unused.append(stored)
        elif stored.blobs:
            node = _next_of(by_name[stored.name])
            blobs = [
                blob
                for index, blob in enumerate(node.layer.blobs)
                if stored.indices is None or index in stored.indices or blob in owners
            ]
            with node.declaration:
                _check_fit(stored.blobs, blobs, str(path))
            pairs += zip(blobs, stored.blobs, strict=True)
    for blob, source in pairs:
        blob.load(source.array)
    audit.record(str(path), unused)


def _next_of(namesakes: list[Node]) -> Node:
    """Caffe pairs all layers of one name with the first of them; each belongs to its own."""
    return namesakes.pop(0) if len(namesakes) > 1 else namesakes[0]


def _by_name(nodes: list[Node]) -> dict[str, list[Node]]:
    """Layers of each name, without those that have no parameters unless all are such."""
    groups: dict[str, list[Node]] = {}
    for node in nodes:
        groups.setdefault(node.name, []).append(node)
    return {
        name: [node for node in group if node.layer.blobs] or group
        for name, group in groups.items()
    }


def _check_fit(stored: Sequence[StoredBlob], blobs: Sequence[Blob], source: str) -> None:
    remedy = "Use the prototxt that these weights belong to, or rename the layer to train it anew."
    if len(stored) != len(blobs):
        raise WeightsError(f"It has {len(blobs)} blob(s), but {source} has {len(stored)}. {remedy}")
    for index, (found, blob) in enumerate(zip(stored, blobs, strict=True)):
        if not found.fits(blob.shape):
            raise WeightsError(
                f"Its blob {index} has the shape {blob.shape}, "
                f"but {source} has {found.array.shape}. {remedy}"
            )


def share_weights(nodes: list[Node], others: list[Node]) -> dict[Node, Node]:
    """Make the layers of `nodes` use the storage of their namesakes in `others`, and pair them."""
    by_name = _by_name(others)
    shared = {}
    for node in nodes:
        if node.layer.blobs and (candidates := by_name.get(node.name)):
            shared[node] = _next_of(candidates)
            theirs = shared[node].layer.blobs
            needed, found = ([blob.shape for blob in side] for side in (node.layer.blobs, theirs))
            if needed != found:
                raise WeightsError(
                    f"{node.declaration}: It has the shapes {needed}, but the other net {found}."
                )
            for blob, source in zip(node.layer.blobs, theirs, strict=True):
                blob.share_data(source)
    return shared


def save_caffemodel(path: StrPath, name: str, nodes: list[Node], with_diffs: bool) -> None:
    param = NetParameter(name=name, layer=[copy.deepcopy(node.declaration.param) for node in nodes])
    for layer in param.layer:
        layer.ClearField("blobs")
    values = [[blob.host_array() for blob in node.layer.blobs] for node in nodes]
    diffs = [[blob.diff for blob in node.layer.blobs] for node in nodes] if with_diffs else None
    write_caffemodel(path, param, values, diffs)


def save_hdf5(path: StrPath, owned: list[Parameter], nodes: list[Node], with_diffs: bool) -> None:
    """As Caffe does it: a shared blob's values once, but its gradient under each layer."""
    values = {node: LayerWeights(node.name, node.type, [], []) for node in nodes}
    for parameter in owned:
        layer = values[parameter.owner]
        layer.blobs.append(StoredBlob(parameter.blob.host_array()))
        layer.indices = [*(layer.indices or ()), parameter.index]
    diffs = (
        LayerWeights(node.name, node.type, [StoredBlob(blob.diff) for blob in node.layer.blobs])
        for node in nodes
    )
    write_hdf5_weights(path, list(values.values()), list(diffs) if with_diffs else None)
