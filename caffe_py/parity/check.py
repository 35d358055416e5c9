"""The parity check from end to end."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..backends.workspace import Workspace
from ..blob import Blob
from ..errors import CaffeError, FormatError
from ..plan.graph import Value
from ..proto.caffe_pb2 import TEST
from ..runtime import device
from ..runtime.device import Array, Shape
from ..runtime.files import StrPath
from .audit import duplicate_names
from .causes import find_cause
from .judging.accumulated import RealPass
from .judging.backward import BackwardCheck
from .judging.drift import WholePass
from .judging.error_map import error_map
from .judging.evidence import doubts
from .judging.forward import ForwardCheck
from .judging.tolerances import PRESETS, Tolerances
from .model import Inputs, build_net, feed_inputs, fill_weights
from .pairing.names import Match, NameMap, match_names
from .pairing.placement import describe, readings, with_merged
from .progress import Progress, silent
from .result import Finding, ParityResult, listed
from .sources.arrays import refuse_misread
from .sources.dumps import Dump, Reference, open_dump
from .sources.recording import sha256
from .traced import NetGraph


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
    with (
        open_dump(reference) as dump,
        ThreadPoolExecutor(1) as aside,
        Workspace(),
        np.errstate(all="ignore"),
    ):
        if phase is None:
            phase = dump.recording.phase if dump.recording else TEST
        net = build_net(deploy, dump, phase, inputs or {})
        tolerances = Tolerances(net.nodes, preset, tolerance, layer_tolerances)
        findings = [*duplicate_names(net), *fill_weights(net, weights, dump.recording)]
        graph = NetGraph(net)
        matches, unmatched, strays = match_names(dump, graph, name_map)
        entries, fed = feed_inputs(graph, dump, matches, inputs or {}, input_shapes or {})
        _refuse_nothing_to_compare(graph, dump, matches, unmatched)
        other_files = aside.submit(_other_files, dump, deploy, weights)
        gradients = BackwardCheck(graph, dump, fed, tolerances) if backward else None
        if not dump.recording:
            matches = [with_merged(graph, match) for match in matches]
        real = RealPass(graph, matches, fed)
        placements, is_lone = readings(graph, matches, fed, progress)

        def judged(tolerances: Tolerances) -> tuple[ForwardCheck, list[Finding]]:
            checks = (ForwardCheck(real, each, entries, tolerances) for each in placements)
            forward = next(checks).run(progress)
            while forward.failures and (other := next(checks, None)):
                forward = min(forward, other.run(progress), key=lambda check: len(check.failures))
            if forward.failures:
                return forward, []
            drifts = WholePass(forward, real, tolerances).findings()
            return forward, [*drifts, *doubts(forward, fed, strays, matches if is_lone else [])]

        forward, remarks = judged(tolerances)
        _diagnose(forward, progress)
        findings += [*remarks, *_coarser(forward, tolerances, judged), *other_files.result()]
        return ParityResult(
            str(deploy),
            dump.source,
            forward.rows,
            gradients.run(progress) if gradients else [],
            findings,
            unmatched,
            describe(graph, matches, forward.placement),
            _details(dump, weights, tolerances, fed),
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
    graph: NetGraph, dump: Dump, matches: list[Match], unmatched: list[str]
) -> None:
    steps = graph.behind((match.candidates[0] for match in matches), shapes=True)
    if all(graph.nodes[step].is_input or graph.nodes[step].is_split for step in steps):
        others = f" Its other names, {listed(unmatched)}, are not in the net." * bool(unmatched)
        raise FormatError(
            f"{dump.source} holds no layer's output, so there is nothing to compare.{others} "
            "Check that it belongs to this model, or give a mapping file (--map)."
        )


def _diagnose(forward: ForwardCheck, progress: Progress) -> None:
    graph, failures = forward.graph, forward.failures
    for index in progress("Looking for causes", range(len(failures))):
        row, value, entry, ruling = failures[index]
        stored = entry.read()
        comparisons = forward.comparisons(value, stored)
        comparisons[0].ruling = ruling
        if np.isfinite(stored.array).all():
            row.cause = find_cause(comparisons)
        try:
            ours = comparisons[0].group.output
        except CaffeError:
            continue
        if row.cause is None:
            refuse_misread(stored, ours, entry.label, graph.has_boxes(value))
        if row.boxes is None:
            row.error_map = error_map(ours, stored.array)


def _coarser(
    forward: ForwardCheck,
    tolerances: Tolerances,
    judged: Callable[[Tolerances], tuple[ForwardCheck, list[Finding]]],
) -> Iterator[Finding]:
    """The finest preset at which a port that does not pass would be sound.

    A precision shows throughout a port. One that fails in few places has a small fault instead.
    """
    nodes = forward.graph.net.nodes
    weighted = {node.name for node in nodes if node.layer.blobs}
    rows = [suspect.row for suspect in forward.suspects]
    affected = weighted.intersection(name for row in rows for name in row.group)
    compared = [row for row in forward.rows if row.name in weighted and row.status != "skipped"]
    is_explained = all(row.cause and row.cause.kind != "float16" for row in rows)
    lacks_digits = any(suspect.ruling.is_too_coarse for suspect in forward.suspects)
    if is_explained or lacks_digits or 2 * len(affected) < len(compared):
        return
    _, value, entry, _ = forward.suspects[0]
    first, names = forward.comparisons(value, entry.read())[0], list(PRESETS)
    for name in names[names.index(tolerances.preset.name) + 1 :]:
        coarser = Tolerances(nodes, name)
        with suppress(CaffeError):
            if replace(first, tolerances=coarser).ruling.passed:
                again, remarks = judged(coarser)
                if not again.suspects and not any(each.fails or each.is_doubt for each in remarks):
                    message = f"Its errors are no larger than a sound {name} port's. If it is one,"
                    yield Finding("lower_precision", f"{message} check it with --preset {name}.")
                    return


def _other_files(dump: Dump, deploy: StrPath, weights: StrPath | None) -> list[Finding]:
    hashes = dump.recording.hashes if dump.recording else {}
    return [
        Finding("other_file", f"The recording was made from another {role} file than {path}.")
        for role, path in (("deploy", deploy), ("weights", weights))
        if path is not None and role in hashes and hashes[role] != sha256(path)
    ]


def _details(
    dump: Dump, weights: StrPath | None, tolerances: Tolerances, fed: Mapping[Value, Blob]
) -> dict[str, str]:
    recording, preset = dump.recording, tolerances.preset.name
    shapes = (f"{value.name} {'x'.join(map(str, blob.shape))}" for value, blob in fed.items())
    return {
        "weights": "none" if weights is None else Path(weights).name,
        "format": f"recording by {recording.producer} on {recording.device}"
        if recording
        else dump.format,
        "input": ", ".join(shapes),
        "tolerance": f"what a sound {preset} port needs"
        if tolerances.default is None
        else f"{tolerances.default:g} of each layer's peak ({preset})",
        "device": device.current().name,
    }


def _image(fed: Mapping[Value, Blob]) -> Array | None:
    images = (blob for blob in fed.values() if blob.ndim == 4 and blob.shape[1] in (1, 3))
    return next((blob.host_array() for blob in images), None)
