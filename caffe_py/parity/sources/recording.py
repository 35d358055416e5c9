"""Recordings: an .npz with a manifest and each layer's own arrays. See docs/recordings.md."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from ... import limits
from ...errors import FormatError, LimitError
from ...net.node import Node
from ...runtime.files import StrPath
from .archive import Archive
from .arrays import Stored, reading

FORMAT = "caffe-py recording"
VERSION = 1
PHASES = ("TRAIN", "TEST")
MANIFEST = "__manifest__"

Kind: TypeAlias = Literal["top", "top_diff", "param", "param_diff"]


def key(kind: Kind, layer: int, index: int) -> str:
    return f"{kind}/{layer}/{index}"


def sha256(path: StrPath) -> str:
    with reading(path), Path(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def recorder_script() -> str:
    """The source of the stand-alone script that makes a recording under real Caffe."""
    return Path(__file__).with_name("recorder.py.txt").read_text("utf-8")


class RecordedLayer(NamedTuple):
    name: str
    tops: list[str]
    ran_backward: bool


class Recording:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        source = archive.path
        if archive.members[f"{MANIFEST}.npy"].file_size > limits.TEXT_FILE_BYTES:
            raise LimitError(f"The manifest of {source} is past the limit for a text file.")
        content = archive.read(f"{MANIFEST}.npy").array.astype("u1").tobytes()
        try:
            manifest = json.loads(content)
            if manifest["format"] != FORMAT or manifest["version"] != VERSION:
                raise FormatError(
                    f'{source} is a "{manifest["format"]}" of version {manifest["version"]}, but '
                    f"this release reads version {VERSION}. Upgrade caffe-py."
                )
            self.layers = [
                RecordedLayer(
                    str(layer["name"]), [str(top) for top in layer["tops"]], bool(layer["backward"])
                )
                for layer in manifest["layers"]
            ]
            self.producer, self.device = str(manifest["producer"]), str(manifest["device"])
            self.phase = PHASES.index(manifest["phase"])
            self.force_backward = bool(manifest["force_backward"])
            self.hashes = {str(role): str(value) for role, value in manifest["sha256"].items()}
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise FormatError(f"The manifest of {source} is damaged: {error!r}.") from error

    def has(self, kind: Kind, layer: int, index: int) -> bool:
        return f"{key(kind, layer, index)}.npy" in self._archive.members

    def read(self, kind: Kind, layer: int, index: int) -> Stored:
        return self._archive.read(f"{key(kind, layer, index)}.npy")

    def positions(self, nodes: Sequence[Node]) -> dict[int, int]:
        """For each node, the recorded layer of its name. Namesakes pair up in order."""
        recorded = _numbered([layer.name for layer in self.layers])
        ours = _numbered([node.name for node in nodes])
        return {index: recorded[name] for name, index in ours.items() if name in recorded}

    def first_write(self, blob: str) -> tuple[int, int] | None:
        writes = ((i, layer.tops) for i, layer in enumerate(self.layers))
        return next(((i, tops.index(blob)) for i, tops in writes if blob in tops), None)


def _numbered(names: list[str]) -> dict[tuple[str, int], int]:
    seen: Counter[str] = Counter()
    numbered = {}
    for index, name in enumerate(names):
        numbered[name, seen[name]] = index
        seen[name] += 1
    return numbered
