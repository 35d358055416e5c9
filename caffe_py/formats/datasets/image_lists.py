"""Text files that name an image on each line, with its label or its annotation file."""

import re
from pathlib import Path
from typing import NamedTuple

from ...errors import FormatError
from ...runtime.files import StrPath
from ..listfile import read_lines

_LABELLED = re.compile(r"(.*\S)\s+([+-]?[0-9]{1,9})(?:\.0*)?")
_AFTER_EXTENSION = re.compile(r"\.\w+(\s+)")
_NUMBER = re.compile(r"[-+.0-9eE]+")


class Listed(NamedTuple):
    line: int
    image: str
    label: int = 0
    annotations: str = ""


def read_labelled(path: StrPath, labels_optional: bool = False) -> list[Listed]:
    """Lines of `image label`. With `labels_optional`, a list with no labels at all gives 0s."""
    lines = _lines(path)
    if labels_optional and not any(_NUMBER.fullmatch(text.split()[-1]) for _, text in lines):
        return [Listed(number, text) for number, text in lines]
    listed = []
    for number, text in lines:
        if not (match := _LABELLED.fullmatch(text)):
            raise FormatError(
                f'{path}:{number}: expected an image and a whole-number label, but found "{text}".'
            )
        listed.append(Listed(number, match[1], int(match[2])))
    return listed


def read_annotated(path: StrPath) -> list[Listed]:
    """Lines of `image annotations`. If the names have spaces, the first ends at its extension."""
    listed = []
    for number, text in _lines(path):
        names = text.split()
        if len(names) > 2 and (gap := _AFTER_EXTENSION.search(text)):
            names = [text[: gap.start(1)], text[gap.end(1) :]]
        if len(names) != 2:
            raise FormatError(
                f'{path}:{number}: expected an image and its annotation file, but found "{text}".'
            )
        listed.append(Listed(number, names[0], annotations=names[1]))
    return listed


def under(root: str, name: str) -> str:
    """Caffe puts `root` in front of a name as plain text. A folder may go without its slash."""
    needs_slash = root and not root.endswith("/") and Path(root).is_dir()
    return f"{root}/{name}" if needs_slash else root + name


def _lines(path: StrPath) -> list[tuple[int, str]]:
    if not (lines := read_lines(path)):
        raise FormatError(f"{path} lists no images.")
    return lines
