"""YOLO9000's class hierarchy and class map."""

from dataclasses import dataclass

import numpy as np

from ...errors import FormatError
from ...runtime.device import Array
from ...runtime.files import StrPath, read_text


@dataclass(frozen=True, eq=False)
class Tree:
    """A run of classes with one parent is a group, and shares a softmax."""

    parents: Array
    """For each class an earlier one, or -1."""
    groups: Array
    """Each class's group."""
    bounds: Array
    """Group g is the classes from bounds[g] up to bounds[g + 1]."""

    def paths(self, classes: Array) -> Array:
        """(len(classes), all classes): True at each of `classes` and at its ancestors."""
        on_path = np.zeros((len(classes), len(self.parents)), bool)
        rows = np.arange(len(classes))
        while len(rows):
            on_path[rows, classes] = True
            classes = self.parents[classes]
            rows, classes = rows[classes >= 0], classes[classes >= 0]
        return on_path

    def groups_by_size(self) -> list[Array]:
        """For each size, the classes of all groups that have it, as (groups, size)."""
        sizes = np.diff(self.bounds)
        return [self.bounds[:-1][sizes == n, None] + np.arange(n) for n in np.unique(sizes)]

    def most_specific(self, conditional: Array, threshold: float) -> int:
        """Follow the likeliest child down while Darknet's confidence stays above `threshold`."""
        chosen, group, absolute, confidence = -1, 0, 1.0, 1.0
        while True:
            first, stop = self.bounds[group : group + 2]
            best = int(first + conditional[first:stop].argmax())
            absolute *= conditional[best]
            confidence *= absolute  # tree.c multiplies probabilities that are products already
            if not confidence > threshold:
                return best if chosen < 0 else chosen
            chosen, children = best, self.groups[self.parents == best]
            if not len(children):
                return chosen
            group = children[-1]


def read_tree(path: StrPath, classes: int) -> Tree:
    """Each line has a class's name and its parent's index."""
    parents: list[int] = []
    for number, words in _rows(path):
        parents.append(_index(words[1:2] or ["-1"], range(-1, len(parents)), path, number))
    if len(parents) != classes:
        raise FormatError(f"{path} lists {len(parents)} classes, but the layer has {classes}.")
    starts_group = np.diff(parents, prepend=-2) != 0
    bounds = np.append(np.flatnonzero(starts_group), classes)
    return Tree(np.array(parents), starts_group.cumsum() - 1, bounds)


def read_class_map(path: StrPath, classes: int) -> Array:
    """Each line has the net's class for one of a data set's labels."""
    return np.array([_index(words, range(classes), path, n) for n, words in _rows(path)], np.int64)


def _rows(path: StrPath) -> list[tuple[int, list[str]]]:
    lines = enumerate(read_text(path).split("\n"), 1)
    return [(number, line.split()) for number, line in lines if line.strip()]


def _index(words: list[str], allowed: range, path: StrPath, line: int) -> int:
    try:
        allowed.index(index := int(words[0]))
    except ValueError:
        raise FormatError(
            f"{path}:{line}: Expected a class index from {allowed.start} to {allowed.stop - 1}, "
            f"but found {words[0][:40]!r}."
        ) from None
    return index
