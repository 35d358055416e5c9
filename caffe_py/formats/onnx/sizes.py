"""Finds which sizes follow the batch size, by trying others on the graph's shape rules."""

from collections.abc import Collection
from typing import TypeAlias

from ...errors import CaffeError
from ...plan.graph import Graph, Value
from ...runtime.device import Shape

Dims: TypeAlias = tuple[int | str, ...]
"""A shape in which each free size has a name. Sizes of one name are equal."""

_FACTORS = (2, 3)
"""Multiples of the present batch size, which still divide into whatever parts that does."""


def find_dims(graph: Graph, batched: Collection[Value]) -> dict[Value, Dims]:
    """The dims of each value, if the first axes of the inputs `batched` may change.

    An input whose first axis can change alone, such as RoIs, has a size of its own. The others
    share one, if the operators allow it.
    """
    groups = {(value,): _scaled(graph, [value]) for value in batched}
    tied = tuple(value for value in batched if not groups[value,])
    found = ({tied: _scaled(graph, tied)} if len(tied) > 1 else {}) | groups
    trials = [graph.shapes_for({}), *(shapes for each in found.values() for shapes in each)]
    trials.append(graph.shapes_for({}, rows=2))

    def sizes(value: Value) -> list[Shape]:
        return list(zip(*(shapes[value] for shapes in trials), strict=True))

    names: dict[Shape, str] = {}
    for value in (value for group, each in found.items() if each for value in group):
        names.setdefault(sizes(value)[0], f"{value.name}_count" if names else "batch")
    names[(1,) * (len(trials) - 1) + (2,)] = "rows"
    return {
        value: tuple(
            seen[0] if len(set(seen)) == 1 else names.setdefault(seen, f"size_{len(names)}")
            for seen in sizes(value)
        )
        for value in trials[0]
    }


def _scaled(graph: Graph, grown: Collection[Value]) -> list[dict[Value, Shape]]:
    try:
        return [
            graph.shapes_for({v: (v.shape[0] * factor, *v.shape[1:]) for v in grown})
            for factor in _FACTORS
        ]
    except CaffeError:
        return []
