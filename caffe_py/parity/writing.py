"""Runs a net a layer at a time and writes what it gives, as a reference for a port."""

import json
import re
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from ..errors import FormatError
from ..net import Net
from ..runtime import device, files
from ..runtime.device import Array, to_host
from ..runtime.files import StrPath
from .running import ready_for_backward
from .sources import recording

_NO_BACKWARD = (
    "DetectionOutput",
    "DetectionEvaluate",
    "PriorBox",
    "ArgMax",
    "Accuracy",
    "Threshold",
)

Named = Iterator[tuple[str, Array]]


def _each_layer(net: Net) -> Iterator[int]:
    for index in range(len(net.nodes)):
        net.forward_layers(index, index)
        yield index


def _file_name(name: str, marks: str = "") -> str:
    """A name that is safe as one file's on any system."""
    return re.sub(rf'^\.|[\x00-\x1f/\\:*?"<>|{marks}]', "_", name) or "_"


def _blobs(net: Net) -> Named:
    """Every blob after a whole pass, without the copies that Split layers make."""
    net.forward()
    made = (node for node in net.nodes if not node.is_split)
    for name in dict.fromkeys(name for node in made for name in node.top_names):
        if name in net.blobs:
            yield name, net.blobs[name].host_array()


def _npy(net: Net) -> Named:
    return ((f"{_file_name(name)}.npy", array) for name, array in _blobs(net))


def _ascend(net: Net) -> Named:
    started = time.time_ns() // 1000
    for index in _each_layer(net):
        node = net.nodes[index]
        for top, blob in enumerate(node.top if not node.is_split else ()):
            yield f"{_file_name(node.name, '.')}.{top}.{started + index}.npy", blob.host_array()


def _nnie(net: Net) -> Named:
    for name, array in _blobs(net):
        for index, sample in enumerate(np.atleast_1d(array)):
            dims = "".join(f"_{dim}" for dim in sample.shape)
            yield f"{_file_name(name)}_output{index}{dims}_caffe.linear.float", sample


class _Folder(NamedTuple):
    arrays: Callable[[Net], Named]
    save: Callable[[Path, Array], None]


_FOLDERS = {
    "npy": _Folder(_npy, np.save),
    "ascend": _Folder(_ascend, np.save),
    "nnie": _Folder(_nnie, lambda path, array: np.savetxt(path, np.ravel(array), "%.6f")),
}


def write_dump(net: Net, path: StrPath, format: str = "npz") -> None:
    """Run the net on the inputs that it holds. `format` is npz, npy, ascend or nnie."""
    if format == "npz":
        _write_archive(path, _blobs(net))
    elif format in _FOLDERS:
        _write_folder(Path(path), _FOLDERS[format].arrays(net), _FOLDERS[format].save)
    else:
        raise FormatError(f'The dump formats are npz, {", ".join(_FOLDERS)}, not "{format}".')


def _write_archive(path: StrPath, arrays: Iterable[tuple[str, Array]]) -> None:
    with files.replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, array in arrays:
            member = re.sub(r"^/|\\|(?<![^/])\.\.(?=/)", "_", name)  # stays inside when unzipped
            with archive.open(f"{member}.npy", "w", force_zip64=True) as stream:
                np.save(stream, array)


def _write_folder(path: Path, arrays: Named, save: Callable[[Path, Array], None]) -> None:
    try:
        is_empty_folder = path.is_dir() and not any(path.iterdir())
        if path.exists() and not is_empty_folder:
            raise FormatError(f"{path} exists and is not an empty folder. Give a new one.")
        # A folder that exists is filled: Windows, a mount or a shell in it forbids replacing it.
        home = path if is_empty_folder else path.resolve().parent
        with TemporaryDirectory(prefix=".partial-", dir=home) as scratch:
            partial = Path(scratch, "dump")
            partial.mkdir()
            for name, array in arrays:
                if (partial / name).exists():
                    raise FormatError(
                        f'Two of the net\'s names both become the file "{name}". '
                        "Rename one, or write a recording, which keeps names as they are."
                    )
                save(partial / name, array)
            if is_empty_folder:
                for file in list(partial.iterdir()):
                    file.rename(path / file.name)
            else:
                partial.rename(path.resolve())
    except OSError as error:
        raise FormatError(f"Cannot write {path}: {error.strerror}.") from error


def write_recording(
    net: Net, path: StrPath, weights: StrPath | None = None, backward: bool = False
) -> None:
    """Run the net on the inputs that it holds, as the recorder does under Caffe.

    `weights` is the file that filled the net. Without one, the parameters are recorded too.
    """
    _write_archive(path, _recorded(net, weights, backward))


def _recorded(net: Net, weights: StrPath | None, backward: bool) -> Named:
    for index, node in enumerate(net.nodes):
        for i, blob in enumerate(node.layer.blobs if weights is None else ()):
            yield recording.key("param", index, i), blob.host_array()
    for index in _each_layer(net):
        for i, blob in enumerate(net.nodes[index].top):
            yield recording.key("top", index, i), blob.host_array()
    if backward:
        yield from _gradients(net)
    sources = {"deploy": net.definition.source, "weights": weights}
    manifest = {
        "format": recording.FORMAT,
        "version": recording.VERSION,
        "producer": f"caffe-py {metadata.version('caffe-py')}",
        "device": device.current().name,
        "phase": recording.PHASES[net.phase],
        "force_backward": net.definition.param.force_backward,
        "sha256": {k: recording.sha256(v) for k, v in sources.items() if v and Path(v).is_file()},
        "layers": [
            {
                "name": node.name,
                "type": node.type,
                "bottoms": node.bottom_names,
                "tops": node.top_names,
                "backward": backward and node.type not in _NO_BACKWARD,
            }
            for node in net.nodes
        ],
    }
    yield recording.MANIFEST, np.frombuffer(json.dumps(manifest).encode(), np.uint8)


def has_loss(net: Net) -> bool:
    return any(net.blob_loss_weights.values())


def _gradients(net: Net) -> Named:
    """Without a loss, the gradients start from seeded noise."""
    rng, nodes, needs_seeds = np.random.default_rng(0), net.nodes, not has_loss(net)

    def seed(index: int, top: int) -> Array | None:
        return rng.uniform(-1, 1, nodes[index].top[top].shape) if needs_seeds else None

    order = [index for index, node in enumerate(nodes) if node.type not in _NO_BACKWARD]
    for index, node in ready_for_backward(nodes, reversed(order), seed):
        for i, top in enumerate(node.top):
            yield recording.key("top_diff", index, i), to_host(top.grad)
        node.backward()
        for i, blob in enumerate(node.layer.blobs):
            yield recording.key("param_diff", index, i), to_host(blob.grad)
