"""A Darknet .cfg and .weights as a net definition and its weights."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import FormatError, WeightsError
from ...runtime.device import Array
from ...runtime.files import StrPath, read_bytes
from ..impostors import refuse_impostor
from ..prototxt import NetFile
from .cfg import read_sections
from .sections import BATCH_NORM_GUARD, Filters, Translation

_VERSION = struct.Struct("<3i")


@dataclass(frozen=True)
class DarknetModel:
    definition: NetFile
    """Its lines are those of the cfg."""
    weights: dict[str, list[Array]]
    """By layer name; empty without a weights file."""
    section_blobs: list[str]
    """The blob that holds each section's output, by Darknet's index."""


def read_darknet(cfg: StrPath, weights: StrPath | None = None) -> DarknetModel:
    """The net takes one image, as the blob "data"."""
    if Path(cfg).suffix == ".weights":
        raise FormatError(f"{cfg} is given as the cfg. Give the .cfg first, then the .weights.")
    first, *sections = read_sections(cfg)
    builder = Translation()
    builder.net.name = Path(cfg).stem.encode(errors="replace").decode()
    builder.add_input(first)
    for section in sections:
        builder.add_section(section)
    arrays: dict[str, list[Array]] = {}
    if weights is not None:
        seen, arrays = _read_weights(weights, builder.filters, cfg)
        for layer in builder.net.layer:
            if layer.type == "Region":
                layer.region_param.seen = seen
    blobs = [output.blob for output in builder.outputs[1:]]
    return DarknetModel(NetFile(builder.net, str(cfg), builder.lines), arrays, blobs)


def _read_weights(
    path: StrPath, convolutions: list[Filters], cfg: StrPath
) -> tuple[int, dict[str, list[Array]]]:
    """The count of images seen in training, and the layers' blobs."""
    content = read_bytes(path)
    seen, start = _read_header(content, path)
    counts = [math.prod(c.shape) + c.shape[0] * (4 if c.normalizers else 1) for c in convolutions]
    if excess := len(content) - start - 4 * sum(counts):
        problem = f"{excess:,} bytes left over" if excess > 0 else f"{-excess:,} bytes too few"
        raise WeightsError(
            f"{path} has {problem} for {cfg}, which needs {sum(counts):,} values. "
            "Use the cfg that these weights belong to, or fetch the file again."
        )
    values = np.frombuffer(content, "<f4", offset=start)
    arrays: dict[str, list[Array]] = {}
    for convolution, count in zip(convolutions, counts, strict=True):
        arrays |= _convolution_blobs(convolution, values[:count])
        values = values[count:]
    return seen, arrays


def _read_header(content: bytes, path: StrPath) -> tuple[int, int]:
    """The count of images seen, which has 64 bits from version 0.2 on, and the header's size."""
    if len(content) >= _VERSION.size + 4:
        major, minor, _ = _VERSION.unpack_from(content)
        if 0 <= major < 1 << 16 and 0 <= minor < 1 << 16:
            is_long = major * 10 + minor >= 2 and max(major, minor) < 1000
            end = _VERSION.size + (8 if is_long else 4)
            return int.from_bytes(content[_VERSION.size : end], "little"), end
    refuse_impostor(content[:4096], path, "Darknet weights")
    raise FormatError(f"{path} should be Darknet weights, but does not start with their header.")


def _convolution_blobs(filters: Filters, values: Array) -> dict[str, list[Array]]:
    vectors, kernels = np.split(values, [len(values) - math.prod(filters.shape)])
    kernels = kernels.reshape(filters.shape)
    if not filters.normalizers:
        return {filters.layer: [kernels, vectors]}
    bias, scale, mean, variance = vectors.reshape(4, -1)
    with np.errstate(invalid="ignore"):
        variance = variance + np.float32(2 * BATCH_NORM_GUARD) * np.sqrt(variance)
    batch_norm, scaling = filters.normalizers
    return {
        filters.layer: [kernels],
        batch_norm: [mean, variance, np.ones(1, np.float32)],
        scaling: [scale, bias],
    }
