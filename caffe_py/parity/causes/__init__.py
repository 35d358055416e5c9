"""Names a failure's likely cause, but only one that reproduces the reference when it is tried."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from ...errors import CaffeError
from ..comparison import Comparison
from ..result import Cause
from . import by_layer, general
from .trial import Trial

_MOST_LAYER_RUNS = 6000
_FEWEST_TRIALS = 40
_IMPROVEMENT = 4
"""A cause must cut the error by this factor, and not just nudge it under the tolerance."""


def find_cause(comparisons: list[Comparison]) -> Cause | None:
    """Try the cheap and particular explanations before the costly and general ones."""
    for trials in (general.of_output, by_layer.trials, general.of_values, general.inside):
        for each in comparisons:
            with suppress(CaffeError):
                if cause := _first_success(trials(each.group, each.stored), each):
                    return cause
    return None


def _first_success(trials: Iterator[Trial], comparison: Comparison) -> Cause | None:
    most = max(_MOST_LAYER_RUNS // len(comparison.group.nodes), _FEWEST_TRIALS)
    for trial in islice(trials, most):
        with suppress(CaffeError):
            after = comparison.excess(trial.output(), trial.precision)
            if after <= 1 and after * _IMPROVEMENT < comparison.ruling.excess:
                return trial.cause
    return None
