"""Compares a weights file with a net, without loading it into the net."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..errors import did_you_mean
from ..formats.caffemodel import read_weights
from ..formats.weights import LayerWeights
from ..maths.fillers import Filler
from ..net import Net, Node
from ..net.weights import WeightsAudit
from ..runtime.files import StrPath

Status = Literal["ok", "missing", "mismatched", "not finite", "unused"]


@dataclass(frozen=True)
class Finding:
    layer: str
    status: Status
    detail: str = ""

    @property
    def is_fault(self) -> bool:
        return self.status not in ("ok", "unused")


def audit_weights(net: Net, path: StrPath) -> list[Finding]:
    """A finding for each layer that has weights in the net or in the file."""
    stored: defaultdict[str, deque[LayerWeights]] = defaultdict(deque)
    for layer in read_weights(path):
        if layer.blobs:
            stored[layer.name].append(layer)
    unused = [name for name in stored if name not in net.layer_dict]
    audit = WeightsAudit(net.nodes)
    audit.record(str(path), [layer for name in unused for layer in stored[name]])
    nodes = [node for node in net.nodes if node.layer.blobs or node.name not in net.params]
    pairs = [(node, stored[node.name].popleft() if stored[node.name] else None) for node in nodes]
    filled = {
        blob.data_memory for node, layer in pairs if layer is not None for blob in node.layer.blobs
    }
    findings = []
    for node, found in pairs:
        if found is not None:
            findings.append(next(_faults(node, found), Finding(node.name, "ok")))
        elif blobs := node.layer.blobs:
            filler = blobs[0].data_memory.initializer
            if all(blob.data_memory in filled for blob in blobs):
                findings.append(Finding(node.name, "ok", "It shares another layer's weights."))
            elif isinstance(filler, Filler) and filler.is_deliberate and not audit.unfilled([node]):
                findings.append(Finding(node.name, "ok", "Its filler gives its values."))
            else:
                detail = f"The file has no weights for it.{did_you_mean(node.name, unused)}"
                findings.append(Finding(node.name, "missing", detail))
    return findings + [Finding(name, "unused", "The net has no such layer.") for name in unused]


def _faults(node: Node, stored: LayerWeights) -> Iterator[Finding]:
    needed = [blob.shape for blob in node.layer.blobs]
    # HDF5 leaves out the blobs that a layer shares.
    present = [
        shape for i, shape in enumerate(needed) if stored.indices is None or i in stored.indices
    ]
    if len(present) != len(stored.blobs) or not all(
        blob.fits(shape) for blob, shape in zip(stored.blobs, present, strict=True)
    ):
        found = [blob.array.shape for blob in stored.blobs]
        yield Finding(node.name, "mismatched", f"It needs {needed}, but the file has {found}.")
    if count := sum(np.count_nonzero(~np.isfinite(blob.array)) for blob in stored.blobs):
        yield Finding(node.name, "not finite", f"{count:,} of its values are NaN or infinite.")
