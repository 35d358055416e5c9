"""Grades a dump by the rules in the package's docstring."""

import math

import numpy as np

USABLE = 0.25
PLAINLY = 4
STEPS = {"float32": 2**-12, "float16": 2**-10, "bfloat16": 2**-7, "int8": 2**-7}
_EDGES = np.linspace(-0.5, 1.5, 257)
"""Of the canvas's cells. Boxes may overhang the image."""


def distances(dump, truth, parts):
    """Of each array from the truth."""
    return {
        name: (_box_distance if name in parts.detections else _distance)(dump[name], truth[name])
        for name in dump
        if name in truth
    }


def excesses(faulty, sound, parts, preset, is_in_decoding):
    """For each array that counts, how many times further from the truth it is than it may be."""
    times = {}
    for name in faulty.keys() & sound.keys():
        step = STEPS["float32" if name in parts.priors else preset]
        times[name] = faulty[name] / max(sound[name], step)
    before_decoding = max(times[name] for name in times if name not in parts.detections)
    if before_decoding <= PLAINLY and not is_in_decoding:
        times.update(dict.fromkeys(parts.detections, 0.0))
    return times


def _distance(values, truth, norm=2):
    if values.shape != truth.shape or not np.isfinite(values).all():
        return math.inf
    truth = truth.astype(np.float64).ravel()
    error, size = (np.linalg.norm(x, norm) for x in (values.ravel() - truth, truth))
    return float(error / max(size, 1e-30))


def _box_distance(rows, truth):
    rows, truth = rows.reshape(-1, 7), truth.reshape(-1, 7)
    labels = np.union1d(rows[:, 1], truth[:, 1])
    return _distance(_painted(rows, labels), _painted(truth, labels), norm=1)


def _painted(rows, labels):
    """A canvas for each label, on which each cell has the scores of the boxes that cover it."""
    canvases = np.zeros((len(labels), len(_EDGES) - 1, len(_EDGES) - 1))
    for _, label, score, left, top, right, bottom in rows[rows[:, 1] >= 0]:
        down, across = np.diff(_EDGES.clip(top, bottom)), np.diff(_EDGES.clip(left, right))
        canvases[np.searchsorted(labels, label)] += score * np.outer(down, across)
    return canvases
