"""Finds which sizes follow the batch size, by having the layers reshape stand-ins of the blobs."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

from ...blob import Blob
from ...errors import CaffeError
from ...net.node import Node
from ...plan import ops
from ...runtime.device import Shape

Dims: TypeAlias = tuple[int | str, ...]
"""A shape in which each free size has a name. Sizes of one name are equal."""

_Shapes: TypeAlias = dict[Blob, Shape]
_FACTORS = (2, 3)
"""Multiples of the present batch size, which still divide into whatever parts that does."""


def find_dims(
    nodes: Sequence[Node], inputs: Mapping[str, Blob], free_batch: bool
) -> dict[Blob, Dims]:
    """The dims of the inputs and of the nodes' tops.

    An input whose first axis can change alone, such as RoIs, has a size of its own. The others
    share one, if the layers allow it.
    """
    batched = {
        blob: name for name, blob in inputs.items() if free_batch and blob.ndim and blob.count
    }
    try:
        groups: dict[tuple[Blob, ...], list[_Shapes]]
        groups = {(blob,): _scaled(nodes, inputs, [blob]) for blob in batched}
        tied = tuple(blob for blob in batched if not groups[blob,])
        if len(tied) > 1:
            groups = {tied: _scaled(nodes, inputs, tied)} | groups
        trials = [shapes for found in groups.values() for shapes in found]
        trials.append(_trial(nodes, inputs, rows=2))
    finally:
        present = _trial(nodes, inputs)  # last, because layers remember their sizes

    def sizes(blob: Blob) -> list[Shape]:
        return list(zip(present[blob], *(shapes[blob] for shapes in trials), strict=True))

    names: dict[Shape, str] = {}
    for blob in (blob for group, found in groups.items() if found for blob in group):
        names.setdefault(sizes(blob)[0], f"{batched[blob]}_count" if names else "batch")
    names[(1,) * len(trials) + (2,)] = "rows"
    return {
        blob: tuple(
            seen[0] if len(set(seen)) == 1 else names.setdefault(seen, f"size_{len(names)}")
            for seen in sizes(blob)
        )
        for blob in present
    }


def _scaled(
    nodes: Sequence[Node], inputs: Mapping[str, Blob], grown: Collection[Blob]
) -> list[_Shapes]:
    try:
        return [_trial(nodes, inputs, grown, factor) for factor in _FACTORS]
    except CaffeError:
        return []


def _trial(
    nodes: Sequence[Node],
    inputs: Mapping[str, Blob],
    grown: Collection[Blob] = (),
    factor: int = 1,
    rows: int = 1,
) -> _Shapes:
    """The shapes if `grown` had `factor` times the samples, and detectors found `rows` boxes."""
    blobs = [*inputs.values(), *(blob for node in nodes for blob in node.top)]
    stand_ins = {blob: Blob(blob.shape, blob.dtype) for blob in blobs}
    for blob in grown:
        stand_ins[blob].reshape(blob.shape[0] * factor, *blob.shape[1:])
    for node in nodes:
        bottom, top = ([stand_ins[blob] for blob in side] for side in (node.bottom, node.top))
        with node.declaration:
            node.layer.reshape(bottom, top)
        match node.layer.describe(bottom, top):
            case ops.Detect():
                top[0].reshape(1, 1, rows, top[0].width)
            case ops.Propose():
                for blob, columns in zip(top, (5, 1), strict=False):
                    blob.reshape(rows, columns)
    return {blob: stand_in.shape for blob, stand_in in stand_ins.items()}
