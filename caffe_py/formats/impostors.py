"""Recognising files that were given as something they are not."""

import re
from contextlib import suppress
from pathlib import Path

from ..errors import FormatError
from ..runtime.files import StrPath

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
SWAPPED = "Are the arguments swapped? The prototxt comes first, then the weights."

_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`.",
    rb"(?i)<(!doctype html|html|head|!--)": "an HTML page. Download the raw file instead.",
    rb"PK\x03\x04": "a zip archive (as .npz and PyTorch files are too).",
    rb"\x1f\x8b": "compressed with gzip. Unpack it first.",
    rb"\x93NUMPY": "a NumPy array.",
    rb"\x89PNG|\xff\xd8\xff": "an image.",
    rb"(#.*+\s++)*+\[(net|network)\]": "a Darknet cfg.",
}


def first_bytes(path: StrPath) -> bytes:
    """The start of a regular file; empty if it cannot be read, which its reader then reports."""
    with suppress(OSError, ValueError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return file.read(4096)
    return b""


def is_binary(head: bytes) -> bool:
    return re.search(rb"[\x00-\x08\x0e-\x1f]", head) is not None


def refuse_impostor(head: bytes, source: StrPath, expected: str) -> None:
    """Raise if a file that starts with `head` is of a well-known kind that we never read."""
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, start):
            raise FormatError(f"{source} should be {expected}, but is {kind}") from None
