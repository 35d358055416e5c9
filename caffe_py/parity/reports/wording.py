"""The sentences that every report shares."""

import math
from collections import Counter

from ..metrics import Metrics
from ..result import AMPLIFIES, LayerResult, ParityResult, listed


def number(value: float) -> str:
    return "0" if value == 0 else f"{value:.1e}"


def error_of(metrics: Metrics | None) -> str:
    if metrics is None:
        return ""
    return "differs" if metrics.problem else number(metrics.relative_error)


def shape_of(row: LayerResult) -> str:
    return "x".join(map(str, row.shape)) or "scalar"


def status_of(row: LayerResult) -> str:
    return {"failed": "FAILED", "grouped": "grouped", "skipped": "not compared"}.get(
        row.status, row.status
    )


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def verdict(result: ParityResult) -> str:
    if result.passed:
        checked = sum(row.status in ("ok", "grouped") for row in result.layers)
        total = sum(row.status != "input" for row in result.layers)
        gradients = sum(row.status == "ok" for row in result.gradients)
        rows = (row for row in (*result.layers, *result.gradients) if AMPLIFIES not in row.notes)
        errors = (row.own.relative_error for row in rows if row.own)
        return (
            f"{checked} of {plural(total, 'layer')}"
            + f" and {plural(gradients, 'gradient')}" * bool(gradients)
            + f" match the reference. The largest own error is {number(max(errors, default=0))}."
        )
    parts = []
    if groups := result.diverged:
        noun = "layer" if all(len(group) == 1 for group in groups) else "group"
        parts.append(f"{plural(len(groups), noun)} diverged, first at {span(groups[0])}.")
    if faults := sum(finding.fails for finding in result.findings):
        parts.append(f"The audit found {plural(faults, 'fault')}.")
    return " ".join(parts) or "No layer could be compared."


def span(group: list[str]) -> str:
    if len(group) <= 4:
        return " + ".join(group)
    return f"{group[0]} ... {group[-1]} ({len(group)} layers)"


def title(result: ParityResult, row: LayerResult) -> str:
    is_gradient = any(row is each for each in result.gradients)
    return f"{row.name}, gradient of {row.blob}" if is_gradient else span(row.group)


def facts(row: LayerResult) -> dict[str, str]:
    """What there is to say about a failing row."""
    found = {}
    if own := row.own:
        if own.problem:
            found["Problem"] = own.problem
        if math.isfinite(own.max_error) and own.max_error:
            found["Error"] = f"{own.max_error:.3g}, or {number(own.relative_error)} of the peak"
            found["Similarity"] = f"cosine {own.cosine:.6f}, SQNR {own.sqnr:.1f} dB"
        if own.worst_index is not None and own.max_error:
            values = f"caffe-py {own.ours:.7g}, reference {own.reference:.7g}"
            found["Worst value"] = f"at {list(own.worst_index)}: {values}"
        if math.isfinite(own.needed_tolerance):
            found["Would pass at"] = f"{_round_up(own.needed_tolerance)}, not {row.tolerance:.1e}"
    if row.cause:
        found["Likely cause"] = row.cause.description
    return found


def _round_up(value: float) -> str:
    unit = 10.0 ** (math.floor(math.log10(value or 1)) - 1)
    return number(math.ceil(value / unit) * unit)


def remarks(result: ParityResult) -> list[str]:
    """How the dump was read, and what was left out."""
    lines = []
    sides = Counter(result.in_place.values())
    for rank, (side, count) in enumerate(sides.most_common()):
        names = [name for name, held in result.in_place.items() if held == side]
        which = f": {listed(names)}" if rank or count == 1 else ""
        holds = f"hold{'s' * (count == 1)} the value {side} the in-place layers"
        lines.append(f"{plural(count, 'name')} {holds}{which}.")
    noted = (row for row in (*result.layers, *result.gradients) if row.status == "ok")
    by_note: dict[str, list[str]] = {}
    for row in noted:
        for note in row.notes:
            by_note.setdefault(note, []).append(row.name)
    lines += [f"{listed(names)}: {note}." for note, names in by_note.items()]
    by_reason: dict[str, list[str]] = {}
    for row in result.not_compared:
        by_reason.setdefault(row.notes[0], []).append(row.name)
    lines += [f"Not compared ({reason}): {listed(names)}." for reason, names in by_reason.items()]
    if result.unmatched:
        lines.append(f"Not compared (no such name in the net): {listed(result.unmatched)}.")
    return lines


def summary(result: ParityResult) -> str:
    lines = [f"{'PASS' if result.passed else 'FAIL'}: {verdict(result)}"]
    lines += [finding.message for finding in result.findings]
    for row in result.failures:
        lines.append(title(result, row))
        lines += [f"  {label}: {text}" for label, text in facts(row).items()]
    return "\n".join([*lines, *remarks(result)])
