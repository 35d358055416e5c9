"""The parity check from end to end."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .. import device
from ..blob import Blob
from ..device import Array, Shape
from ..errors import CaffeError, FormatError
from ..files import StrPath
from ..proto.caffe_pb2 import TEST
from .accumulated import run_real_pass
from .audit import duplicate_names
from .backward import BackwardCheck
from .causes import find_cause
from .dumps import Dump, Entry, Reference, open_dump
from .error_map import error_map
from .forward import ForwardCheck
from .graph import Graph, Write, to_blob
from .model import Inputs, build_net, fill_weights, find_inputs
from .names import Match, NameMap, match_names
from .placement import as_shape, describe, placements
from .progress import Progress, silent
from .recording import sha256
from .result import Finding, LayerResult, ParityResult, listed
from .tolerances import Tolerances

_DRIFT = 100
"""How many tolerances of accumulated error deserve a remark when every layer passes."""


def check_parity(
    deploy: StrPath,
    weights: StrPath | None,
    reference: Reference,
    *,
    preset: str = "float32",
    tolerance: float | None = None,
    layer_tolerances: Mapping[str, float] | None = None,
    name_map: NameMap | None = None,
    inputs: Inputs | None = None,
    input_shapes: Mapping[str, Shape] | None = None,
    backward: bool = False,
    phase: int | None = None,
    progress: Progress = silent,
) -> ParityResult:
    """Compare a model, layer by layer, with another implementation's output.

    `reference` is a recording, an .npz, a folder of arrays, or a mapping of names to arrays. The
    net's inputs and their shapes come from it, unless `inputs` or `input_shapes` give them. A
    mismatch is reported in the result; unusable files raise a `CaffeError`.
    """
    with open_dump(reference) as dump, ThreadPoolExecutor(1) as aside, np.errstate(all="ignore"):
        if phase is None:
            phase = dump.recording.phase if dump.recording else TEST
        net = build_net(deploy, dump, phase, inputs or {})
        graph = Graph(net)
        tolerances = Tolerances(net.nodes, preset, tolerance, layer_tolerances)
        matches, unmatched = match_names(dump, graph, name_map)
        entries = find_inputs(graph, dump, matches, inputs or {}, input_shapes or {})
        _refuse_nothing_to_compare(graph, dump, matches, unmatched)
        findings = [*duplicate_names(net), *fill_weights(net, weights, dump.recording)]
        other_files = aside.submit(_other_files, dump, deploy, weights)
        fed = _feed(graph, entries)
        gradients = BackwardCheck(graph, dump, fed, tolerances) if backward else None
        taps = run_real_pass(graph, matches)

        readings = placements(graph, matches, fed, tolerances.default, progress)
        checks = (ForwardCheck(graph, one, fed, entries, tolerances, taps) for one in readings)
        forward = next(checks).run(progress)
        while forward.failures and (other := next(checks, None)):
            forward = min(forward, other.run(progress), key=lambda check: len(check.failures))
        _diagnose(forward, progress)
        findings += [*_drift(forward.rows), *other_files.result()]
        return ParityResult(
            str(deploy),
            dump.source,
            forward.rows,
            gradients.run(progress) if gradients else [],
            findings,
            unmatched,
            describe(matches, forward.placement),
            _details(dump, weights, preset, tolerances, graph, fed),
            _image(fed),
        )


def assert_parity(
    deploy: StrPath, weights: StrPath | None, reference: Reference, **options: Any
) -> ParityResult:
    """`check_parity` for tests: raises AssertionError, with the findings, unless it passes."""
    __tracebackhide__ = True
    result = check_parity(deploy, weights, reference, **options)
    if not result.passed:
        raise AssertionError(str(result))
    return result


def _refuse_nothing_to_compare(
    graph: Graph, dump: Dump, matches: list[Match], unmatched: list[str]
) -> None:
    ends = [match.candidates[0].node for match in matches]
    if all(graph.nodes[i].type in ("Input", "Split") for i in graph.behind(ends, (), shapes=True)):
        others = f" Its other names, {listed(unmatched)}, are not in the net." * bool(unmatched)
        raise FormatError(
            f"{dump.source} holds no layer's output, so there is nothing to compare.{others} "
            "Check that it belongs to this model, or give a mapping file (--map)."
        )


def _feed(graph: Graph, entries: Mapping[Write, Entry]) -> dict[Write, Blob]:
    fed = {}
    for write, entry in entries.items():
        blob, stored = graph.blob(write), entry.read().array
        array = as_shape(stored, blob.shape)
        fed[write] = to_blob(stored if array is None else array)
        blob.load(fed[write].host_array())
    return fed


def _diagnose(forward: ForwardCheck, progress: Progress) -> None:
    for index in progress("Looking for causes", range(len(forward.failures))):
        row, write, entry = forward.failures[index]
        stored = entry.read()
        groups = forward.groups(write, stored)
        if row.tolerance is not None and np.isfinite(stored.array).all():
            row.cause = find_cause(groups, stored, row.tolerance)
        if row.boxes is None:
            with suppress(CaffeError):
                row.error_map = error_map(groups[0].output, stored.array)


def _drift(rows: list[LayerResult]) -> list[Finding]:
    """What the real forward pass shows that no single layer does."""
    if any(row.status == "failed" for row in rows):
        return []
    measured = [(row, row.accumulated) for row in rows if row.accumulated]
    for row, whole in measured:
        if whole.worst_index is not None and np.isnan(whole.ours):
            message = f'The whole forward pass gives NaN at "{row.name}".'
            return [Finding("not_finite", message, [row.name], fails=True)]
    for row, whole in measured:
        if row.tolerance and not row.boxes and whole.needed_tolerance > _DRIFT * row.tolerance:
            message = (
                f'No layer is wrong by itself, but the whole pass drifts from "{row.name}" on.'
            )
            return [Finding("drift", message, [row.name])]
    return []


def _other_files(dump: Dump, deploy: StrPath, weights: StrPath | None) -> list[Finding]:
    hashes = dump.recording.hashes if dump.recording else {}
    return [
        Finding("other_file", f"The recording was made from another {role} file than {path}.")
        for role, path in (("deploy", deploy), ("weights", weights))
        if path is not None and role in hashes and hashes[role] != sha256(path)
    ]


def _details(
    dump: Dump,
    weights: StrPath | None,
    preset: str,
    tolerances: Tolerances,
    graph: Graph,
    fed: Mapping[Write, Blob],
) -> dict[str, str]:
    recording = dump.recording
    shapes = (f"{graph.blob_name(w)} {'x'.join(map(str, blob.shape))}" for w, blob in fed.items())
    return {
        "weights": "none" if weights is None else Path(weights).name,
        "format": f"recording by {recording.producer} on {recording.device}"
        if recording
        else dump.format,
        "input": ", ".join(shapes),
        "tolerance": f"{tolerances.default:g} of each layer's peak ({preset})",
        "device": device.current().name,
    }


def _image(fed: Mapping[Write, Blob]) -> Array | None:
    images = (blob for blob in fed.values() if blob.ndim == 4 and blob.shape[1] in (1, 3))
    return next((blob.host_array() for blob in images), None)
