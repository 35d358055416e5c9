"""Names a failure's cause, if one explains the reference and no other tried one does as well."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...errors import CaffeError
from ...runtime.device import Array
from ..judging.comparison import Comparison
from ..result import Cause, listed
from . import by_layer, general

_FAMILIES = (
    general.without_cause,
    general.of_output,
    by_layer.trials,
    general.of_values,
    general.inside,
)
_MOST_LAYER_RUNS = 6000
_FEWEST_TRIALS = 40
_CLEARLY = 3
"""How many times further from the reference an output is, if it is clearly worse."""
_EXACT = 0.05
"""Below this share of the allowance, errors are all rounding, and none is better than another."""
_OVERSHOOT = 0.1
"""The share by which a cause's effect may be larger or smaller than the reference shows."""


class _Outcome(NamedTuple):
    cause: Cause | None
    """None if it does not explain the reference. It is still a rival to the others."""
    kinds: frozenset[str]
    excess: float
    """The error that is left, as a multiple of the allowance."""

    def beats(self, other: "_Outcome") -> bool:
        return other.excess > _CLEARLY * max(self.excess, _EXACT)

    def holds_against(self, other: "_Outcome") -> bool:
        """One that only adds to this cause is no rival, unless the addition makes it better."""
        if self.kinds <= other.kinds:
            return not other.beats(self)
        return other.excess > 1 and self.beats(other)


def find_cause(comparisons: list[Comparison]) -> Cause | None:
    """Of a failing output, given each way in which its group can be fed."""
    outcomes = [outcome for comparison in comparisons for outcome in _outcomes(comparison)]
    winners = [one.cause for one in outcomes if one.cause and all(map(one.holds_against, outcomes))]
    if not winners:
        return None
    first = winners[0]
    places = list(dict.fromkeys(cause.layer for cause in winners if cause.layer != first.layer))
    if not places:
        return first
    return replace(first, description=f"{first.description}, or the like at {listed(places)}")


def _outcomes(comparison: Comparison) -> Iterator[_Outcome]:
    group, stored = comparison.group, comparison.stored
    most = max(_MOST_LAYER_RUNS // len(group.steps), _FEWEST_TRIALS)
    for family in _FAMILIES:
        with suppress(CaffeError):
            for trial in islice(family(group, stored), most):
                with suppress(CaffeError):
                    output = trial.output()
                    excess = comparison.excess(output, trial.precision)
                    explains = excess <= 1 and _has_right_strength(comparison, output)
                    yield _Outcome(trial.cause if explains else None, trial.kinds, excess)


def _has_right_strength(comparison: Comparison, output: Array) -> bool:
    """At a low precision, a bias that is only too small would also pass as a missing one."""
    ours, reference = comparison.group.output, comparison.stored.array
    if comparison.group.has_boxes or ours.size != reference.size:
        return True
    effect = output.ravel().astype(np.float64) - ours.ravel()
    left = reference.ravel() - output.ravel()
    return bool(abs(left @ effect) <= _OVERSHOOT * (effect @ effect))
