"""Reads YOLO9000's class hierarchy and class map."""

import numpy as np

from ...errors import FormatError
from ...maths.region import Tree
from ...runtime.device import Array
from ...runtime.files import StrPath
from ..listfile import read_lines


def read_tree(path: StrPath, classes: int) -> Tree:
    """Each line has a class's name and its parent's index."""
    parents: list[int] = []
    for number, line in read_lines(path):
        parents.append(_index(line.split()[1:2] or ["-1"], range(-1, len(parents)), path, number))
    if len(parents) != classes:
        raise FormatError(f"{path} lists {len(parents)} classes, but the layer has {classes}.")
    starts_group = np.diff(parents, prepend=-2) != 0
    bounds = np.append(np.flatnonzero(starts_group), classes)
    return Tree(np.array(parents), starts_group.cumsum() - 1, bounds)


def read_class_map(path: StrPath, classes: int) -> Array:
    """Each line has the net's class for one of a data set's labels."""
    lines = read_lines(path)
    return np.array([_index(line.split(), range(classes), path, n) for n, line in lines], np.int64)


def _index(words: list[str], allowed: range, path: StrPath, line: int) -> int:
    try:
        allowed.index(index := int(words[0]))
    except ValueError:
        raise FormatError(
            f"{path}:{line}: Expected a class index from {allowed.start} to {allowed.stop - 1}, "
            f"but found {words[0][:40]!r}."
        ) from None
    return index
