"""How a long check tells its caller where it is."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, Sequence[int]], Iterable[int]]
"""Given a stage's title and its steps, yields the steps."""


def silent(title: str, steps: Sequence[int]) -> Iterable[int]:
    return steps
