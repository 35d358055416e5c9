"""Checks that a weights file and a prototxt belong together."""

from collections import Counter

from ..errors import WeightsError, nearest
from ..formats.caffemodel import read_weights
from ..net import Net
from ..net.node import Node
from ..runtime.files import StrPath
from .result import Finding, listed

_MOST_HINTS = 100  # each is a search through all unused names


def load_audited(net: Net, weights: StrPath) -> list[Finding]:
    """Load the weights, and list what is wrong with them. The net will run whatever is."""
    try:
        net.copy_from(weights)
    except WeightsError as error:
        merging = [finding.message for finding in _merging(net, weights)]
        raise WeightsError(" ".join([*merging, str(error)])) from error
    net.accept_unfilled()
    unfilled, unused = _unfilled(net), net.audit.unused
    findings = _merging(net, weights) if unfilled or unused else []
    explained = {name for finding in findings for name in finding.layers}
    for node in unfilled:
        if node.name not in explained:
            match = nearest(node.name, unused) if len(findings) < _MOST_HINTS else None
            hint = f' The nearest unused name in it is "{match}".' if match else ""
            message = f'The weights file does not fill layer "{node.name}" ({node.type}).{hint}'
            findings.append(Finding("unfilled", message, [node.name], fails=True))
    if unused := [name for name in unused if name not in explained]:
        message = f"The net has no layer for the file's weights of {listed(unused)}."
        findings.append(Finding("unused", message, unused))
    return findings


def _unfilled(net: Net) -> list[Node]:
    """As the net's own audit, and also layers that were to learn from a constant start."""
    refused = set(net.audit.unfilled())
    return [
        node
        for node in net.nodes
        if node in refused
        or (
            any(node.layer.param_propagate_down)
            and all(blob.data_memory.initializer for blob in node.layer.blobs)
        )
    ]


def _merging(net: Net, weights: StrPath) -> list[Finding]:
    """Tools that fold BatchNorm into convolutions write a new pair of files, which get mixed up."""
    stored = {layer.name: layer.type for layer in read_weights(weights) if layer.blobs}
    ours = {node.name: node.type for node in net.nodes if node.layer.blobs}
    for has, lacks, kind, message in (
        (
            ours,
            stored,
            "merged_weights",
            "The weights are BatchNorm-merged, but the prototxt is not",
        ),
        (
            stored,
            ours,
            "merged_prototxt",
            "The prototxt is BatchNorm-merged, but the weights are not",
        ),
    ):
        if "BatchNorm" in has.values() and "BatchNorm" not in lacks.values():
            names = [n for n in has if has[n] in ("BatchNorm", "Scale") and n not in lacks]
            if names:
                text = f"{message}: only one has {listed(names)}. Use the two that belong together."
                return [Finding(kind, text, names, fails=True)]
    return []


def duplicate_names(net: Net) -> list[Finding]:
    findings = []
    learnable = Counter(node.name for node in net.nodes if node.layer.blobs)
    for name, count in Counter(node.name for node in net.nodes).items():
        if count > 1:
            message = f'Duplicate name: {count} layers are called "{name}".'
            if learnable[name] > 1:
                message += (
                    " Caffe loads all their weights into the first and leaves the others unfilled;"
                    " caffe-py gives each its own. Rename them."
                )
            findings.append(Finding("duplicate", message, [name]))
    return findings
