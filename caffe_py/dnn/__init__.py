"""`cv2.dnn`'s readers for Caffe and Darknet models, which OpenCV 5 no longer has.

Any other name, such as `blobFromImage` or `NMSBoxes`, is OpenCV's own.
"""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import net as caffe
from ..errors import FormatError
from ..runtime.device import Array
from ..runtime.extras import require
from ..runtime.files import StrPath
from .layer import Layer, caffe_layers, darknet_layers
from .net import Net

__all__ = ["Layer", "Net", "readNet", "readNetFromCaffe", "readNetFromDarknet"]

Source = StrPath | bytes | bytearray | memoryview | Array
"""A file's name, or its contents."""

_DEFINITIONS = {".prototxt": "caffe", ".cfg": "darknet"}
_WEIGHTS = {".caffemodel": "caffe", ".weights": "darknet"}


def readNetFromCaffe(prototxt: Source, caffeModel: Source = "") -> Net:
    def read(definition: StrPath, weights: StrPath) -> Net:
        net = caffe.Net(definition, weights=weights or None)
        return Net(net, caffe_layers(net))

    return _from_files(read, prototxt, caffeModel)


def readNetFromDarknet(cfgFile: Source, darknetModel: Source = "") -> Net:
    from ..darknet import load_darknet  # it imports kernels

    def read(definition: StrPath, weights: StrPath) -> Net:
        if not weights:
            raise FormatError(f"{definition} needs its .weights file.")
        net = load_darknet(definition, weights)
        return Net(net, darknet_layers(net))

    return _from_files(read, cfgFile, darknetModel)


def readNet(model: StrPath, config: StrPath = "", framework: str = "") -> Any:
    """Read a definition and its weights, in either order. Other frameworks' go to OpenCV."""
    first, second = (Path(path).suffix.lower() for path in (model, config))
    known = _DEFINITIONS | _WEIGHTS
    framework = framework.lower() or known.get(first) or known.get(second, "")
    if framework not in known.values():
        return __getattr__("readNet")(os.fspath(model), os.fspath(config), framework)
    read = readNetFromCaffe if framework == "caffe" else readNetFromDarknet
    definition_is_first = first in _DEFINITIONS or second in _WEIGHTS or not config
    return read(model, config) if definition_is_first else read(config, model)


def _from_files(
    read: Callable[[StrPath, StrPath], Net], definition: Source, weights: Source
) -> Net:
    if isinstance(definition, str | os.PathLike) and isinstance(weights, str | os.PathLike):
        return read(definition, weights)
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, "definition"), Path(folder, "weights"))
        return read(*map(_as_file, (definition, weights), paths))


def _as_file(source: Source, spare: Path) -> StrPath:
    if isinstance(source, str | os.PathLike):
        return source
    spare.write_bytes(bytes(source))
    return spare


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(require("cv2.dnn", f"dnn.{name}"), name)
