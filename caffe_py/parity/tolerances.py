"""How far a layer may be from the reference. Errors are fractions of the reference's peak."""

import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..errors import DataError, did_you_mean
from ..net.node import Node


class Preset(NamedTuple):
    tolerance: float
    rounding: float
    """What a sound convolution may be off by, as a fraction of each channel's peak."""
    is_per_tensor: bool = False
    """Whether all channels share one step, so that it is a fraction of the whole blob's peak."""

    def rounding_at(self, tolerance: float) -> "Preset":
        """Whoever asks for less than the preset's tolerance gets no allowance for rounding."""
        return self if tolerance >= self.tolerance else self._replace(rounding=0.0)


PRESETS = {
    "float32": Preset(1.5e-4, 4e-6),  # room for Winograd's rounding, and none for float16's
    "float16": Preset(1e-2, 1e-3),
    "int8": Preset(6e-2, 1e-2, is_per_tensor=True),
}


class Tolerances:
    def __init__(
        self,
        nodes: Sequence[Node],
        preset: str = "float32",
        default: float | None = None,
        overrides: Mapping[str, float] | None = None,
    ) -> None:
        if preset not in PRESETS:
            raise DataError(f'The presets are {", ".join(PRESETS)}, not "{preset}".')
        self.preset = PRESETS[preset]
        self.default = self.preset.tolerance if default is None else _checked(default)
        self.overrides: dict[int, float] = {}
        """By node. Of several patterns that fit a layer, the last counts."""
        for pattern, value in (overrides or {}).items():
            chosen = [i for i, node in enumerate(nodes) if _fits(node, pattern)]
            if not chosen:
                hint = did_you_mean(pattern, (node.name for node in nodes))
                raise DataError(f'The tolerance for "{pattern}" fits no layer or type.{hint}')
            self.overrides.update(dict.fromkeys(chosen, _checked(value)))


def _fits(node: Node, pattern: str) -> bool:
    return pattern in (node.name, node.type) or fnmatchcase(node.name, pattern)


def _checked(tolerance: float) -> float:
    if not 0 <= tolerance < math.inf:
        raise DataError(f"A tolerance must be finite and not negative, but {tolerance} was given.")
    return tolerance
