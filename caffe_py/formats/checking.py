"""Checks what was exported from a net with `parity`, on seeded noise."""

import gc
from collections.abc import Container, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..net import Net
from ..parity import ParityResult, check_parity
from ..parity.model import random_inputs
from ..parity.sources.ports import PortSource
from ..runtime.device import Shape
from ..runtime.files import StrPath
from .simplified import simplify


def check_export(
    net: Net,
    port: PortSource,
    outputs: Sequence[str] | None = None,
    inputs: Sequence[str] = (),
    doubled: Container[str] = (),
    files: Sequence[StrPath] = (),
) -> ParityResult:
    """Against the net's part from `inputs` to `outputs`, at its present sizes.

    `files` are the prototxt and the weights that the net still equals, if there are any. If it
    passes, it is checked again with twice the batch size for the inputs in `doubled`.
    """
    with TemporaryDirectory() as folder:
        shapes = {name: net.blobs[name].shape for name in net.inputs}
        if not files or outputs is not None or inputs or net.silenced:
            part = simplify(net, outputs, inputs, merge=False)
            files, shapes = part.save(Path(folder, "net")), part.input_shapes
        deploy, weights = files
        result = _on_noise(deploy, weights, port, shapes, net.phase)
        larger = {
            name: (2 * each[0], *each[1:]) for name, each in shapes.items() if name in doubled
        }
        if result.passed and larger:
            gc.collect()  # the first check's net is large, and in a cycle
            return _on_noise(deploy, weights, port, shapes | larger, net.phase)
        return result


def _on_noise(
    deploy: StrPath, weights: StrPath, port: PortSource, shapes: Mapping[str, Shape], phase: int
) -> ParityResult:
    """On positive noise if the model itself makes NaN of the rest, as a logarithm does."""
    check = partial(check_parity, deploy, weights, port=port, input_shapes=shapes, phase=phase)
    result = check()
    worst = [row.own.ours for row in result.failures if row.own and row.own.worst_index]
    if not np.isnan(worst).any():
        return result
    noise = random_inputs(Net(deploy, phase), {}, shapes)
    return check(inputs={name: np.abs(values) for name, values in noise.items()})
