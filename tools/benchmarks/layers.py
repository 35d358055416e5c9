"""Times one layer at a time, forward and backward, beside Caffe or else ONNX Runtime."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import caffe_py
from caffe_py.runtime.device import Array

from . import peers
from .layer_cases import Case
from .models import OURS, Peer, enter, fill_weights
from .peers import Entry, Model
from .pycaffe_server import Runner
from .race import Standings, race

_TURN_SECONDS = 0.05
_DIFFERENT_ANSWERS = ("Dropout", "InfogainLoss")
"""One is random, and the other has two rules."""
_ABORTS_WHEN_FORCED = (
    "BatchReindex",
    "Embed",
    "Filter",
    "InfogainLoss",
    "LSTM",
    "MultiBoxLoss",
    "RNN",
)
"""Under force_backward Caffe wants their indices' gradients too, so parameters feed them."""


def race_layer(
    case: Case, folder: Path, interpreter: str | None, rounds: int
) -> Iterator[tuple[str, Standings]]:
    """The standings for "forward" and, if the layer has one, for "backward"."""
    rng = np.random.default_rng(0)
    arrays = {f"x{i}": np.asarray(make(rng), np.float32) for i, make in enumerate(case.bottoms)}
    prototxt = folder / "layer.prototxt"
    prototxt.write_text(_definition(case, arrays))
    net = caffe_py.Net(prototxt, caffe_py.TRAIN)
    fill_weights(net)
    compared = [] if case.type in _DIFFERENT_ANSWERS else net.nodes[-1].top_names
    model = Model(net, prototxt, arrays, compared, folder)
    # Caffe's MultiBoxLoss clears its matches only in backward.
    forward = "forward_in_training" if case.type == "MultiBoxLoss" else "forward"
    runner = Runner(caffe_py, *model.files)
    trial = getattr(runner, forward)
    trial()
    outputs = [runner.net.blobs[name].host_array() for name in compared]
    ours = Entry(OURS, trial, outputs, runner.backward)
    candidates: list[Peer] = [peers.onnx_runtime]
    if interpreter:
        candidates.insert(0, functools.partial(peers.real_caffe, interpreter, method=forward))
    entered = (enter(model, ours, {"": peer})[0] for peer in candidates)
    entries = next((entries for entries in entered if len(entries) > 1), [ours])
    yield "forward", race({entry.name: entry.trial for entry in entries}, rounds, _TURN_SECONDS)
    if case.gradients is not None:
        trials = {entry.name: entry.backward for entry in entries if entry.backward}
        yield "backward", race(trials, rounds, _TURN_SECONDS)


def _definition(case: Case, arrays: dict[str, Array]) -> str:
    is_forced = case.type not in _ABORTS_WHEN_FORCED
    lines = ["force_backward: true"] if is_forced and case.gradients else []
    for index, (name, array) in enumerate(arrays.items()):
        kind = "Input" if is_forced or index >= (case.gradients or 0) else "Parameter"
        shape = f"{kind.lower()}_param {{ shape {{ dim: {list(array.shape)} }} }}"
        lines.append(f'layer {{ name: "{name}" type: "{kind}" top: "{name}" {shape} }}')
    links = [f'bottom: "{name}"' for name in arrays] + [f'top: "y{i}"' for i in range(case.tops)]
    options = case.options if is_forced else f"{case.options} loss_weight: 1"
    lines.append(f'layer {{ name: "y" type: "{case.type}" {" ".join(links)} {options} }}')
    return "\n".join(lines)
