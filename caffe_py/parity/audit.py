"""Checks that a weights file and a prototxt belong together."""

from collections import Counter

from ..errors import nearest
from ..net import Net
from ..runtime.files import StrPath
from .result import Finding, listed

_MOST_HINTS = 100  # each is a search through all unused names


def load_audited(net: Net, weights: StrPath) -> list[Finding]:
    """Load the weights, and list what is wrong with them. The net will run whatever is."""
    net.copy_from(weights)
    net.accept_unfilled()
    # Stricter than a Net: a layer that was to learn from a constant start needs weights too.
    unfilled = [node for node in net.nodes if net.audit.is_missing(node, trust_fillers=False)]
    unused, findings = net.audit.unused, []
    if (merging := net.audit.merging) and (unfilled or unused):
        kind = "merged_weights" if merging.in_weights else "merged_prototxt"
        findings.append(Finding(kind, merging.message, merging.layers, fails=True))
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
