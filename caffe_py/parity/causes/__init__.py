"""Names a failure's likely cause, but only one that reproduces the reference when it is tried."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from ...errors import CaffeError
from ..arrays import Stored
from ..comparison import compare
from ..group import Group
from ..result import Cause
from . import by_layer, general
from .trial import Trial

_MOST_LAYER_RUNS = 6000
_FEWEST_TRIALS = 40
_IMPROVEMENT = 4
"""A cause must cut the error by this factor, and not just nudge it under the tolerance."""


def find_cause(groups: list[Group], stored: Stored, tolerance: float) -> Cause | None:
    """Try the cheap and particular explanations before the costly and general ones."""
    for trials in (general.of_output, by_layer.trials, general.of_values, general.inside):
        for group in groups:
            with suppress(CaffeError):
                if cause := _first_success(trials(group, stored), group, stored, tolerance):
                    return cause
    return None


def _first_success(
    trials: Iterator[Trial], group: Group, stored: Stored, tolerance: float
) -> Cause | None:
    node, bottoms = group.graph.nodes[group.end.node], group.bottoms(group.end.node)
    before = compare(node, bottoms, group.output, stored, tolerance).metrics.needed_tolerance
    for trial in islice(trials, max(_MOST_LAYER_RUNS // len(group.nodes), _FEWEST_TRIALS)):
        with suppress(CaffeError):
            target = Stored(stored.array, max(stored.precision, trial.precision, key=sum))
            after = compare(node, bottoms, trial.output(), target, tolerance)
            if after.passed and after.metrics.needed_tolerance * _IMPROVEMENT < before:
                return trial.cause
    return None
